RESULTS += ["results/{dataset}/generalization/summary.json"]

TRAINED_CLIENTS = {
    "record": "results/{dataset}/record.parquet",
    "model": "results/{dataset}/model.npz",
    "states": "results/{dataset}/states.npz",
    "parameters": for_each_process("results/{dataset}/training/{process}.npz"),
}


rule summarise_generalization:
    input:
        **TRAINED_CLIENTS,
    output:
        summary="results/{dataset}/generalization/summary.json",
    log:
        "results/{dataset}/logs/generalization/summarise.log",
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=memory(600, 5),
        runtime=minutes(10, 0.02),
    params:
        job=job("generalization.summarise", "generalization", simulated=is_simulated),
        files=files_by_role,
    shell:
        RUN_STAGE
