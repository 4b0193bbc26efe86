# The consistent server step, beside FedGC's training.


RESULTS += ["results/{dataset}/convergence.csv"]
RESULTS += ["results/{dataset}/figures/convergence.png"]

BENCHMARK_INPUTS = dict(
    model="results/{dataset}/model.npz",
    card="results/{dataset}/data_card.json",
    truth=only_if(is_simulated, "results/{dataset}/truth.npz"),
    raw=only_if(is_simulated, "results/{dataset}/simulated.csv"),
)


rule fit_consistently:
    input:
        model="results/{dataset}/model.npz",
        # With privacy on, the release that FedGC has paid for already.
        sent=branch(
            is_private,
            then="results/{dataset}/released_states.npz",
            otherwise="results/{dataset}/instant_states.npz",
        ),
    output:
        fit="results/{dataset}/consistent/{process}.npz",
    log:
        "results/{dataset}/logs/consistent/{process}.log",
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=memory(500, 5),
        runtime=minutes(10, 0.1),
    params:
        job=job("fedgc.estimate_blocks", max_rounds=setting("training", "max_rounds")),
        files=files_by_role,
    shell:
        RUN_STAGE


rule tabulate_convergence:
    input:
        **BENCHMARK_INPUTS,
        fits=for_each_process("results/{dataset}/consistent/{process}.npz"),
    output:
        table="results/{dataset}/convergence.csv",
    log:
        "results/{dataset}/logs/convergence.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=memory(500),
    params:
        job=job("fedgc.tabulate_convergence", resample=setting("reading", "resample")),
        files=files_by_role,
    shell:
        RUN_STAGE


rule plot_convergence:
    input:
        **BENCHMARK_INPUTS,
        consistent="results/{dataset}/convergence.csv",
        trainings=for_each_process("results/{dataset}/training/{process}.npz"),
    output:
        figure=figure_files("convergence", "convergence", "FedGC"),
        table="results/{dataset}/figures/convergence.csv",
    log:
        "results/{dataset}/logs/plot_convergence.log",
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=memory(700),
        runtime=minutes(10),
    params:
        job=job(
            "fedgc.plot_convergence",
            "plots",
            simulated=is_simulated,
            resample=setting("reading", "resample"),
        ),
        files=files_by_role,
    shell:
        RUN_STAGE


rule calibrate_fedgc:
    output:
        pairs="results/calibration/fedgc/pairs_{rows}_rows_{noise}_noise.csv",
    log:
        "results/calibration/logs/fedgc/{rows}_{noise}.log",
    wildcard_constraints:
        rows=r"\d+",
        noise=r"[\d.]+",
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=memory(1500),
        runtime=minutes(10 + CONFIGURATION.settings["calibration"]["systems"] / 10),
    params:
        job=job(
            "calibration.calibrate_fedgc",
            "seed",
            systems=CONFIGURATION.settings["calibration"]["systems"],
        ),
        files=files_by_role,
    shell:
        RUN_STAGE


rule summarise_fedgc_calibration:
    input:
        pairs=expand(
            rules.calibrate_fedgc.output.pairs, rows=[5000, 50000], noise=[0.1, 1]
        ),
    output:
        table="results/calibration/fedgc/summary.csv",
        summary="results/calibration/fedgc/summary.md",
    log:
        "results/calibration/logs/fedgc/summarise.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=memory(400),
    params:
        job=job("calibration.summarise_fedgc_calibration"),
        files=files_by_role,
    shell:
        RUN_STAGE
