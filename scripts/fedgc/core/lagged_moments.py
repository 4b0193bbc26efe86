"""Second moments of time series in segments, and regression on them."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import chdtrc

from fedgc.core.arrays import Indices, Matrix, Vector
from fedgc.core.lagged_products import lagged_products

# A column, and the first and last of the lags over which it is summed.
LagWindow = tuple[int, int, int]

# Of a variance of 1, this much is rounding. A state may be 1e7 times its own innovation.
NEGLIGIBLE = 1e-10
# A series that others predict this closely cannot be told from them.
REPEATED = 1e-8
# For an interval. Fewer would give a rough variance, and shorter ones would depend on each other.
TIME_BLOCKS = 50
BLOCKS_T = 2.01  # Student's t at 97.5%, with their 49 degrees of freedom
# With fewer lags than about this, a plain product for each costs less than the transforms.
_QUICKER_BY_FFT = 16
# Lagged values gathered at once, which bounds the memory on a record with many breaks.
_BATCH = 2_000_000


def rows_since_break(segment: Indices) -> Indices:
    """How many earlier rows of its own segment each row has."""
    first = np.append(0, 1 + np.flatnonzero(segment[1:] != segment[:-1]))
    return np.arange(len(segment)) - np.repeat(first, np.diff(first, append=len(segment)))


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


def embedding_moments(values: Matrix, depth: Indices, lags: int) -> Matrix:
    """The moments of ``[x[t-lags], ..., x[t]]``, over the rows that have such a past.

    This is ``H.T @ H / len(H)`` for the block Hankel matrix H, which is never built.
    """
    width, count = values.shape[1], lags + 1
    sums = np.zeros((count, count, width, width))
    edges = np.diff((depth >= lags).astype(np.int8), prepend=0, append=0)
    first, stop = (np.flatnonzero(edges == sign) for sign in (1, -1))
    shallow = lags + np.flatnonzero(depth[lags:] < lags)
    if len(first) and lags >= _QUICKER_BY_FFT:
        sums[0] = lagged_products(values.T, lags, start=lags)
    elif len(first):
        sums[0] = [values[lags:].T @ values[lags - k : len(values) - k] for k in range(count)]
    for lag in range(count if len(first) else 0):
        sums[0, lag] -= values[shallow].T @ values[shallow - lag]
    # One step down a block diagonal, each segment gains a first product and loses its last.
    heads, tails = (values[ends - np.arange(1, count)[:, None]] for ends in (first, stop))
    for i in range(1, count):
        change = heads[i - 1].T @ heads[i - 1 :] - tails[i - 1].T @ tails[i - 1 :]
        sums[i, i:] = sums[i - 1, i - 1 : -1] + change
        sums[i, :i] = sums[:i, i].transpose(0, 2, 1)
    oldest_first = sums[::-1, ::-1].transpose(0, 2, 1, 3).reshape(count * width, count * width)
    return oldest_first / max(int(np.sum(stop - first)), 1)


def bartlett_test(correlations: Vector, pairs: int) -> tuple[Vector, Vector]:
    """Each canonical correlation's χ² evidence, and the p-value that it and all later are zero."""
    size = len(correlations)
    evidence = -np.log1p(-np.minimum(correlations**2, 1 - 1e-15)) * max(pairs - size - 1.5, 1)
    return evidence, chdtrc(np.arange(size, 0, -1) ** 2, np.cumsum(evidence[::-1])[::-1])


def residual_weights(moments: Matrix, regressors: int) -> Matrix:
    """Columns that take from each later variable what the first `regressors` predict of it."""
    slopes = regress(moments[:regressors, :regressors], moments[:regressors, regressors:])
    return np.vstack([-slopes, np.eye(len(moments) - regressors)])


def white_innovations(values: Matrix, depth: Indices, lags: int) -> Matrix:
    """The weights on ``[x[t-lags], ..., x[t]]`` that give prediction errors of unit covariance."""
    moments = embedding_moments(values, depth, lags)
    weights = residual_weights(moments, lags * values.shape[1])
    return weights @ whitening(weights.T @ moments @ weights)


def block_edges(rows: int, blocks: int) -> Indices:
    """The bounds of up to `blocks` stretches of nearly equal length."""
    return np.linspace(0, rows, min(blocks, rows) + 1).astype(np.int64)


def affordable_lags(depth: Indices, most: int, rows_per_lag: int) -> int:
    """Each lag costs a row at the start of every segment, and most rows should stay."""
    pairs = int(np.count_nonzero(depth))
    reaching = np.cumsum(np.bincount(np.minimum(depth, most), minlength=1)[::-1])[::-1]
    return max(min(int(np.flatnonzero(reaching >= 0.6 * pairs)[-1]), pairs // rows_per_lag), 1)


def windows_in(column: int, ends: Indices, after: int = 0) -> list[LagWindow]:
    """One column's lag windows, over the lags from ``after + 1`` to ``after + ends[-1]``."""
    return [(column, after + near + 1, after + far) for near, far in pairwise([0, *ends.tolist()])]


def window_moments(values: Matrix, depth: Indices, windows: Sequence[LagWindow]) -> Matrix:
    """The moments of some lag windows, over the rows that have the past for all of them.

    Over every row that a reading reaches, they follow from the lagged products. The rows that lack
    a past are then taken off.
    """
    column, *ends = np.transpose(windows)
    (near, far), shape = np.unique(ends, axis=1, return_inverse=True)
    lags, shape = int(far.max()), shape.ravel()
    taps = 1.0 * ((near[:, None] <= np.arange(lags + 1)) & (np.arange(lags + 1) <= far[:, None]))
    is_whole = np.append(depth >= lags, np.zeros(lags, dtype=bool))

    def over(rows: Indices) -> Matrix:
        sums = np.zeros((len(windows),) * 2)
        for some in np.array_split(rows, 1 + len(rows) * (lags + 1) * values.shape[1] // _BATCH):
            times = some - np.arange(lags + 1)[:, None]
            pasts = (
                values.take(times, 0, mode="clip")
                * ((times >= 0) & (times < len(values)))[..., None]
            )
            design = np.tensordot(taps, pasts, 1)[shape, :, column]
            sums += design @ design.T
        return sums

    if 2 * (whole := int(np.count_nonzero(is_whole))) < len(is_whole):
        return over(np.flatnonzero(is_whole)) / max(whole, 1)
    products, moments = lagged_products(values.T, lags), -over(np.flatnonzero(~is_whole))
    two_sided = np.vstack([products[:0:-1].mT, products])
    for i, own in enumerate(taps):
        overlaps = taps @ sliding_window_view(np.pad(own, lags), 2 * lags + 1)[:, ::-1]
        with_each = np.tensordot(overlaps, two_sided[:, column[shape == i]], 1)
        moments[shape == i] += with_each[shape, :, column].T
    return moments / whole
