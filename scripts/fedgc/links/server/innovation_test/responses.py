"""The shapes in which one series may act on another, and their moments.

A *response* starts at some lag and then fades geometrically, as behind a dead time and a
first-order lag. A *term* is one series seen through one response.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fedgc.core.arrays import Indices, Matrix, Vector
from fedgc.core.compiled import compiled
from fedgc.core.regression import lagged_products

# A series and a response.
Term = tuple[int, int]

# Time constants of about 0, 2, 6 and 25 rows. One between them is much like its neighbours, and
# each further shape takes a share of the level.
_POLES = (0.0, 0.6, 0.85, 0.96)
# A fading response is tried at every lag up to here, and then at lags about a tenth apart.
_DENSE_ONSETS, _ONSET_RATIO = 12, 1.12
# For each cache. The search asks for the same terms often, but all of them may not fit in memory.
_KEPT_BYTES = 100_000_000
# So many rows of terms stay in the processor's cache.
STRETCH = 8192


@dataclass(frozen=True)
class Responses:
    """
    Attributes
    ----------
    taps : (responses, lags), of unit norm, on lags from 1
    onsets, poles : (responses,) the first lag of each, and the factor by which it fades
    shares : (responses,) of a test's level; early onsets get more
    """

    taps: Matrix
    onsets: Indices
    poles: Vector
    shares: Vector

    def from_onset(self, onset: int) -> list[int]:
        """For each pole, the last response that has begun by this lag."""
        has_begun = (self.poles == np.unique(self.poles)[:, None]) & (self.onsets <= onset)
        return [int(np.flatnonzero(each)[-1]) for each in has_begun]


@lru_cache(8)
def responses_up_to(lags: int) -> Responses:
    every = np.arange(1, lags + 1)
    later = (_DENSE_ONSETS * _ONSET_RATIO ** np.arange(60)).round()
    sparse = every[((every <= _DENSE_ONSETS) | np.isin(every, later)) & (every < lags)]
    onsets = np.concatenate([sparse if pole else every for pole in _POLES])
    poles = np.repeat(_POLES, [len(sparse if pole else every) for pole in _POLES])
    age = every - onsets[:, None]
    taps = np.where(age >= 0, poles[:, None] ** np.abs(age), 0)
    taps /= np.linalg.norm(taps, axis=1, keepdims=True)
    shares = 1 / (onsets + 2.0)
    return Responses(taps.astype(np.float32), onsets, poles, shares / shares.sum())


class Terms:
    """The moments of all terms, from the series' mean lagged `products`, (lags + 1, now, past)."""

    def __init__(self, products: Matrix, rows: int) -> None:
        self.products, self.rows, lags = products, rows, len(products) - 1
        self.lags, self.responses = lags, responses_up_to(lags)
        taps, apart = self.responses.taps, np.abs(np.subtract.outer(*[np.arange(lags)] * 2))
        own = np.einsum("kii->ik", self.products)
        self.variances = np.array([np.sum(taps @ each[apart] * taps, axis=1) for each in own])
        self._two_sided = _remembered(partial(_two_sided, self.products), 8 * lags * len(own))
        self._overlap = _remembered(partial(_overlap, taps), 2 * taps.nbytes)

    def column(self, term: Term) -> Matrix:
        """The covariance of one term with every term, as (series, responses)."""
        return self._two_sided(term[0]) @ self._overlap(term[1])

    def with_present(self, series: int, sources: int | slice = slice(None)) -> Matrix:
        """The covariance of one series with the terms of some, as (sources, responses)."""
        return self.products[1:, series, sources].T @ self.responses.taps.T

    def moments(self, terms: Sequence[Term], present: Indices) -> Matrix:
        """The covariance matrix of some terms, and after them of some series' present values."""
        series, responses = np.array(terms).T
        (some, place), (shapes, shape) = (
            np.unique(x, return_inverse=True) for x in (series, responses)
        )
        two_sided = np.array([self._two_sided(i)[some] for i in some.tolist()])
        among = np.empty((len(terms), len(terms)))
        for i, response in enumerate(shapes.tolist()):
            with_each = two_sided[place[shape == i]] @ self._overlap(response)[:, shapes]
            among[shape == i] = with_each[:, place, shape]
        products = self.products[:, present]
        cross = np.einsum("kpt,tk->pt", products[1:, :, series], self.responses.taps[responses])
        return np.block([[among, cross.T], [cross, products[0][:, present]]])


class SeriesTerms(Terms):
    """The terms of `series` whose rows are at hand."""

    def __init__(self, series: Matrix, rows: int, lags: int) -> None:
        products = lagged_products(series, lags)
        products /= rows
        super().__init__(products, rows)
        self.series = series

    def values(self, terms: Sequence[Term], start: int, stop: int) -> Matrix:
        """(terms, time) over one stretch."""
        series, responses = np.array(terms, dtype=np.int64).reshape(-1, 2).T
        shapes = self.responses.onsets[responses], self.responses.poles[responses]
        return _faded(self.series, series, *shapes, self.lags, start, stop)

    def weighted(self, terms: Sequence[Term], weights: Matrix) -> Matrix:
        """``weights @ values``, over all time."""
        length, weights = self.series.shape[1], weights.astype(np.float32)
        stretches = pairwise([*range(0, length, STRETCH), length])
        return np.hstack([weights @ self.values(terms, *stretch) for stretch in stretches])


def _remembered(function: Callable[[int], Matrix], bytes_each: int) -> Callable[[int], Matrix]:
    return lru_cache(_KEPT_BYTES // bytes_each + 1)(function)


def _two_sided(products: Matrix, series: int) -> Matrix:
    """Its covariance with every series at the lags from ``1 - lags`` to ``lags - 1``."""
    return np.vstack([products[-2:0:-1, :, series], products[:-1, series]]).T


def _overlap(taps: Matrix, response: int) -> Matrix:
    """Its cross-correlation with every response."""
    lags = taps.shape[1]
    return sliding_window_view(np.pad(taps[response], lags - 1), lags)[::-1] @ taps.T


@compiled
def _faded(
    series: Matrix,
    chosen: Indices,
    onsets: Indices,
    poles: Vector,
    lags: int,
    start: int,
    stop: int,
) -> Matrix:
    """Each response as a recursion, which takes in one value and lets go of one at every step."""
    values = np.empty((len(chosen), stop - start), dtype=np.float32)
    past = np.zeros(stop - start + 2 * lags + 1, dtype=np.float32)
    first = start - 2 * lags - 1
    for i in range(len(chosen)):
        # Assigning to a slice would take numba seconds to compile.
        known, place = series[chosen[i], max(first, 0) : stop], past[max(-first, 0) :]
        for t in range(len(known)):
            place[t] = known[t]
        pole, taps = poles[i], lags - onsets[i] + 1
        entering, leaving, into = past[2 * lags + 1 - onsets[i] :], past[lags:], values[i]
        if pole == 0:
            for t in range(len(into)):
                into[t] = entering[t]
            continue
        last, norm = pole**taps, np.sqrt((1 - pole**2) / (1 - pole ** (2 * taps)))
        total = 0.0
        for t in range(taps):
            total = pole * total + leaving[t]
        for t in range(len(into)):
            total = pole * total + (entering[t] - last * leaving[t])
            into[t] = norm * total
    return values
