RESULTS += ["results/{dataset}/model.npz"]


rule identify_model:
    input:
        record="results/{dataset}/record.parquet",
    output:
        model="results/{dataset}/model.npz",
        states="results/{dataset}/states.npz",
        instant="results/{dataset}/instant_states.npz",
        summary="results/{dataset}/identification.json",
    log:
        "results/{dataset}/logs/identify.log",
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=memory(700, 8),
        runtime=minutes(10, 0.02),
    params:
        job=job("fedgc.identify_model", "identification", private=is_private),
        files=files_by_role,
    shell:
        RUN_STAGE
