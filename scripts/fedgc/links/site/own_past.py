"""Predicting each sensor from its own site's past. What is left over is its *innovation*.

A sensor's past enters as *lag windows*: sums over ranges of lags that widen with age.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri

from fedgc.core.arrays import Indices, Matrix, Vector
from fedgc.core.regression import NEGLIGIBLE, affordable_lags, window_moments, windows_in

# Distant lags act smoothly, so nine slopes can stand for 48.
_WINDOW_ENDS = (1, 2, 3, 4, 6, 9, 14, 24, 48)
# Every segment loses its first lags, and a fit with few rows to a slope would follow noise.
_ROWS_PER_LAG = 24
_ROWS_PER_REGRESSOR = 8
# Mild, since a needless predictor costs little, and a missing one stays in the innovation.
_ENTRY_LEVEL = 0.01
# In a long record nearly every sensor would pass, at a cost that grows with their square.
_MOST_PREDICTORS = 12
# Just above rounding, since a smooth reading's innovation is a tiny share of its variance.
_FLOOR = 1e-12
# Rows at once, which bounds the memory.
_CHUNK = 1024


@dataclass(frozen=True)
class OwnPast:
    """
    Attributes
    ----------
    window_ends : (windows,) the last lag of each window of a sensor
    slopes : (sensors, windows, sensors): for each sensor, on each window of each sensor
    input_ends : (input windows,) as `window_ends`, but counted from 1 for an input's present value
    input_slopes : (sensors, input windows, inputs)
    level, trend : (sensors,) the prediction's offset at the first row, and its rise by the last
    deviation : (sensors,) of the innovations, in standardised readings
    correlation : (sensors, sensors) of the innovations
    """

    window_ends: Indices
    slopes: Matrix
    input_ends: Indices
    input_slopes: Matrix
    level: Vector
    trend: Vector
    deviation: Vector
    correlation: Matrix

    @property
    def lags(self) -> int:
        return int(self.window_ends[-1])


def window_ends_up_to(lags: int) -> Indices:
    return np.array([*(end for end in _WINDOW_ENDS if end < lags), lags])


def fit_own_past(sensors: Matrix, inputs: Matrix, depth: Indices) -> OwnPast:
    """Fit each standardised sensor on its own lag windows, the inputs', and those that help."""
    lags = affordable_lags(depth, _WINDOW_ENDS[-1], _ROWS_PER_LAG)
    rows, count, given = int(np.count_nonzero(depth >= lags)), sensors.shape[1], inputs.shape[1]
    ends = window_ends_up_to(lags)
    # What a lag window misses of an input is common to all sites, so inputs enter lag by lag.
    single = min(rows // (2 * _ROWS_PER_REGRESSOR * max(given, 1)), lags)
    input_ends = np.union1d(np.arange(1, single + 1), ends)
    ramp = np.arange(len(depth)) / len(depth)
    columns = np.vstack([sensors.T, one_ahead(inputs).T, np.ones(len(depth)), ramp]).T
    features = [
        *(window for sensor in range(count) for window in windows_in(sensor, ends)),
        *(window for each in range(given) for window in windows_in(count + each, input_ends)),
        *((column, 0, 0) for column in [count + given, count + given + 1, *range(count)]),
    ]
    gram = window_moments(columns, depth, features)
    groups = np.arange(count * len(ends)).reshape(count, -1)
    always = np.arange(groups.size, len(gram) - count)
    slopes = np.array([_forward_fit(gram, sensor, groups, always, rows) for sensor in range(count)])
    errors = np.hstack([-slopes, np.eye(count)])
    covariance = errors @ gram @ errors.T
    deviation = np.sqrt(np.maximum(np.diag(covariance), NEGLIGIBLE**2))
    return OwnPast(
        ends,
        slopes[:, groups].swapaxes(1, 2),
        input_ends,
        slopes[:, always[:-2]].reshape(count, given, len(input_ends)).swapaxes(1, 2),
        slopes[:, -2],
        slopes[:, -1],
        deviation,
        covariance / np.outer(deviation, deviation),
    )


def innovations(model: OwnPast, sensors: Matrix, inputs: Matrix, depth: Indices) -> Matrix:
    """(sensors, rows) of unit variance, with 0 on the rows that lack the whole past."""
    errors, ahead = (
        np.zeros((len(model.slopes), len(sensors)), dtype=np.float32),
        one_ahead(inputs),
    )
    for start in range(model.lags, len(sensors), _CHUNK):
        rows = slice(start, min(start + _CHUNK, len(sensors)))
        expected = _from_windows(model.slopes, model.window_ends, sensors, rows)
        if inputs.size:
            expected += _from_windows(model.input_slopes, model.input_ends, ahead, rows)
        expected += np.outer(model.trend, np.arange(rows.start, rows.stop) / len(sensors))
        expected += model.level[:, None]
        errors[:, rows] = (sensors[rows].T - expected) / model.deviation[:, None]
    errors[:, depth < model.lags] = 0
    return errors


def one_ahead(inputs: Matrix) -> Matrix:
    """An input may act within the sample, so its first lag window holds its present value."""
    return np.vstack([inputs[1:], inputs[-1:]])


def _from_windows(slopes: Matrix, ends: Indices, columns: Matrix, rows: slice) -> Matrix:
    """A lag window is the difference of two running sums, so the slopes act on those directly."""
    lags, size = int(ends[-1]), rows.stop - rows.start
    sums = np.zeros((columns.shape[1], lags + size))
    np.cumsum(columns[rows.start - lags : rows.stop - 1].T, axis=1, out=sums[:, 1:])
    expected = np.zeros((len(slopes), size))
    on_sums = np.diff(slopes, axis=1, prepend=0, append=0).swapaxes(0, 1).copy()
    for weights, end in zip(on_sums, [0, *ends], strict=True):
        expected += weights @ sums[:, lags - end :][:, :size]
    return expected


def _forward_fit(gram: Matrix, sensor: int, groups: Indices, always: Indices, rows: int) -> Vector:
    """A sensor's slopes, by forward selection of whole groups by their Wald tests."""
    size, regressors = groups.shape[1], len(gram) - len(groups)
    target = regressors + sensor
    # A floor relative to each regressor keeps repeated ones, as of a schedule, harmless.
    floor = _FLOOR * np.maximum(np.diag(gram), 1)
    within = gram[groups[:, :, None], groups[:, None]] + floor[groups, None] * np.eye(size)
    cross, factor = gram[target].copy(), np.empty((0, len(gram)))
    chosen: list[int] = []

    def enter(index: Indices) -> None:
        nonlocal factor
        fresh = gram[index] - factor[:, index].T @ factor
        fresh = np.linalg.solve(np.linalg.cholesky(fresh[:, index] + np.diag(floor[index])), fresh)
        parts = fresh[:, groups].swapaxes(0, 1)
        within[:] -= parts.mT @ parts
        cross[:] -= fresh[:, target] @ fresh
        factor = np.vstack([factor, fresh])
        chosen.extend(index)

    enter(np.r_[always, groups[sensor]])
    is_free = np.arange(len(groups)) != sensor
    room = (rows // _ROWS_PER_REGRESSOR - len(chosen)) // size
    for _ in range(min(_MOST_PREDICTORS, len(groups) - 1, room)):
        free = np.flatnonzero(is_free)
        scores = cross[groups[free]]
        gains = np.sum(scores * np.linalg.solve(within[free], scores[..., None])[..., 0], axis=1)
        left = max(cross[target] - gains.max(), NEGLIGIBLE)
        if gains.max() / left * (rows - len(chosen) - size) < chdtri(size, _ENTRY_LEVEL):
            break
        is_free[free[gains.argmax()]] = False
        enter(groups[free[gains.argmax()]])
    slopes = np.zeros(regressors)
    kept = gram[np.ix_(chosen, chosen)] + np.diag(floor[chosen])
    slopes[chosen] = np.linalg.solve(kept, gram[chosen, target])
    return slopes
