"""The paper's synthetic case as a study, at any length."""

from dataclasses import replace

from fedgc.pipeline.datasets import resolve
from fedgc.pipeline.study_plans import synthetic_setting
from fedgc.studies.paper_figures import Setting


def setting(name, **overrides):
    """As the workflow makes it, with `overrides` under datasets.synthetic."""
    datasets = {"synthetic": {"preset": "synthetic", **overrides}}
    return Setting(**synthetic_setting(resolve({"run": [], "datasets": datasets}), name))


def synthetic_study(rows=301, levels=(1e-6, 1.0), clients=2, **rates):
    short = setting("shifting", simulation={"rows": rows})
    names, sweeps = [f"c{m + 1}" for m in range(clients)], {**short.uncertainty, "levels": levels}
    study = replace(short, processes=names, uncertainty=sweeps).study()
    return replace(study, rates=[replace(stable, **rates) for stable in study.rates])
