RESULTS += ["results/{dataset}/figures/shares.png"]


rule plot_shares:
    input:
        record="results/{dataset}/record.parquet",
        model="results/{dataset}/model.npz",
        states="results/{dataset}/states.npz",
    output:
        figure=figure_files("shares", "shares", "FedGC"),
        table="results/{dataset}/figures/shares.csv",
    log:
        "results/{dataset}/logs/shares.log",
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=memory(800, 6),
        runtime=minutes(10, 0.3),
    params:
        job=job(
            "plot_shares",
            "training",
            "uncertainty",
            "plots",
            simulated=is_simulated,
            private=lambda wildcards: dataset_of(wildcards).settings["privacy"][
                "epsilon"
            ]
            is not None,
        ),
        files=files_by_role,
    shell:
        RUN_STAGE
