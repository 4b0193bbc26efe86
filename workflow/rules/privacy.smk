include: "extensions.smk"


# Only a data set with privacy on asks for these files. They must never get a cached twin.
rule release_states:
    input:
        record="results/{dataset}/record.parquet",
        model="results/{dataset}/model.npz",
        states="results/{dataset}/states.npz",
    output:
        released="results/{dataset}/released_states.npz",
        statement="results/{dataset}/privacy.json",
    log:
        "results/{dataset}/logs/release_states.log",
    wildcard_constraints:
        dataset=any_of(
            name
            for name, dataset in DATASETS.items()
            if dataset.settings["privacy"]["epsilon"] is not None
        ),
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=memory(600, 4),
        runtime=minutes(10),
    params:
        job=job(
            "release_states",
            "privacy",
            max_rounds=lambda wildcards: dataset_of(wildcards).settings["training"][
                "max_rounds"
            ],
        ),
        files=files_by_role,
    shell:
        RUN_STAGE
