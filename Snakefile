include: "workflow/Snakefile"


# A Snakefile that only includes another has no default target.
rule all:
    default_target: True
    input:
        rules.run_all.input,
