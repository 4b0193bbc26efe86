RESULTS += ["results/{dataset}/report.html"]


rule write_report:
    input:
        edges="results/{dataset}/edges.csv",
        details="results/{dataset}/edges.json",
        ledger="results/{dataset}/ledger.csv",
        card="results/{dataset}/data_card.json",
        identification="results/{dataset}/identification.json",
        generalization="results/{dataset}/generalization/summary.json",
        privacy="results/{dataset}/privacy.json",
        trainings=for_each_process("results/{dataset}/training/{process}.npz"),
        pictures=expand(
            "results/{{dataset}}/figures/{name}.png",
            name=[
                *expand("{kind}_{sweep}", kind=["covariance", "error"], sweep=SWEEPS),
                *["shares", "singular_values", "observation_matrix"],
            ],
        ),
    output:
        page="results/{dataset}/report.html",
    log:
        "results/{dataset}/logs/report.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=memory(300, 10),
    params:
        # Not download, whose mirror address may hold a login.
        job=job(
            "write_report",
            *["seed", "reading", "edges", "privacy", "identification"],
            *["training", "uncertainty", "generalization", "plots"],
            preset=lambda wildcards: dataset_of(wildcards).preset,
            processes=lambda wildcards: dataset_of(wildcards).processes,
        ),
        files=files_by_role,
    shell:
        RUN_STAGE
