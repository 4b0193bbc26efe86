"""Readings that say less than the normal ones did: missing, stale, or rounded to fewer decimals.

Each is replaced by its best estimate from the other tags, with the deviation of that estimate.
"""

from collections import defaultdict
from itertools import pairwise
from typing import Any

import numpy as np

from fedgc.core.arrays import Mask, Matrix, Vector
from fedgc.core.regression import chunks

# It only ends the search: no sensor resolves more.
MOST_DECIMALS = 12
# Historians store single precision, in which 2.44 is 2.44000006.
_SINGLE_PRECISION = 1.2e-7
# In deviations. No estimate improves on a step this fine, in single precision.
_FINE_STEP = 1e-5


def rounding_steps(
    readings: Vector, deviation: float, finest: float = 0.0, earlier: float | None = None
) -> Vector:
    """At each row, the finest decimal step seen so far; 0 once that is `finest` or less.

    Looking at no later row keeps an appended row from changing an earlier score. `earlier` is the
    step that the rows before these have shown, if any.
    """
    steps = np.zeros(len(readings))
    is_known = is_telling(readings, deviation) | (earlier is not None)
    row = int(is_known.argmax()) if is_known.any() else len(readings)
    for decimals in range(MOST_DECIMALS):
        if (step := 10.0**-decimals) <= finest:
            break
        if earlier is None or step <= earlier:
            finer = _first_finer(readings, row, decimals, deviation)
            steps[row:finer], row = step, finer
    return steps


def is_telling(readings: Vector, deviation: float) -> Mask:
    """An idle pump's 0 says nothing of the decimals."""
    return np.abs(readings) > 1e-9 * deviation


def _first_finer(readings: Vector, start: int, decimals: int, deviation: float) -> int:
    def is_finer(values: Any) -> Any:
        tolerance = _SINGLE_PRECISION * abs(values) + 1e-9 * deviation
        return abs(values - np.rint(values * 10.0**decimals) / 10.0**decimals) > tolerance

    # Mostly the very first one is.
    if start < len(readings) and is_finer(readings[start]):
        return start
    for chunk in chunks(start, len(readings)):
        if (found := is_finer(readings[chunk])).any():
            return chunk.start + int(found.argmax())
    return len(readings)


def estimate_in_place(columns: Matrix, steps: Matrix, precision: Matrix) -> None:
    """Improve the standardised `columns`, and turn `steps` into the deviations of their errors.

    A reading lies within half its step of the truth; a missing one is 0, with an infinite step.
    This is the Gaussian posterior, given the same row's other columns.
    """
    coarse = np.where(steps > _FINE_STEP, steps, 0)
    steps /= np.sqrt(12)
    changes = 1 + np.flatnonzero((coarse[:, 1:] != coarse[:, :-1]).any(axis=0))
    alike = defaultdict(list)
    for start, stop in pairwise([0, *changes, steps.shape[1]]):
        if coarse[:, start].any():
            alike[coarse[:, start].tobytes()].append(np.arange(start, stop))
    for stretches in alike.values():
        rows = np.concatenate(stretches)
        unsure = np.flatnonzero(coarse[:, rows[0]])
        step, cells = coarse[unsure, rows[0]].astype(float), np.ix_(unsure, rows)
        covariance = np.linalg.inv(precision[np.ix_(unsure, unsure)] + np.diag(12 / step**2))
        error = covariance @ (precision[unsure] @ columns[:, rows])
        columns[cells] -= error.clip(-step[:, None] / 2, step[:, None] / 2)
        steps[cells] = np.sqrt(np.diag(covariance))[:, None]
