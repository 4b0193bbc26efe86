"""How well a message's series give the readings back, as the site that has both can measure.

Each tag is regressed on a bank of linear filters of its closest series, and of all series. These
are fitted with the readings at hand, which favours the receiver, and scored by cross-validation.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import fft
from scipy.linalg import solve_toeplitz
from scipy.linalg.lapack import dtbtrs

from fedgc.core.arrays import Matrix, Vector

# With fewer, any smooth series correlates with any other.
_FEWEST_ROWS = 50
# Filters run over all rows. This many of them give a correlation to about 0.01.
_SCORED_ROWS = 8000
# The series that one tag is regressed on, which bounds the cost for a wide process.
_MOST_SERIES = 8
# Between time constants. A mix of two neighbours comes close to any lag between them.
_RATIO = 3
# Looking ahead helps only where the tag drives a series, which shows within a few dozen rows.
_AHEAD = (2, 20)
# First-order lags cannot ring, so an autoregression of this order stands in for resonances.
_RESONANCE_LAGS = 48
# Whole blocks are held out, or a row's neighbours would give it away. Each fold has several.
_FOLDS, _BLOCKS = 5, 20
# Only keeps nearly equal filters solvable.
_RIDGE = 1e-6
# The regression on all series has many features, so it tries shrinking them too.
_RIDGES = (_RIDGE, 3e-3, 0.3)
# Its cost is cubic in these, and a fraction of a second at this many.
_MOST_FEATURES = 700


def reconstruction(series: NDArray[Any], readings: Mapping[str, Vector]) -> dict[str, float]:
    """Each tag's correlation with the best linear filter found of the (order, rows) `series`.

    Tags that never move or have too few readings are left out. A reading may be NaN.
    """
    rows = series.shape[1]
    if rows < _FEWEST_ROWS or not len(series):
        return {}
    # Uneven, since a fixed stride could keep step with a cycle.
    scored = np.sort(np.random.default_rng(0).permutation(rows)[:_SCORED_ROWS])
    sample = _unit(series[:, scored])
    changes = _unit(series[:, scored].astype(float) - series[:, scored - 1])

    @lru_cache(8 * _MOST_SERIES)
    def bank(number: int) -> Matrix:
        return _unit(np.array([each[scored] for each in _lagged(series[number].astype(float))]))

    found, targets = dict[str, float](), dict[str, Vector]()
    for name, column in readings.items():
        is_known = np.isfinite(column[scored])
        known = column[scored][is_known]
        if len(known) < _FEWEST_ROWS or known.min() == known.max():
            continue
        # Later rows are as they were logged, and may be too large to square.
        size = np.abs(known).max()
        tag = np.nan_to_num(column.clip(-size, size) / size - np.mean(known / size))
        level, change = _unit(np.array([tag[scored], tag[scored] - tag[scored - 1]]))
        likeness = np.abs([sample @ level, sample @ change, changes @ change]).max(axis=0)
        closest = np.argsort(-likeness)[:_MOST_SERIES].tolist()
        ringing = _unit(_coloured_like(tag, series[closest[0]].astype(float))[None, scored])
        features = np.vstack([ringing, *map(bank, closest)]).compress(is_known, axis=1)
        sizes = {1 + count * len(bank(closest[0])) for count in (1, min(3, len(closest)))}
        found[name] = _best_correlation(features, level[is_known], sizes | {len(features)})
        targets[name] = level * is_known
    if not found:
        return {}
    # Spare features go to pure delays, which lags blur.
    each = len(bank(0))
    count = min(len(series), _MOST_FEATURES // each)
    delays = range(1, min(_MOST_FEATURES // count - each, _RESONANCE_LAGS) + 1)
    delayed = (_unit(series[:count, scored - delay]) for delay in delays)
    features, tags = np.vstack([*map(bank, range(count)), *delayed]), np.array([*targets.values()])
    fits = _held_out(features, tags, [(len(features), ridge) for ridge in _RIDGES])
    best = np.max([[*found.values()], *(np.vecdot(_unit(x * (tags != 0)), tags) for x in fits)], 0)
    return dict(zip(found, np.minimum(np.ceil(100 * best) / 100, 1).tolist(), strict=True))


def _unit(series: NDArray[Any]) -> Matrix:
    centred = series - series.mean(axis=1, keepdims=True, dtype=float)
    return centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-300)


def _lagged(series: Vector) -> Iterator[Vector]:
    """The series, and its first-order lags up to a running sum, then some backwards in time."""
    band = np.ones((2, len(series)), order="F")

    def lag(values: Vector, time_constant: float) -> Vector:
        # Solving a bidiagonal system is the recursion, without the import of scipy.signal.
        band[1] = -np.exp(-1 / time_constant)
        return dtbtrs(band, values, uplo="L", diag="U")[0]

    yield series
    for power in range(int(np.log(len(series)) / np.log(_RATIO)) + 2):
        yield lag(series, _RATIO**power)
    for time_constant in _AHEAD:
        yield lag(series[::-1], time_constant)[::-1]


def _coloured_like(tag: Vector, series: Vector) -> Vector:
    """The series through the tag's Yule-Walker autoregression, which is always stable."""
    lags = min(_RESONANCE_LAGS, len(tag) // 10)
    moments = np.array([tag[lag:] @ tag[: len(tag) - lag] for lag in range(lags + 1)])
    moments[0] *= 1 + _RIDGE
    slopes = solve_toeplitz(moments[:-1], moments[1:])
    size = fft.next_fast_len(2 * len(tag), real=True)
    spectrum = fft.rfft(series, size) / fft.rfft(np.append(1, -slopes), size)
    return fft.irfft(spectrum, size)[: len(tag)]


def _best_correlation(features: Matrix, tag: Vector, sizes: set[int]) -> float:
    """Of any one feature, and of the held-out predictions from the first so many."""
    target = _unit(tag[None])
    predicted = _held_out(features, target, [(size, _RIDGE) for size in sizes])[:, 0]
    alone = np.abs(_unit(features) @ target[0])
    return float(max(alone.max(), (_unit(predicted) @ target[0]).max()))


def _held_out(features: Matrix, tags: Matrix, fits: Sequence[tuple[int, float]]) -> Matrix:
    """(fits, tags, rows) predictions. A fit is a count of leading features, and a ridge."""
    rows = tags.shape[1]
    folds = np.arange(rows) * _BLOCKS // rows % _FOLDS == np.arange(_FOLDS)[:, None]
    parts = [(features.compress(fold, axis=1), tags.compress(fold, axis=1)) for fold in folds]
    grams, crosses = np.array([x @ x.T for x, _ in parts]), np.array([x @ y.T for x, y in parts])
    grams, crosses = grams.sum(axis=0) - grams, crosses.sum(axis=0) - crosses
    predicted = np.empty((len(fits), *tags.shape))
    for prediction, (size, ridge) in zip(predicted, fits, strict=True):
        for fold, (own, _), gram, cross in zip(folds, parts, grams, crosses, strict=True):
            slopes = np.linalg.solve(gram[:size, :size] + ridge * np.eye(size), cross[:size])
            prediction[:, fold] = slopes.T @ own[:size]
    return predicted
