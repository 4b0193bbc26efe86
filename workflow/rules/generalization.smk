RESULTS += ["results/{dataset}/generalization/summary.json"]

dataset_figure = partial(
    figure_files,
    subcategory="Generalisation",
    folder="results/{dataset}/generalization",
)
finite_figure = partial(
    figure_files,
    subcategory="Generalisation",
    folder="results/generalization",
    category="Finite systems",
)


rule generalization:
    input:
        "results/generalization/errors.csv",
        expand(
            "results/{dataset}/generalization/{name}",
            dataset=CONFIGURATION.run,
            name=["summary.json", "errors.csv", "errors.png"],
        ),


rule summarise_generalization:
    input:
        record="results/{dataset}/record.parquet",
        model="results/{dataset}/model.npz",
    output:
        summary="results/{dataset}/generalization/summary.json",
    log:
        "results/{dataset}/logs/generalization/summarise.log",
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=memory(800, 9),
        runtime=minutes(10, 0.1),
    params:
        job=job(
            "generalization.summarise_generalization",
            "generalization",
            "identification",
            "training",
            "uncertainty",
            known_model=has_known_model,
            simulated=is_simulated,
            private=is_private,
        ),
        files=files_by_role,
    shell:
        RUN_STAGE


rule measure_generalization:
    input:
        record="results/{dataset}/record.parquet",
        model="results/{dataset}/model.npz",
        states="results/{dataset}/states.npz",
        parameters=for_each_process("results/{dataset}/training/{process}.npz"),
        # Only the demo's plant can be drawn from again.
        truth=only_if(is_simulated_as("demo"), "results/{dataset}/truth.npz"),
        raw=only_if(is_simulated_as("demo"), "results/{dataset}/simulated.csv"),
    output:
        table="results/{dataset}/generalization/errors.csv",
    log:
        "results/{dataset}/logs/generalization/measure.log",
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=memory(1000, 5),
        runtime=minutes(15, 0.1),
    params:
        job=job(
            "generalization.measure_generalization",
            "generalization",
            "seed",
            prior_variance=setting("uncertainty", "baseline"),
            private=is_private,
        ),
        files=files_by_role,
    shell:
        RUN_STAGE


rule plot_generalization:
    input:
        table="results/{dataset}/generalization/errors.csv",
    output:
        errors=dataset_figure("errors", "generalization_errors"),
        terms=dataset_figure("terms", "generalization_terms"),
    log:
        "results/{dataset}/logs/generalization/plot.log",
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=memory(600),
        runtime=minutes(10),
    params:
        job=job(
            "generalization.plot_generalization",
            "plots",
            simulated=is_simulated,
            private=is_private,
        ),
        files=files_by_role,
    shell:
        RUN_STAGE


rule study_finite_systems:
    output:
        table="results/generalization/errors.csv",
        errors=finite_figure("errors", "finite_errors"),
        terms=finite_figure("terms", "finite_terms"),
        triangle=finite_figure("triangle", "finite_triangle"),
    log:
        "results/generalization/logs/finite.log",
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=memory(700),
        runtime=minutes(10),
    params:
        job=job("paper.study_coins", "plots"),
        files=files_by_role,
    shell:
        RUN_STAGE
