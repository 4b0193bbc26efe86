RESULTS += ["results/{dataset}/data_card.json"]


rule download_hai:
    output:
        data="resources/downloads/hai/{path}",
    log:
        "resources/logs/hai/{path}.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=200,
    params:
        job=hai_download,
        files=files_by_role,
    shell:
        RUN_STAGE


rule download_swat:
    output:
        data="resources/downloads/swat/{checksum}/swat",
    log:
        "resources/logs/swat/{checksum}.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=200,
    params:
        job=swat_download,
        files=files_by_role,
    shell:
        RUN_STAGE


rule simulate_plant:
    output:
        record="results/{dataset}/simulated.csv",
        later="results/{dataset}/simulated_later.csv",
        truth="results/{dataset}/truth.npz",
    log:
        "results/{dataset}/logs/simulate.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=600,
    params:
        job=job(
            "data.simulate_demo",
            "simulation",
            "seed",
            processes=lambda wildcards: list(dataset_of(wildcards).processes),
        ),
        files=files_by_role,
    shell:
        RUN_STAGE


rule normalise_record:
    input:
        files=raw_files,
        labels=lambda wildcards: SOURCES[wildcards.dataset].label_files,
    output:
        record="results/{dataset}/record.parquet",
        card="results/{dataset}/data_card.json",
    log:
        "results/{dataset}/logs/normalise.log",
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=memory_to_read,
        runtime=minutes(10, 0.05),
    params:
        job=job(
            "data.normalise_record",
            "reading",
            processes=lambda wildcards: dataset_of(wildcards).processes,
            inputs=patterns_under("inputs"),
            running=running_rules,
            spare_inputs=patterns_under("spare_inputs"),
            simulated=is_simulated,
            sha256=raw_digests,
        ),
        files=files_by_role,
    shell:
        RUN_STAGE
