"""Tags that have settled at a level at which they never stayed in the normal rows.

From a site's readings to its series, in pieces of any length with the same result.

From a site's series to each tag's score on each channel, before any limit has adapted.
"""

from dataclasses import dataclass, replace
from math import nan
from typing import Self

import numpy as np
from scipy.ndimage import maximum_filter1d

from fedgc.core.arrays import Indices, Mask, Matrix, Vector
from fedgc.monitor.detectors import (
    CLIP,
    HELD_ROWS,
    LONG_WINDOW,
    LOOK_BACK,
    SETTLING_LAG,
    SHORT_WINDOW,
    Channel,
    Series,
    detector_statistics,
    overrun,
    repeats,
    settled_shift,
    trailing_mean,
    trailing_median,
    usual_repeats,
    with_pool,
)
from fedgc.monitor.limits import Limits
from fedgc.monitor.messages import Notice
from fedgc.monitor.model import NormalTag, SiteNormal
from fedgc.monitor.residuals import estimate_in_place, is_telling, residuals, rounding_steps

# In deviations beyond the normal levels. The gap keeps a wandering tag to one notice.
_OPENS, _CLOSES = 1.0, 0.25


def followed(
    model: SiteNormal,
    limits: Limits,
    readings: Matrix,
    level: Matrix,
    stamps: Indices,
    notices: list[Notice],
) -> list[Notice]:
    """The `notices`, brought up to date. `level` is where each tag has settled.

    `readings` and `level` have LOOK_BACK earlier rows in front, and `stamps` SETTLING_LAG.
    """
    standing = {notice.sensor: notice for notice in notices if notice.end is None}
    result = [notice for notice in notices if notice.end is not None]
    for tag, (sensor, described) in enumerate(model.tags.items()):
        low, high = limits.levels[:, tag]
        deviation, normal = described.deviation, float(limits.median[tag])
        settled, notice, row = level[tag, LOOK_BACK:], standing.get(sensor), 0
        beyond = np.maximum(low - settled, settled - high)
        opens, closes = beyond > _OPENS * deviation, beyond <= _CLOSES * deviation
        if not (notice or opens.any()):
            continue
        # The settled level lags, and would be a blend of the old and the new.
        lately = trailing_median(readings[tag], LONG_WINDOW - 1)[-len(settled) :]
        off = np.maximum(low - lately, lately - high)
        is_off = opens & (off > _OPENS * deviation)
        while True:
            turns = (closes if notice else opens)[row:]
            stop = row + int(turns.argmax()) if turns.any() else len(settled)
            if notice:
                latest = float(np.append(notice.level, lately[row:stop][is_off[row:stop]])[-1])
                notice = replace(
                    notice, level=latest, deviations=(latest - normal) / (deviation or nan)
                )
            if stop == len(settled):
                break
            if notice:
                result.append(replace(notice, end=int(stamps[stop]), is_back=False))
            window = readings[tag, LOOK_BACK + stop - SETTLING_LAG : LOOK_BACK + stop]
            opened = Notice(
                process=model.process,
                sensor=sensor,
                start=int(stamps[stop + _turn(window, normal, lately[stop])]),
                normal=normal,
                level=float(settled[stop]),
            )
            notice, row = None if notice else opened, stop
        result += [replace(notice, is_back=bool(off[-1] <= _CLOSES * deviation))] if notice else []
    return result


def _turn(readings: Vector, old: float, new: float) -> int:
    """The row that best parts the readings near the `old` level from those near the `new`."""
    is_new = np.abs(readings - new) < np.abs(readings - old)
    return int(np.cumsum(np.append(0, np.where(is_new, 1, -1))).argmin())


def with_acceptance(model: SiteNormal, notice: Notice) -> Notice:
    if notice.sensor not in model.tags:
        return notice
    tag = list(model.tags).index(notice.sensor)
    margin = _OPENS * model.tags[notice.sensor].deviation
    ranges = (each.levels[:, tag] for each in model.accepted)
    is_accepted = any(low - margin <= notice.level <= high + margin for low, high in ranges)
    return replace(notice, is_accepted=is_accepted)


# Of a tag's deviation. Its square must stay within single precision.
_FARTHEST = 1e6


@dataclass(frozen=True, kw_only=True)
class Past:
    """What the next rows need of the earlier ones. Columns are the tags, and then the inputs.

    Attributes
    ----------
    series : of the last LOOK_BACK rows
    scaled, imputation_error : (varying columns, rows) as the filters read them
    latest : (columns,) the last reading
    age : (columns,) the rows since it; -1 if there was none
    run : (columns,) how often it had repeated
    step : (columns,) the finest decimal step so far; -1 if none has shown
    """

    series: Series
    scaled: Matrix
    imputation_error: Matrix
    latest: Vector
    age: Indices
    run: Indices
    step: Vector

    @classmethod
    def unknown(cls, model: SiteNormal) -> Self:
        columns, width = len(model.tags) + len(model.inputs), len(_varying(model))
        usual = model.limits.median[:, None] if model.limits else model.each("mean")
        zeros = np.zeros((len(model.tags), LOOK_BACK), np.float32)
        return cls(
            series=Series(zeros, zeros, usual + zeros, zeros > 0),
            scaled=np.zeros((width, LONG_WINDOW), np.float32),
            imputation_error=np.zeros((width, LONG_WINDOW), np.float32),
            latest=np.zeros(columns),
            age=np.full(columns, -1),
            run=np.zeros(columns, np.int64),
            step=np.full(columns, -1.0),
        )


@dataclass(frozen=True)
class Piece:
    """Some rows. `series` has LOOK_BACK earlier ones in front; `run` and `overrun` have not."""

    series: Series
    run: Matrix
    overrun: Matrix


def follow(model: SiteNormal, readings: Matrix, past: Past) -> tuple[Piece, Past]:
    """`readings` is (columns, rows) with NaN in the holes, and a row of NaN for a missed one."""
    tags, described = len(model.tags), [*model.tags.values(), *model.inputs.values()]
    known = ~np.isnan(readings)
    steps, run, usual = np.zeros(readings.shape), *np.zeros((2, *readings.shape), np.int64)
    step_after, readings = past.step.copy(), readings.copy()
    for i, (tag, values) in enumerate(zip(described, readings, strict=True)):
        earlier = None if past.step[i] < 0 else float(past.step[i])
        steps[i] = rounding_steps(values, tag.deviation, tag.step, earlier)
        has_shown = np.logical_or.accumulate(is_telling(values, tag.deviation))
        has_shown |= earlier is not None
        step_after[i] = steps[i, -1] if has_shown[-1] else -1
        if not tag.deviation:
            values[_is_unmoved(values, tag, steps[i])] = tag.mean
        # A run goes on over a hole, as the reading has not moved for all that is known.
        first = past.latest[i] if past.age[i] >= 0 else np.nan
        counts = repeats(np.append(first, values[known[i]]), int(past.run[i]))
        run[i], usual[i] = (
            counts[np.cumsum(known[i])],
            usual_repeats(tag.repeats, steps[i], ~has_shown),
        )
    # A stale reading must not make the tags that depend on it look wrong.
    is_missing = ~known
    is_missing[:tags] |= ((run > usual) & (usual < HELD_ROWS))[:tags]
    found, scaled, imputation_error = _residuals(
        model, readings, np.where(is_missing, np.inf, steps), past
    )
    last = np.maximum.accumulate(np.where(known, np.arange(known.shape[1]), -1), axis=1)
    level = np.take_along_axis(readings, last, axis=1)
    level = np.where(
        last < 0, np.append(past.series.level[:, -1], past.latest[tags:])[:, None], level
    )
    added = found[0], found[1], level[:tags], known[:tags]
    series = Series(*(np.hstack(x) for x in zip(vars(past.series).values(), added, strict=True)))
    waited = np.where(past.age < 0, -1, past.age + known.shape[1])
    after = Past(
        series=Series(*(x[:, -LOOK_BACK:].copy() for x in vars(series).values())),
        scaled=scaled[:, -LONG_WINDOW:].copy(),
        imputation_error=imputation_error[:, -LONG_WINDOW:].copy(),
        latest=level[:, -1].copy(),
        age=np.where(last[:, -1] < 0, waited, known.shape[1] - 1 - last[:, -1]),
        run=run[:, -1].copy(),
        step=step_after,
    )
    return Piece(series, run[:tags], (overrun(run, usual) * known)[:tags]), after


def entered_from(model: SiteNormal, readings: Vector) -> Past:
    """As if the columns had long stood at these `readings`, and nothing had been unusual."""
    past = Past.unknown(model)
    scaled = _scaled(model, readings[:, None])
    return replace(past, scaled=past.scaled + scaled.astype(np.float32))


def _residuals(
    model: SiteNormal, readings: Matrix, steps: Matrix, past: Past
) -> tuple[Matrix, Matrix, Matrix]:
    """(2, tags, rows) innovations and offsets, and the columns so far with imputation errors."""
    found = np.zeros((2, len(model.tags), readings.shape[1]), dtype=np.float32)
    if not model.fit:
        return found, past.scaled, past.imputation_error
    varying = _varying(model)
    deviation = np.array([tag.deviation for tag in varying.values()])[:, None]
    imputation_error = (steps[list(varying)] / deviation).astype(np.float32)
    scaled = np.where(np.isinf(imputation_error), 0, _scaled(model, readings)).astype(np.float32)
    estimate_in_place(scaled, imputation_error, model.fit.filters.precision)
    scaled, imputation_error = (
        np.hstack([past.scaled, scaled]),
        np.hstack([past.imputation_error, imputation_error]),
    )
    rows = slice(LONG_WINDOW, scaled.shape[1])
    found[:, : model.varying] = (
        residuals(model.fit.filters, scaled, rows, imputation_error) / model.unit[..., None]
    )
    return found, scaled, imputation_error


def _varying(model: SiteNormal) -> dict[int, NormalTag]:
    """By their place among the columns."""
    described = [*model.tags.values(), *model.inputs.values()]
    return {place: tag for place, tag in enumerate(described) if tag.deviation}


def _scaled(model: SiteNormal, readings: Matrix) -> Matrix:
    varying = _varying(model)
    mean, deviation = np.reshape([(x.mean, x.deviation) for x in varying.values()], (-1, 2)).T
    scaled = (readings[list(varying)] - mean[:, None]) / deviation[:, None]
    return scaled.clip(-_FARTHEST, _FARTHEST)


def _is_unmoved(readings: Vector, tag: NormalTag, step: Vector) -> Mask:
    """A constant may come back with fewer decimals, or in single precision."""
    return np.abs(readings - tag.mean) <= np.where(step < 1, step / 2, 0) + 1e-6 * abs(tag.mean)


# In deviations beyond the furthest normal reading.
_OUT_OF_RANGE = 8.0
# A rule holds or not, so its score says how much that usually matters.
_FROZEN_SCORE, _CONSTANT_MOVED_SCORE = 3.0, 10.0
# A tag that often rests must overrun its usual run by more.
_RESTING_OVERRUN = 4.0
# In deviations from the normal median.
_FAR = 4.0
# Or a placeholder such as 1e30 would overflow single precision once it is squared.
_LARGEST = 1e6


def in_deviations(distance: Matrix, deviation: Matrix) -> Matrix:
    scaled = np.divide(distance, deviation, out=np.zeros(distance.shape), where=deviation > 0)
    return scaled.clip(-_LARGEST, _LARGEST).astype(np.float32)


def is_returning(model: SiteNormal, limits: Limits, series: Series) -> Mask:
    """(rows,) whether a tag has just come back from far away. That jump ends trouble: no news."""
    distance = np.abs(in_deviations(series.level - limits.median[:, None], model.each("deviation")))
    was_far = trailing_mean(distance.clip(max=CLIP), SHORT_WINDOW) > _FAR
    lately = maximum_filter1d(was_far, SHORT_WINDOW + 1, origin=SHORT_WINDOW // 2)
    is_back = distance[:, LOOK_BACK:] < _FAR / 2
    return np.sum(lately[:, -is_back.shape[1] :] & is_back, axis=0) > 0


def raw_scores(
    model: SiteNormal, limits: Limits, piece: Piece, level: Matrix, lively: Mask
) -> Matrix:
    """(channels, tags + 1, rows). `level` is where each tag has settled, like `piece.series`."""
    series, deviation = piece.series, model.each("deviation")
    readings, known = series.level[:, LOOK_BACK:], series.known[:, LOOK_BACK:]
    away = np.minimum(np.abs(series.level - limits.median[:, None]), np.abs(series.level - level))
    away = in_deviations(away, deviation) * series.known
    shift, rows = settled_shift(series.innovation), known.shape[1]
    own = detector_statistics(series.innovation, series.offset, shift, away, limits.is_steady, rows)
    found = with_pool(own, model.varying, *known.shape)
    low, high = limits.extremes[..., None]
    beyond = np.maximum(np.maximum(low - readings, readings - high), 0) * known
    moved = (beyond > 0) * _CONSTANT_MOVED_SCORE
    found[Channel.OUT_OF_RANGE, :-1] = np.where(
        deviation > 0, in_deviations(beyond, deviation) / _OUT_OF_RANGE, moved
    )
    # Equipment rests at zero, and at the ends of its range.
    is_resting = np.minimum(np.abs(readings - low), np.abs(readings - high)) <= 1e-6 * deviation
    is_resting |= (readings == 0) | (deviation == 0)
    needed = np.where(lively, 1, _RESTING_OVERRUN if limits.is_steady else np.inf)
    found[Channel.FROZEN, :-1] = ((piece.overrun > needed) & ~is_resting) * _FROZEN_SCORE
    found -= limits.centre[..., None]
    found *= limits.weight[..., None]
    return found.clip(0, _LARGEST, out=found)
