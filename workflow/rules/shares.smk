RESULTS += ["results/{dataset}/figures/shares.png"]


rule split_variance:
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
            "split_variance",
            "training",
            "uncertainty",
            "plots",
            simulated=is_simulated,
        ),
        files=files_by_role,
    shell:
        RUN_STAGE
