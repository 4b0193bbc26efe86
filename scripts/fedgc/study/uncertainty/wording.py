"""What a sweep's grids show for one record, in words."""

import numpy as np
import pandas as pd

from fedgc.study.sweep_names import SWEEP_NAMES
from fedgc.study.uncertainty.windows import window_errors


def covariance_sentence(curves: pd.DataFrame) -> str:
    """From one sweep's curves."""
    blocks = curves[curves["source"] != curves["target"]]
    traces = blocks.pivot(index=["level", "source", "target"], columns="round", values="trace_cov")
    levels = dict.fromkeys([blocks["level"].min(), blocks["level"].max()])
    ends = [
        (level, traces.loc[level].iloc[:, 0], traces.loc[level].iloc[:, -1]) for level in levels
    ]
    sweep = SWEEP_NAMES[curves["sweep"].iloc[0]]
    shrunk = [
        f"in {(last < first).sum()} of the {len(last)} blocks at a {sweep} of {level:g}"
        for level, first, last in ends
    ]
    medians = [f"{last.median():.1e}" for *_, last in ends]
    return (
        f"Over {traces.columns[-1]:,} rounds, the covariance shrinks {', and '.join(shrunk)}. The "
        f"median trace ends at {' and '.join(medians)}. That is the spread from one training to "
        "the next, and no confidence region for a link."
    )


def error_sentence(curves: pd.DataFrame, against: str) -> str:
    """From one sweep's curves, whose errors are `against` the truth or the reference."""
    errors = window_errors(curves[curves["level"] == curves["level"].min()])
    *earlier, end = np.unique(errors["round"])
    last = errors[errors["round"] == end]
    when = (
        f"Over rounds {max(earlier, default=0) + 1:,} to {end:,}, at the lowest "
        f"{SWEEP_NAMES[curves['sweep'].iloc[0]]}"
    )
    largest = last.loc[last["reference_norm"].idxmax()]
    if not largest["reference_norm"]:
        return (
            f"The {against} has no link. {when}, FedGC's largest error is {last.error.max():.2g}."
        )
    # Where a block is zero, nothing is nearer than guessing zero.
    links = last[last["reference_norm"] > 0]
    blocks = f"{len(links)} {'' if len(links) == len(last) else 'non-zero '}blocks"
    return (
        f"{when}, FedGC is nearer to the {against} than guessing zero in "
        f"{(links['error'] < links['reference_norm']).sum()} of the {blocks}. It misses "
        f"the largest, {largest['source']} → {largest['target']}, by "
        f"{largest['error'] / largest['reference_norm']:.0%} of its size."
    )
