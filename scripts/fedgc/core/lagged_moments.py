"""Second moments of time series in segments, which both the sites and the server use."""

import numpy as np
from numpy.typing import NDArray

from fedgc.core.arrays import Indices, Matrix

Mask = NDArray[np.bool_]

# Of a variance of 1, this much is rounding. A state may be 1e7 times its own innovation.
NEGLIGIBLE = 1e-10
# A series that others predict this closely cannot be told from them.
REPEATED = 1e-8
_CHUNK = 4096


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


def past_and_present(values: Matrix, depth: Indices, lags: int) -> Matrix:
    """The moments of ``[x[t-lags], ..., x[t]]``, over the rows that have such a past."""
    sums = np.zeros(((lags + 1) * values.shape[1],) * 2)
    for start in range(lags, len(values), _CHUNK):
        stop = min(start + _CHUNK, len(values))
        window = np.vstack([values[start - lag : stop - lag].T for lag in range(lags, -1, -1)])
        window[:, depth[start:stop] < lags] = 0
        sums += window @ window.T
    return sums / max(int(np.count_nonzero(depth >= lags)), 1)


def residual_weights(moments: Matrix, regressors: int) -> Matrix:
    """Columns that take from each later variable what the first `regressors` predict of it."""
    slopes = regress(moments[:regressors, :regressors], moments[:regressors, regressors:])
    return np.vstack([-slopes, np.eye(len(moments) - regressors)])


def white_innovations(values: Matrix, depth: Indices, lags: int) -> Matrix:
    """The weights on ``[x[t-lags], ..., x[t]]`` that give prediction errors of unit covariance."""
    moments = past_and_present(values, depth, lags)
    weights = residual_weights(moments, lags * values.shape[1])
    return weights @ whitening(weights.T @ moments @ weights)


def block_edges(rows: int, blocks: int) -> Indices:
    """The bounds of up to `blocks` stretches of nearly equal length."""
    return np.linspace(0, rows, min(blocks, rows) + 1).astype(np.int64)
