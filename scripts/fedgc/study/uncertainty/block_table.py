"""One client's sweeps as a table: each block's variance and error, round by round."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from fedgc.core.arrays import Indices, block_slices
from fedgc.study.identification.model import Model
from fedgc.study.training.problem import reference_row
from fedgc.study.uncertainty.sources import Moments


def curve_table(
    model: Model,
    process: int,
    sweeps: Mapping[str, Sequence[Moments]],
    levels: Sequence[float],
    checkpoints: Indices,
) -> pd.DataFrame:
    """A row for each source, sweep, level and round. Where source is target, it is θ's trace."""
    target, reference = model.processes[process], reference_row(model, process)
    others = [m for m in range(len(model.processes)) if m != process]
    columns = block_slices(model.state_dims[m] for m in others)
    parts = []
    for sweep, runs in sweeps.items():
        for level, run in zip(levels, runs, strict=True):
            place = {"target": target, "sweep": sweep, "level": level, "round": checkpoints}
            for source, block in zip(others, columns, strict=True):
                trace = run.A_hat_variance[:, block].sum(axis=1)
                error = np.linalg.norm((run.mean.A_hat - reference)[:, :, block], axis=(1, 2))
                measures = {
                    "trace_cov": trace,
                    "error": error,
                    "rms_error": np.sqrt(error**2 + trace),
                    "reference_norm": np.linalg.norm(reference[:, block]),
                }
                if (squares := run.interval_squares) is not None:
                    measures["interval_rms_error"] = np.sqrt(squares[:, block].sum(axis=1))
                parts.append({"source": model.processes[source], **place, **measures})
            parts.append({"source": target, **place, "trace_cov": run.theta_variance.sum(axis=1)})
    return pd.concat(map(pd.DataFrame, parts), ignore_index=True)


def last_blocks(curves: pd.DataFrame) -> pd.DataFrame:
    """The table of blocks.csv, from all clients' curves."""
    is_last = curves["round"] == curves["round"].max()
    blocks = curves[is_last & (curves["source"] != curves["target"])]
    return blocks.drop(columns=["round", "interval_rms_error"]).reset_index(drop=True)
