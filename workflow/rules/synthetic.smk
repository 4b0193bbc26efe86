# The paper's simulated case, or the user's own system. One rule stands in for reading and
# identification, and writes the same files, so that later steps treat it like any other data set.


SYNTHETIC = [name for name, dataset in DATASETS.items() if dataset.known_model]


rule simulate_synthetic:
    input:
        system=system_file,
    output:
        table="results/{dataset}/simulated.csv",
        truth="results/{dataset}/truth.npz",
        record="results/{dataset}/record.parquet",
        card="results/{dataset}/data_card.json",
        model="results/{dataset}/model.npz",
        states="results/{dataset}/states.npz",
        instant="results/{dataset}/instant_states.npz",
        summary="results/{dataset}/identification.json",
    log:
        "results/{dataset}/logs/simulate.log",
    wildcard_constraints:
        dataset=any_of(SYNTHETIC),
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=memory(800),
        runtime=minutes(10),
    params:
        job=job(
            "data.simulate_synthetic",
            "simulation",
            "seed",
            processes=lambda wildcards: list(dataset_of(wildcards).processes),
            sha256=system_digests,
        ),
        files=files_by_role,
    shell:
        RUN_STAGE


ruleorder: simulate_synthetic > simulate_plant
ruleorder: simulate_synthetic > normalise_record
ruleorder: simulate_synthetic > identify_model


if RUN.uses_cache or RUN.is_cluster_job:

    ruleorder: simulate_synthetic > normalise_record_cached
    ruleorder: simulate_synthetic > identify_model_cached
