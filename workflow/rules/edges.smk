RESULTS += ["results/{dataset}/edges.csv", "results/{dataset}/plant.npz"]
RESULTS += ["results/{dataset}/ledger.csv", "results/{dataset}/stops.csv"]


rule write_message:
    input:
        record="results/{dataset}/record.parquet",
    output:
        message="results/{dataset}/messages/{process}.npz",
    log:
        "results/{dataset}/logs/site/{process}.log",
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=memory(400, 5),
        runtime=minutes(10, 0.02),
    params:
        # A new FDR level or lag must not make a site send, and spend its privacy budget, again.
        job=job("plant.write_message", "privacy", states=series_to_send),
        files=files_by_role,
    shell:
        RUN_STAGE


rule combine_messages:
    input:
        messages=for_each_process("results/{dataset}/messages/{process}.npz"),
    output:
        edges="results/{dataset}/edges.csv",
        summary="results/{dataset}/edges.json",
        couplings="results/{dataset}/couplings.csv",
        changes="results/{dataset}/changes.csv",
        oscillations="results/{dataset}/oscillations.csv",
        strength_over_time="results/{dataset}/strength_over_time.csv",
        strength_by_frequency="results/{dataset}/strength_by_frequency.csv",
        fit="results/{dataset}/fits/server.npz",
    log:
        "results/{dataset}/logs/edges.log",
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=memory(1100, 12),
        runtime=minutes(10, 0.2),
    params:
        job=job("plant.combine_messages", "edges", "changes"),
        overwritten=overwritten_by_a_command,
        files=files_by_role,
    shell:
        RUN_STAGE


rule write_ledger:
    input:
        server="results/{dataset}/fits/server.npz",
        normal=unless_private(NORMAL_MESSAGES),
        later=later_messages,
    output:
        ledger="results/{dataset}/ledger.csv",
    log:
        "results/{dataset}/logs/ledger.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=memory(500),
    params:
        job=job("plant.tabulate_ledger"),
        overwritten=overwritten_by_a_command,
        files=files_by_role,
    shell:
        RUN_STAGE


rule assemble_plant:
    input:
        server="results/{dataset}/fits/server.npz",
        models=unless_private(NORMAL_MODELS),
        limits=limits_if_given,
        accepted=accepted_if_given,
        normal=unless_private(NORMAL_MESSAGES),
        record="results/{dataset}/record.parquet",
    output:
        plant="results/{dataset}/plant.npz",
        tags="results/{dataset}/tags.csv",
        sensitivity="results/{dataset}/sensitivity.csv",
        episodes="results/{dataset}/episodes.csv",
    log:
        "results/{dataset}/logs/plant.log",
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=memory(600, 5),
        runtime=minutes(10, 0.1),
    params:
        job=job(
            "plant.assemble_plant",
            false_alarms=setting("diagnose", "false_alarms"),
            accept=setting("diagnose", "accept"),
        ),
        overwritten=overwritten_by_a_command,
        files=files_by_role,
    shell:
        RUN_STAGE


rule write_stops:
    input:
        plant="results/{dataset}/plant.npz",
        verdict=verdict_if_diagnosed,
    output:
        stops="results/{dataset}/stops.csv",
    log:
        "results/{dataset}/logs/stops.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=memory(500, 4),
    params:
        job=job("plant.tabulate_stops", seen_before=checks_training_files),
        overwritten=overwritten_by_a_command,
        files=files_by_role,
    shell:
        RUN_STAGE
