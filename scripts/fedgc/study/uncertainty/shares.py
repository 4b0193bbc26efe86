"""How much of each block's variance comes from noise, and how much from the priors.

The covariance is affine in the priors. What is left when they are zero is aleatoric, and the rest,
which a known start would remove, is epistemic.
"""

from collections.abc import Sequence

import pandas as pd

from fedgc.core.arrays import Indices
from fedgc.core.messages import progress
from fedgc.study.training.problem import ClientProblem, MessageNoise, Rates
from fedgc.study.uncertainty.propagation import propagate
from fedgc.study.uncertainty.sources import Moments, Variances


def from_known_start(
    problem: ClientProblem,
    rates: Rates,
    levels: Sequence[float],
    baseline: float,
    checkpoints: Indices,
    messages: MessageNoise | None = None,
) -> dict[str, list[Moments]]:
    """What `run_sweeps` would give if both priors had no variance."""
    runs = {
        noise: propagate(problem, rates, Variances(noise, 0.0, 0.0), checkpoints, messages=messages)
        for noise in progress(sorted({baseline, *levels}), "shares")
    }
    at_baseline = [runs[baseline]] * len(levels)
    return {
        "data_noise": [runs[level] for level in levels],
        "client_prior": at_baseline,
        "server_prior": at_baseline,
    }


def share_table(curves: pd.DataFrame, known_start_curves: pd.DataFrame) -> pd.DataFrame:
    """Split each trace in two, given the `curve_table` of the sweeps and of `from_known_start`."""
    total = curves["trace_cov"]
    # Once the start is forgotten the two runs differ only by rounding, in either direction.
    aleatoric = known_start_curves["trace_cov"].clip(upper=total)
    return curves[["source", "target", "sweep", "level", "round"]].assign(
        aleatoric=aleatoric, epistemic=total - aleatoric, aleatoric_share=aleatoric / total
    )
