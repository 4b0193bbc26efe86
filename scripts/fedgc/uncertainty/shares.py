"""How much of each block's variance comes from the sensors' noise, and how much from the priors."""

import pandas as pd

from fedgc.arrays import Indices
from fedgc.uncertainty.curves import curve_table
from fedgc.uncertainty.propagation import propagate
from fedgc.uncertainty.sources import Variances
from fedgc.uncertainty.study import Study
from fedgc.uncertainty.sweeps import run_sweeps


def share_table(study: Study, process: int, checkpoints: Indices) -> pd.DataFrame:
    """Split each trace of `curve_table` in two.

    The covariance is affine in the priors. What is left when they are zero is aleatoric, and the
    rest, which a known start would remove, is epistemic.
    """
    problem, rates = study.problems[process], study.rates[process]
    model, levels, baseline = study.model, study.levels, study.baseline
    sweeps = run_sweeps(problem, rates, levels, baseline, checkpoints)
    from_known_start = {
        noise: propagate(problem, rates, Variances(noise, 0.0, 0.0), checkpoints)
        for noise in {baseline, *levels}
    }
    noise_alone = {
        sweep: [from_known_start[level if sweep == "data_noise" else baseline] for level in levels]
        for sweep in sweeps
    }
    table = curve_table(model, process, sweeps, levels, checkpoints)
    total = table["trace_cov"]
    aleatoric = curve_table(model, process, noise_alone, levels, checkpoints)["trace_cov"]
    # Once the start is forgotten the two runs differ only by rounding, in either direction.
    aleatoric = aleatoric.clip(upper=total)
    return table[["source", "target", "sweep", "level", "round"]].assign(
        aleatoric=aleatoric, epistemic=total - aleatoric, aleatoric_share=aleatoric / total
    )
