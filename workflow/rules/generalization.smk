RESULTS += ["results/{dataset}/generalization/summary.json"]

# A figure of the generalization target as PDF and as PNG, which Snakemake's report shows.
generalization_png = lambda folder, name, caption, category: report(
    f"{folder}/{name}.png",
    caption=str(WORKFLOW / "report" / f"{caption}.rst"),
    category=category,
    subcategory="Generalisation",
    labels={"figure": name},
)
generalization_figure = lambda folder, name, *about: [
    f"{folder}/{name}.pdf",
    generalization_png(folder, name, *about),
]
trains_privately = lambda wildcards: (
    dataset_of(wildcards).settings["privacy"]["epsilon"] is not None
)
is_simulated_as = lambda preset, wildcards: (
    is_simulated(wildcards) and dataset_of(wildcards).preset == preset
)
# Only the demo's plant can be drawn from again.
if_demo = lambda name: lambda wildcards: (
    [f"results/{wildcards.dataset}/{name}"]
    if is_simulated_as("demo", wildcards)
    else []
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
            "generalization.summarise",
            "generalization",
            "identification",
            "training",
            "uncertainty",
            known_model=lambda wildcards: is_simulated_as("synthetic", wildcards),
            simulated=is_simulated,
            private=trains_privately,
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
        truth=if_demo("truth.npz"),
        raw=if_demo("simulated.csv"),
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
            "generalization.measure",
            "generalization",
            "seed",
            prior_variance=lambda wildcards: dataset_of(wildcards).settings[
                "uncertainty"
            ]["baseline"],
        ),
        files=files_by_role,
    shell:
        RUN_STAGE


rule plot_generalization:
    input:
        table="results/{dataset}/generalization/errors.csv",
    output:
        errors=generalization_figure(
            "results/{dataset}/generalization",
            "errors",
            "generalization_errors",
            "{dataset}",
        ),
        terms=generalization_figure(
            "results/{dataset}/generalization",
            "terms",
            "generalization_terms",
            "{dataset}",
        ),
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
            "generalization.plot",
            "plots",
            simulated=is_simulated,
            private=trains_privately,
        ),
        files=files_by_role,
    shell:
        RUN_STAGE


rule study_finite_systems:
    output:
        table="results/generalization/errors.csv",
        errors=generalization_figure(
            "results/generalization", "errors", "finite_errors", "Finite systems"
        ),
        terms=generalization_figure(
            "results/generalization", "terms", "finite_terms", "Finite systems"
        ),
        triangle=generalization_figure(
            "results/generalization", "triangle", "finite_triangle", "Finite systems"
        ),
    log:
        "results/generalization/logs/finite.log",
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=memory(700),
        runtime=minutes(10),
    params:
        job=job("generalization.coins", "plots"),
        files=files_by_role,
    shell:
        RUN_STAGE
