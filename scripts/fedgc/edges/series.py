"""Second moments of time series in segments, which both the sites and the server use."""

import numpy as np
from numpy.typing import NDArray

from fedgc.arrays import Indices, Matrix

Mask = NDArray[np.bool_]

# Of a variance of 1, this much is rounding. A state may be 1e7 times its own innovation.
NEGLIGIBLE = 1e-10


def rows_since_break(segment: Indices) -> Indices:
    """How many earlier rows of its own segment each row has."""
    row = np.arange(len(segment))
    is_first = np.diff(segment, prepend=segment[:1] - 1) != 0
    return row - np.maximum.accumulate(np.where(is_first, row, 0))


def lagged_product(values: Matrix, depth: Indices, lag: int) -> Matrix:
    """``Σ values[t] values[t - lag]ᵀ`` over the rows whose `depth` reaches that far back."""
    if lag >= len(values):
        return np.zeros((values.shape[1],) * 2)
    across = np.flatnonzero(depth[lag:] < lag)
    everywhere = values[lag:].T @ values[: len(values) - lag]
    return everywhere - values[across + lag].T @ values[across]


def whitening(covariance: Matrix, floor: float = NEGLIGIBLE) -> Matrix:
    """Columns that give uncorrelated unit variances, the largest first, down to `floor`."""
    variances, directions = np.linalg.eigh(covariance)
    kept = np.flatnonzero(variances > floor)[::-1]
    return directions[:, kept] / np.sqrt(variances[kept])


def regress(gram: Matrix, cross: Matrix) -> Matrix:
    """Least-squares coefficients that stay finite when regressors repeat each other."""
    return np.linalg.solve(gram + 0.01 * NEGLIGIBLE * np.eye(gram.shape[-1]), cross)


def innovations(values: Matrix, depth: Indices, lags: int) -> tuple[Matrix, Mask]:
    """What the last `lags` rows do not predict, and which rows have such a past. Others are 0."""
    has_past = depth >= lags
    width = values.shape[1]
    now = values[lags:] * has_past[lags:, None]
    past = np.empty((len(now), lags * width))
    for lag in range(1, lags + 1):
        past[:, (lag - 1) * width : lag * width] = values[lags - lag : len(values) - lag]
    past[~has_past[lags:]] = 0
    residuals = np.zeros_like(values)
    rows = max(len(now), 1)
    residuals[lags:] = now - past @ regress(past.T @ past / rows, past.T @ now / rows)
    return residuals, has_past


def block_edges(rows: int, blocks: int) -> Indices:
    """The bounds of up to `blocks` stretches of nearly equal length."""
    return np.linspace(0, rows, min(blocks, rows) + 1).astype(np.int64)
