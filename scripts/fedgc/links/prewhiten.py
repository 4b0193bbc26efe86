"""Lone readings far from their neighbours. One of them can outweigh a whole record's moments.

Predicting each sensor from its own site's past. What is left over is its *innovation*.

A sensor's past enters as *lag windows*: sums over ranges of lags that widen with age.

Whether the inputs act on a process at all, and whether they explain nearly all of it.

A message of innovations and swings, for a process whose sensors each have a life of their own.

A *swing* is how far a sensor is from its usual level, to either side. It shows the couplings that
no linear term does, such as a pressure drop that goes with the square of a flow.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dpstrf
from scipy.ndimage import median_filter
from scipy.special import chdtrc, chdtri

from fedgc.core.arrays import Indices, Mask, Matrix, Vector
from fedgc.core.regression import (
    NEGLIGIBLE,
    REPEATED,
    affordable_lags,
    block_edges,
    residual_weights,
    rows_since_break,
    window_moments,
    windows_in,
)
from fedgc.core.time_axis import SegmentClock
from fedgc.links.message import InnovationMessage, Unsent
from fedgc.settings import MOST_SERIES

# A running median of 5 passes over up to two wrong readings in a row, and follows any step.
_WINDOW = 5
# More than this are a part of how the tag behaves, and may carry a link.
_MOST_GLITCHES = 20
# How far a glitch lies beyond the column's usual distances from that median, and beyond its steps.
_BEYOND_USUAL = 3
# And beyond the furthest reading that is none. A heavy tail leaves no such gap.
_BEYOND_NEXT = 2.5
# In root mean squares of the changes from row to row. Smaller ones do no harm.
_HARMLESS = 6


def without_glitches(values: Matrix) -> tuple[Matrix, dict[int, list[int]]]:
    """With the running median in each glitch's place, and the rows of those by column."""
    found, cleaned = dict[int, list[int]](), values
    for column in range(values.shape[1] if len(values) > _MOST_GLITCHES else 0):
        if replacements := _replacements(values[:, column]):
            cleaned = cleaned if found else values.copy(order="F")
            cleaned[list(replacements), column] = list(replacements.values())
            found[column] = sorted(replacements)
    return cleaned, found


def _replacements(readings: Vector) -> dict[int, float]:
    changes = np.diff(readings)
    if max(changes.max(), -changes.min()) <= _HARMLESS * np.sqrt(changes @ changes / len(changes)):
        return {}
    median = median_filter(readings, _WINDOW, mode="mirror")
    distance = np.abs(readings - median)
    furthest = np.argpartition(-distance, _MOST_GLITCHES)[: _MOST_GLITCHES + 1]
    furthest = furthest[np.argsort(-distance[furthest])]
    sizes, usual = distance[furthest], np.abs(np.diff(median)).max()
    # A column that moves only in pulses has no usual distance: the pulses are all its signal.
    if not 0 < _BEYOND_USUAL * usual < sizes[0]:
        return {}
    usual = max(usual, np.quantile(distance, 0.99, method="lower"))
    stands_apart = sizes[:-1] > np.maximum(_BEYOND_USUAL * usual, _BEYOND_NEXT * sizes[1:])
    count = np.flatnonzero(stands_apart).max(initial=-1) + 1
    return {int(row): float(median[row]) for row in furthest[:count]}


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


# Long stretches are held out, since a slow input would fit any slow sensor on the rows it saw.
_FOLDS = 5
# The share only decides a warning, so a sample of the rows will do.
_MOST_ROWS = 4000
# A slow input's means over neighbouring lags are nearly the same.
_RIDGE = 1e-4
# As far back as the site's own filter looks for the inputs' effect.
_LONGEST_LAG, _ROWS_PER_INPUT_LAG = 48, 24
# Strict, since one site that takes its inputs to act puts the whole plant on innovations.
_IDLE_LEVEL = 0.001


def are_idle(inputs: Matrix, states: Matrix, depth: Indices) -> bool:
    """Whether the inputs add nothing to the states' own past, by a likelihood-ratio test."""
    lags, order = affordable_lags(depth, _LONGEST_LAG, _ROWS_PER_INPUT_LAG), states.shape[1]
    values = np.column_stack([states, one_ahead(inputs), np.ones(len(depth))])
    past = [
        window
        for i in range(values.shape[1] - 1)
        for window in windows_in(i, window_ends_up_to(lags))
    ]
    own = [(values.shape[1] - 1, 0, 0), *(window for window in past if window[0] < order)]
    windows = [own[0], *past, *((i, 0, 0) for i in range(order))]
    if (free := np.count_nonzero(depth >= lags) - len(windows)) < len(windows):
        return False
    moments, spreads = window_moments(values, depth, windows), []
    for regressors in (len(own), 1 + len(past)):
        errors = residual_weights(moments, regressors)[:, -order:]
        spreads.append(
            np.linalg.slogdet(errors.T @ moments @ errors + NEGLIGIBLE * np.eye(order))[1]
        )
    return bool(
        chdtrc((1 + len(past) - len(own)) * order, free * -np.diff(spreads)[0]) > _IDLE_LEVEL
    )


def input_share(sensors: Matrix, inputs: Matrix) -> float:
    """The mean share of the standardised sensors' variance, on stretches that were held out.

    The inputs enter as means over lags that double up to a quarter of the record, since a store
    such as a pond remembers long.
    """
    if not (inputs.size and sensors.size and len(sensors) >= _FOLDS):
        return 0.0
    rows = np.arange(0, len(sensors), 1 + len(sensors) // _MOST_ROWS)
    ends = np.append(0, 2 ** np.arange(int(np.log2(len(sensors) / 4)) + 1))
    sums = np.cumsum(np.pad(inputs, [(1, 0), (0, 0)]), axis=0)
    windows = -np.diff(sums[np.maximum(rows[:, None] + 1 - ends, 0)], axis=1)
    means = (windows / np.diff(ends)[:, None]).reshape(len(rows), -1)
    design, readings = np.column_stack([means, np.ones(len(rows))]), sensors[rows]
    gram = design.T @ design + _RIDGE * len(rows) * np.eye(design.shape[1])
    cross, left = design.T @ readings, np.zeros(sensors.shape[1])
    folds = block_edges(len(rows), _FOLDS)[1:-1]
    for x, y in zip(np.split(design, folds), np.split(readings, folds), strict=True):
        left += np.sum((y - x @ np.linalg.solve(gram - x.T @ x, cross - x.T @ y)) ** 2, axis=0)
    return float(np.mean(np.maximum(1 - left / len(rows), 0)))


# A reading that its past predicts this closely is a fixed cycle or ramp.
_SMALLEST_INNOVATION = 1e-4
# Three deviations, squared. Unclipped, a few large readings would be all of a swing.
_LARGEST_SWING = 9.0


def innovation_message(
    process: str, names: list[str], sensors: Matrix, inputs: Matrix, clock: SegmentClock, most: int
) -> InnovationMessage:
    """Up to `most` series from standardised `sensors` and `inputs`. Swings get the spare places."""
    depth = rows_since_break(clock.segment)
    errors, deviation = np.empty(sensors.T.shape, dtype=np.float32), np.empty(len(names))
    for part in _related_parts(sensors):
        model = fit_own_past(sensors[:, part], inputs, depth)
        errors[part] = innovations(model, sensors[:, part], inputs, depth)
        deviation[part] = model.deviation
    is_warm, correlation = depth >= model.lags, model.correlation
    if len(correlation) < len(names):
        correlation = (wide := errors.astype(float)) @ wide.T / max(np.count_nonzero(is_warm), 1)
    size = deviation * (deviation > _SMALLEST_INNOVATION) * is_warm.any()
    distinct = _most_distinct(correlation * np.outer(size, size)).tolist()
    sent = distinct[:most]
    series = [errors[sensor].astype(np.float16) for sensor in sent]
    swinging = []
    for sensor in sent:
        if len(series) < most and (swing := _swing(sensors[:, sensor], is_warm)) is not None:
            series.append(swing.astype(np.float16))
            swinging.append(sensor)
    stacked = np.array(series, dtype=np.float16).reshape(len(series), len(depth))
    return InnovationMessage(
        process=process,
        sensors=names,
        series=stacked,
        clock=clock,
        sensor_of=np.array(sent + swinging, dtype=np.int64),
        swings=len(swinging),
        warm_up=model.lags,
        input_share=input_share(sensors, inputs),
        unsent=Unsent(beyond_cap=len(distinct) - len(sent)),
    )


def _related_parts(sensors: Matrix) -> Sequence[Indices | slice]:
    """Sensors predict each other only within a part, so those that move together share one."""
    if sensors.shape[1] <= MOST_SERIES:
        return [slice(None)]
    from scipy.cluster.hierarchy import leaves_list, linkage

    distances = np.maximum(1 - np.abs(sensors.T @ sensors / len(sensors)), 0)
    order = leaves_list(linkage(distances[np.triu_indices(len(distances), 1)], "average"))
    return np.array_split(order, -(-len(order) // MOST_SERIES))


def _most_distinct(covariance: Matrix) -> Indices:
    """Each next one has the most variance that those before leave (a pivoted Cholesky factor)."""
    variances = np.diag(covariance)
    _, pivots, rank, _ = dpstrf(covariance + REPEATED * np.diag(variances), tol=0.0)
    return np.array([i for i in pivots[:rank] - 1 if variances[i] > 0], dtype=np.int64)


def _swing(reading: Vector, is_warm: Mask) -> Vector | None:
    """The clipped square, less what its last value predicts. A two-level signal has none."""
    level = reading.astype(np.float32)
    square = level * level
    if np.mean(square * square) - 1 - np.mean(square * level) ** 2 < 1e-3:
        return None
    np.minimum(square, _LARGEST_SWING, out=square)
    square -= square.mean()
    now, before = square * is_warm, np.roll(square, 1) * is_warm
    now -= before * (now @ before / max(before @ before, 1e-12))
    deviation = np.sqrt(now @ now / np.count_nonzero(is_warm))
    return now / deviation if deviation > _SMALLEST_INNOVATION else None
