# The studies of the paper's appendices D.4 and E, which the `paper` target takes.


EXTENSIONS = {
    "privacy": "results/paper/appendix_d4_privacy",
    "nonlinear": "results/paper/appendix_e_nonlinear",
    "forgetting": "results/paper/appendix_e1_forgetting",
}
EXTENSION_TABLES = {name: f"{stem}.csv" for name, stem in EXTENSIONS.items()}
PAPER_EXTRAS = expand(
    "{stem}.{kind}", stem=EXTENSIONS.values(), kind=["pdf", "png", "csv"]
)


rule study_extensions:
    output:
        **EXTENSION_TABLES,
    log:
        "results/paper/logs/study_extensions.log",
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=memory(1000),
        runtime=minutes(20),
    params:
        job=job("paper.study_extensions", "extensions", "seed"),
        files=files_by_role,
    shell:
        RUN_STAGE


rule plot_extensions:
    input:
        **EXTENSION_TABLES,
    output:
        **{
            name: [
                f"{stem}.pdf",
                in_report(
                    f"{stem}.png",
                    f"extension_{name}",
                    "appendices",
                    name.capitalize(),
                    "paper",
                ),
            ]
            for name, stem in EXTENSIONS.items()
        },
    log:
        "results/paper/logs/plot_extensions.log",
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=memory(600),
        runtime=minutes(10),
    params:
        job=job("paper.plot_extensions", "plots"),
        files=files_by_role,
    shell:
        RUN_STAGE
