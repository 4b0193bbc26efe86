"""Sums of products of series at every lag up to a limit, by overlap-save FFTs of short blocks.

Second moments of time series in segments, and regression on them.

A series' past as *lag windows*: sums over ranges of lags that widen with age.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache, reduce
from itertools import pairwise
from operator import iadd
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import fft
from scipy.special import chdtrc

from fedgc.core.arrays import Indices, Matrix, Vector
from fedgc.core.messages import side_by_side

# Values transformed at once, which bounds the memory beside the result.
_BATCH = 1_000_000
# Blocks overlap by the lags, so short ones repeat work. Long ones have more frequencies to hold.
_BLOCK_PER_LAG = 5
# The cross-spectra of this many series by as many stay in the processor's cache.
_TILE = 128


def lagged_products(
    series: Matrix, lags: int, start: int = 0, past: Matrix | None = None
) -> Matrix:
    """``Σ series[i, t] past[j, t - k]`` over t from `start`, as (lags + 1, i, j).

    `past` is `series` unless given. Time runs along the second axis here. Before its first value,
    a series is zero.
    """
    (count, length), others = series.shape, len(series if past is None else past)
    size = fft.next_fast_len(_BLOCK_PER_LAG * max(lags, 16), real=True)
    span = (size - lags) * max(_BATCH // (count * size), 128)
    back = _inverse(size, lags, series.dtype)

    def from_row(first: int) -> Matrix:
        blocks = _blocks(series, first, span, size, lags)
        before = _by_frequency(blocks if past is None else _blocks(past, first, span, size, lags))
        blocks = blocks.copy()
        blocks[..., :lags] = 0
        present, before = _by_frequency(blocks), before.view(series.dtype).mT[:, None]
        products = np.empty((lags + 1, count, others), series.dtype)
        for part in _tiles(count):
            # The cross-spectrum's real and imaginary parts, as products of real matrices.
            now = present[:, None, part]
            now = np.concatenate([now, -1j * now], axis=1).view(series.dtype)
            for other in _tiles(others):
                products[:, part, other] = np.tensordot(back, now @ before[..., other])
        return products

    if start >= length:
        return np.zeros((lags + 1, count, others), series.dtype)
    return reduce(iadd, side_by_side(from_row, range(start, length, span)))


def _tiles(count: int) -> list[slice]:
    return [slice(first, first + _TILE) for first in range(0, count, _TILE)]


@lru_cache(16)
def _inverse(size: int, lags: int, dtype: np.dtype[Any]) -> Matrix:
    """(lags + 1, frequencies, real and imaginary): the inverse transform, at just those lags."""
    waves = fft.irfft(np.eye(size // 2 + 1)[:, None] * [[1], [1j]], size)[..., : lags + 1]
    return np.ascontiguousarray(waves.transpose(2, 0, 1), dtype)


def _blocks(series: Matrix, first: int, span: int, size: int, lags: int) -> Matrix:
    """(series, blocks, size) over `span` values, each block with the `lags` before it."""
    piece = series[:, max(first - lags, 0) : first + span]
    margins = max(lags - first, 0), -min(span, series.shape[1] - first) % (size - lags)
    return sliding_window_view(np.pad(piece, [(0, 0), margins]), size, axis=1)[:, :: size - lags]


def _by_frequency(blocks: Matrix) -> NDArray[Any]:
    """(frequencies, series, blocks) from (series, blocks, time)."""
    return np.ascontiguousarray(fft.rfft(blocks.transpose(2, 0, 1), axis=0))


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
_MOMENT_BATCH = 2_000_000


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
        for some in np.array_split(
            rows, 1 + len(rows) * (lags + 1) * values.shape[1] // _MOMENT_BATCH
        ):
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


# Small enough for the processor's cache.
_CHUNK = 1024


def window_widths(ends: Indices) -> Indices:
    return np.diff([0, *ends])


def past_windows(series: Matrix, ends: Indices, rows: slice, out: Matrix | None = None) -> Matrix:
    """(windows × series, rows) from (series, all rows). Before the first row there are zeros."""
    lags, size = int(ends[-1]), rows.stop - rows.start
    past = series[:, max(rows.start - lags, 0) : rows.stop - 1]
    sums = np.zeros((len(series), lags + size))
    np.cumsum(past, axis=1, dtype=float, out=sums[:, lags + size - past.shape[1] :])
    windows = np.empty((len(ends) * len(series), size)) if out is None else out
    for window, near, far in zip(
        windows.reshape(len(ends), -1, size), [0, *ends], ends, strict=False
    ):
        np.subtract(sums[:, lags - near :][:, :size], sums[:, lags - far :][:, :size], out=window)
    return windows


def chunks(start: int, stop: int) -> Iterator[slice]:
    return (slice(first, min(first + _CHUNK, stop)) for first in range(start, stop, _CHUNK))
