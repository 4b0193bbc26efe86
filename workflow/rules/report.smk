RESULTS += ["results/{dataset}/report.html"]


rule write_report:
    input:
        **STUDY_IN_REPORT,
        diagnosis=diagnosis_in_report,
        plant="results/{dataset}/plant.npz",
        record="results/{dataset}/record.parquet",
        card="results/{dataset}/data_card.json",
    output:
        page="results/{dataset}/report.html",
    log:
        "results/{dataset}/logs/report.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=memory(500, 10),
    params:
        # Not download, whose mirror address may be private.
        job=job(
            "plant.write_report",
            *["seed", "reading", "edges", "diagnose", "privacy", "identification"],
            *["training", "uncertainty", "generalization", "plots"],
            preset=lambda wildcards: dataset_of(wildcards).preset,
            processes=lambda wildcards: dataset_of(wildcards).processes,
            running=running_rules,
        ),
        overwritten=overwritten_by_a_command,
        files=files_by_role,
    shell:
        RUN_STAGE
