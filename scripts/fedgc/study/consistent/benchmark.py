"""What an estimate of A is held against, and the table of its errors."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedgc.core.arrays import Indices, Mask, Matrix
from fedgc.study.consistent.regions import (
    CONFIDENCE,
    RowFit,
    error_band,
    wald_p_value,
)
from fedgc.study.identification.model import Model

GIVEN, _UNRESOLVED, _UNIDENTIFIED = "given", "states within noise", "noise not identified"


@dataclass(frozen=True)
class Benchmark:
    name: str  # truth, or reference
    A: Matrix  # in the model's basis


def aligned_truth(true_A: Matrix, change: Matrix, model: Model) -> Benchmark:
    """`change` is block-diagonal, and takes the true states to the model's."""
    A = np.zeros_like(model.A)
    for target in model.states:
        for source in model.states:
            seen = change[target, target] @ true_A[target, source]
            A[target, source] = seen @ np.linalg.pinv(change[source, source])
    return Benchmark("truth", A)


def convergence_rows(
    model: Model,
    benchmark: Benchmark,
    process: int,
    checkpoints: Indices,
    fits: list[RowFit],
    unbiased: Mask,
) -> Iterator[dict[str, Any]]:
    """The rows of convergence.csv whose target is this process, given its `unbiased_blocks`."""
    for source, columns in enumerate(model.states):
        if source == process:
            continue
        right = benchmark.A[model.states[process], columns]
        for done, fit in zip(checkpoints, fits, strict=True):
            block, covariance = fit.A[:, columns], fit.covariances[source]
            row = {
                "source": model.processes[source],
                "target": model.processes[process],
                "round": done,
                "error": np.linalg.norm(block - right),
                "trace_cov": np.trace(covariance),
                "reference_norm": np.linalg.norm(right),
                "against": benchmark.name,
                "estimate_norm": np.linalg.norm(block),
                **dict.fromkeys(["band_low", "band_high", "p_value", "covered"], np.nan),
                "region": GIVEN if fit.resolved else _UNRESOLVED,
            }
            if not unbiased[source]:
                row["region"] = _UNIDENTIFIED
            elif fit.resolved:
                row["band_low"], row["band_high"] = error_band(covariance)
                row["p_value"] = wald_p_value(block, covariance)
                row["covered"] = float(wald_p_value(block - right, covariance) > 1 - CONFIDENCE)
            yield row


def fedgc_error_rows(
    model: Model, benchmark: Benchmark, process: int, checkpoints: Indices, A_hats: Matrix
) -> Iterator[dict[str, Any]]:
    """The error of each block of FedGC's row of Â, which has no columns for its own process."""
    own = model.states[process]
    whole = np.insert(A_hats, [own.start] * model.state_dims[process], 0.0, axis=2)
    for source, columns in enumerate(model.states):
        errors = np.linalg.norm((whole - benchmark.A[own])[:, :, columns], axis=(1, 2))
        place = {"source": model.processes[source], "target": model.processes[process]}
        if source != process:
            for done, error in zip(checkpoints, errors, strict=True):
                yield {**place, "round": done, "error": error}
