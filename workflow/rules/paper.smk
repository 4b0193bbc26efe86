# The `paper` target rebuilds the figures and tables of the FedGC paper, and tests its claims.
# docs/paper.md describes its settings and its files.

from fedgc.pipeline import study_plans as paper_plan
from fedgc.pipeline.study_plans import synthetic_setting

PAPER_PRESETS = paper_plan.paper_datasets(CONFIGURATION)
REAL_PRESETS = {k: preset for k, preset in PAPER_PRESETS.items() if k != "synthetic"}
REAL_CURVES = {name: f"results/paper/curves_{name}.parquet" for name in REAL_PRESETS}
SYNTHETIC_CURVES = {
    name: f"results/paper/settings/{name}.parquet" for name in ("shifting", "ridge")
}

# These are functions, so that a data set that is unfit for the paper stops no other target.
in_setting = lambda name: lambda wildcards: synthetic_setting(CONFIGURATION, name)
in_settings = lambda *names: {name: in_setting(name) for name in names}
in_paper_report = partial(in_report, category="paper")


rule propagate_in_setting:
    output:
        curves="results/paper/settings/{setting}.parquet",
    log:
        "results/paper/logs/settings/{setting}.log",
    wildcard_constraints:
        setting=any_of(SYNTHETIC_CURVES),
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=memory(1000),
        runtime=minutes(30),
    params:
        job=job(
            "paper.propagate_for_paper",
            "paper",
            setting=lambda wildcards: synthetic_setting(
                CONFIGURATION, wildcards.setting
            ),
        ),
        files=files_by_role,
    shell:
        RUN_STAGE


rule propagate_for_paper:
    input:
        record="results/{dataset}/record.parquet",
        card="results/{dataset}/data_card.json",
        model="results/{dataset}/model.npz",
        states="results/{dataset}/states.npz",
    output:
        curves="results/paper/curves_{dataset}.parquet",
    log:
        "results/paper/logs/curves_{dataset}.log",
    wildcard_constraints:
        dataset=any_of(REAL_PRESETS),
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=memory(1000, 6),
        runtime=minutes(30, 0.3),
    params:
        job=job(
            "paper.propagate_for_paper",
            "training",
            "uncertainty",
            "paper",
            seed=DATASETS["synthetic"].settings["seed"],
            preset=lambda wildcards: PAPER_PRESETS[wildcards.dataset],
            private=is_private,
            official=lambda wildcards: paper_plan.official_source(
                dataset_of(wildcards)
            ),
        ),
        files=files_by_role,
    shell:
        RUN_STAGE


for number, (name, preset) in enumerate(PAPER_PRESETS.items()):

    rule:
        name:
            f"plot_paper_{preset}_{number}"
        input:
            curves=REAL_CURVES.get(name, list(SYNTHETIC_CURVES.values())),
        output:
            pdf=paper_plan.figure_files({name: preset}, "pdf"),
            png=[
                in_paper_report(
                    f"{figure.stem(name)}.png",
                    figure.caption,
                    name,
                    figure.label,
                )
                for figure in paper_plan.figures_of(preset)
            ],
            table=paper_plan.figure_files({name: preset}, "csv"),
        log:
            f"results/paper/logs/figures_{name}.log",
        conda:
            ENVIRONMENT
        threads: 1
        resources:
            mem_mb=memory(1000, 20),
            runtime=minutes(15),
        params:
            job=job("paper.plot_paper_figures", "plots", preset=preset),
            files=files_by_role,
        shell:
            RUN_STAGE


use rule plot_shares as plot_shares_for_paper with:
    output:
        figure=[
            "results/paper/shares_{dataset}.pdf",
            in_paper_report(
                "results/paper/shares_{dataset}.png",
                "paper_shares",
                "synthetic",
                "Shares",
            ),
        ],
        table="results/paper/shares_{dataset}.csv",
    log:
        "results/paper/logs/shares_{dataset}.log",
    wildcard_constraints:
        dataset="synthetic",
    params:
        job=job("fedgc.plot_shares", "plots", simulated=True, captioned=True),
        files=files_by_role,


rule plot_recovery:
    output:
        figure=[
            "results/paper/recovery.pdf",
            in_paper_report(
                "results/paper/recovery.png", "paper_recovery", "synthetic", "Recovery"
            ),
        ],
        table="results/paper/recovery.csv",
    log:
        "results/paper/logs/recovery.log",
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=memory(1000),
        runtime=minutes(15),
    params:
        job=job("paper.plot_recovery", "plots", **in_settings("recovery")),
        files=files_by_role,
    shell:
        RUN_STAGE


rule tabulate_scaling:
    output:
        sensors=in_paper_report(
            "results/paper/table_2.csv", "paper_scaling", "tables", "Table 2"
        ),
        sensors_latex="results/paper/table_2.tex",
        clients=in_paper_report(
            "results/paper/table_3.csv", "paper_scaling", "tables", "Table 3"
        ),
        clients_latex="results/paper/table_3.tex",
    log:
        "results/paper/logs/tables.log",
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=memory(800),
        runtime=minutes(15),
    params:
        job=job("paper.tabulate_scaling", setting=in_setting("constant")),
        files=files_by_role,
    shell:
        RUN_STAGE


use rule tabulate_scaling as tabulate_scaling_with_shifts with:
    output:
        sensors=in_paper_report(
            "results/paper/table_2_shifting.csv",
            "paper_scaling",
            "tables",
            "Table 2, shifting",
        ),
        sensors_latex="results/paper/table_2_shifting.tex",
        clients=in_paper_report(
            "results/paper/table_3_shifting.csv",
            "paper_scaling",
            "tables",
            "Table 3, shifting",
        ),
        clients_latex="results/paper/table_3_shifting.tex",
    log:
        "results/paper/logs/tables_shifting.log",
    params:
        job=job("paper.tabulate_scaling", setting=in_setting("shifting")),
        files=files_by_role,


rule count_operations:
    output:
        operations="results/paper/operations.csv",
    log:
        "results/paper/logs/operations.log",
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=memory(600),
        runtime=minutes(10),
    params:
        job=job("paper.tabulate_operations"),
        files=files_by_role,
    shell:
        f"NUMBA_DISABLE_JIT=1 {RUN_STAGE}"


rule check_claims:
    input:
        **SYNTHETIC_CURVES,
        real=list(REAL_CURVES.values()),
        constant_tables=expand("results/paper/table_{n}.csv", n=[2, 3]),
        shifting_tables=expand("results/paper/table_{n}_shifting.csv", n=[2, 3]),
        operations="results/paper/operations.csv",
    output:
        claims=in_paper_report(
            "results/paper/claims.csv", "paper_claims", "tables", "Claims"
        ),
        claims_latex="results/paper/claims.tex",
        tally=in_paper_report(
            "results/paper/claims_tally.csv",
            "paper_claims",
            "tables",
            "Claims, counted",
        ),
        tally_latex="results/paper/claims_tally.tex",
        steady=in_paper_report(
            "results/paper/steady_state.csv", "paper_steady", "tables", "Steady state"
        ),
        steady_latex="results/paper/steady_state.tex",
    log:
        "results/paper/logs/claims.log",
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=memory(1200, 20),
        runtime=minutes(20),
    params:
        job=job(
            "paper.check_paper_claims",
            "paper",
            presets=list(REAL_PRESETS.values()),
            **in_settings("shifting", "ridge", "constant"),
        ),
        files=files_by_role,
    shell:
        RUN_STAGE


rule list_paper_contents:
    input:
        figures=paper_plan.figure_files(PAPER_PRESETS, "pdf", "png", "csv"),
        simulated=[
            *expand(
                "results/paper/shares_synthetic.{kind}", kind=["pdf", "png", "csv"]
            ),
            *rules.plot_recovery.output,
            *rules.tabulate_scaling.output,
            *rules.tabulate_scaling_with_shifts.output,
            *rules.count_operations.output,
            *PAPER_EXTRAS,
        ],
        others=rules.check_claims.output,
        sources=[
            path
            for name in PAPER_PRESETS
            for path in SOURCES[name].files + SOURCES[name].label_files
        ],
    output:
        contents=in_paper_report(
            "results/paper/contents.csv", "paper_contents", "tables", "Contents"
        ),
        provenance="results/paper/provenance.json",
    log:
        "results/paper/logs/contents.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=memory(400),
    params:
        job=job(
            "paper.list_paper_contents",
            presets=PAPER_PRESETS,
            captions=paper_plan.caption_texts(
                {
                    "recovery": "paper_recovery",
                    "shares_synthetic": "paper_shares",
                    "table_2": "paper_scaling",
                    "table_3": "paper_scaling",
                    "table_2_shifting": "paper_scaling",
                    "table_3_shifting": "paper_scaling",
                    **{
                        Path(stem).name: f"extension_{k}"
                        for k, stem in EXTENSIONS.items()
                    },
                }
            ),
            recorded=lambda wildcards: paper_plan.recorded_configuration(
                CONFIGURATION
            ),
            commit=lambda wildcards: paper_plan.checkout_commit(),
        ),
        files=files_by_role,
    shell:
        RUN_STAGE


rule paper:
    input:
        rules.list_paper_contents.output,
