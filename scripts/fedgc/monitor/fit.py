"""Episodes in the normal rows: a standby pump ran, a sensor froze, a tag dropped to zero.

Learning from one would dull its tag for ever. What recurs throughout the record is no episode.

What a step in each tag would score, by putting steps into the held-out normal rows.

Learning a process's normal rows.
"""

import json
from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy.ndimage import maximum_filter1d

from fedgc.core.arrays import Indices, Mask, Matrix, Vector, runs_in
from fedgc.core.regression import block_edges, past_windows, rows_since_break
from fedgc.core.time_axis import SegmentClock, stamps_of
from fedgc.monitor.detectors import (
    HELD_ROWS,
    LONG_WINDOW,
    LOOK_BACK,
    Series,
    block_maxima,
    block_size,
    detector_statistics,
    quantile,
    repeats,
    settled_level,
    settled_shift,
    usual_runs,
    with_pool,
)
from fedgc.monitor.limits import (
    CLOSE,
    STRETCHES,
    Limits,
    centres,
    is_steady,
    robust_deviation,
    scores_from_rest,
    steady_scales,
    weights,
)
from fedgc.monitor.messages import STEP_SIZES, Episode, SiteScores, Watch
from fedgc.monitor.model import NormalTag, SiteNormal, TagFit, varying_ones
from fedgc.monitor.residuals import (
    Filters,
    affordable_windows,
    fit_filters,
    residuals,
    rounding_steps,
    term_sums,
)
from fedgc.monitor.score import Scored, evidence_of, shared_innovations
from fedgc.monitor.signals import in_deviations
from fedgc.reading.record import Record
from fedgc.settings import MOST_SERIES, EdgeSettings

# How many times further it goes than the median stretch of the record ever does.
_EXCEPTIONAL = 4.0
# Rows on either side that go with it.
_MARGIN = 8
# More than this share of the rows is a way of running.
_LARGEST_SHARE = 0.2
# In fewer, the stretches are too short to say what is usual.
_FEWEST_ROWS = 200


def find_episodes(tags: Mapping[str, Vector], rows: int) -> tuple[Mask, list[tuple[str, slice]]]:
    """The rows of episodes, and each stretch of them with the tag that accounts for most of it."""
    taken, odd = np.zeros(rows, bool), dict[str, Mask]()
    if rows >= _FEWEST_ROWS:
        odd = {name: found for name, x in tags.items() if (found := _odd_rows(x)).any()}
    kept = {}
    for name in sorted(odd, key=lambda name: np.count_nonzero(odd[name])):
        more = taken | maximum_filter1d(odd[name], 2 * _MARGIN + 1)
        if more.mean() <= _LARGEST_SHARE:
            taken, kept[name] = more, odd[name]
    return taken, [(max(kept, key=lambda x: kept[x][part].sum()), part) for part in runs_in(taken)]


def _odd_rows(readings: Vector) -> Mask:
    starts = block_edges(len(readings), STRETCHES)[:-1]

    def usual(values: Vector | Indices) -> float:
        return float(quantile(np.maximum.reduceat(values, starts), 0.5))

    distance, run = np.abs(readings - quantile(readings, 0.5)), repeats(readings)
    is_far = distance > _EXCEPTIONAL * usual(distance) + 4 * np.spacing(np.abs(readings).max())
    longest = _EXCEPTIONAL * (usual(run) + HELD_ROWS)
    # A constant is never frozen.
    if run.max() <= longest or usual(run) >= HELD_ROWS:
        return is_far
    # A whole run is frozen if its end is.
    ends = np.flatnonzero(np.diff(run, append=0) <= 0)
    return is_far | np.repeat(run[ends] > longest, np.diff(ends, prepend=-1))


# What "would be seen" means, by convention. With 40 trials, a tenth is still four of them.
_ROWS, _TRIALS, _MISSED = 50, 40, 0.1
# Later rows wander more than normal ones.
_CAUTION = 1.4
# The trials of this many tags fit into the processor's cache.
_TAGS_AT_ONCE = 2


def reached_scores(
    filters: Filters, limits: Limits, normal: Series, shift: Matrix, settled: Matrix
) -> Matrix:
    """(varying tags, STEP_SIZES) what nine steps in ten reach within 50 rows, up and down alike.

    Levels are in deviations from the normal median, and `shift` and `settled` are the settled
    innovation and level. Only the tag's own channels count, which errs on the side of caution.
    """
    tags, rows = normal.level.shape
    starts = np.linspace(0, max(rows - LONG_WINDOW - _ROWS, 0), _TRIALS).astype(int)
    trials = (starts + np.arange(LONG_WINDOW + _ROWS)[:, None]).clip(max=rows - 1)
    step = (np.arange(len(trials)) >= LONG_WINDOW).astype(np.float32)
    sizes = (np.r_[STEP_SIZES, -STEP_SIZES] / _CAUTION).astype(np.float32)
    responses = _own_responses(filters, step) / limits.unit[..., None]
    highest = np.empty((tags, len(sizes), _TRIALS), np.float32)
    for first in range(0, tags, _TAGS_AT_ONCE):
        own = slice(first, min(first + _TAGS_AT_ONCE, tags))
        innovation = _with_steps(normal.innovation[own], trials, sizes, responses[0, own])
        offset = _with_steps(normal.offset[own], trials, sizes, responses[1, own])
        level = _with_steps(normal.level[own], trials, sizes, step[None])
        own_shift, own_level = (
            np.tile(x[own, starts], len(sizes)).reshape(-1, 1) for x in (shift, settled)
        )
        away = np.minimum(np.abs(level), np.abs(level - own_level))
        found = [*detector_statistics(innovation, offset, own_shift, away, limits.is_steady, _ROWS)]
        centre, weight = (
            x[:, own].repeat(highest[0].size, 1) for x in (limits.centre, limits.weight)
        )
        raw = np.empty((len(found), _ROWS, len(away)), np.float32)
        for channel, values in enumerate(found):
            np.multiply(values.T - centre[channel], weight[channel], out=raw[channel])
        # A limit gives way while a score builds up, and can keep a slow one just below it.
        scores = scores_from_rest(raw.mT, limits.is_steady)
        highest[own] = scores.max(axis=1).reshape(highest[own].shape)
    reached = quantile(highest, _MISSED).reshape(tags, 2, -1).min(axis=1).astype(float)
    # A step counts only if every larger one is seen too.
    return np.minimum.accumulate(reached[:, ::-1], axis=1)[:, ::-1].clip(min=0)


def _with_steps(series: Matrix, trials: Indices, sizes: Vector, response: Matrix) -> Matrix:
    """(tags × sizes × trials, rows). Trials are many and short, so in memory rows come first."""
    added = response.T[..., None, None] * sizes[:, None]
    moved = np.add(series.take(trials, axis=1).swapaxes(0, 1)[:, :, None], added, order="C")
    return moved.reshape(len(trials), -1).T


def _own_responses(filters: Filters, step: Matrix) -> Matrix:
    """(2, tags, rows) how each tag's innovation and offset answer a step in that tag."""
    tags, width = len(filters.offset), len(filters.precision)
    own = np.arange(tags)
    slopes = filters.innovation[:, : -width - 1].reshape(tags, -1, width)[own, :, own]
    past = past_windows(step[None], filters.window_ends, slice(0, len(step)))
    present = [np.diag(x[:, -width:])[:, None] * step for x in (filters.innovation, filters.offset)]
    return np.array([present[0] + slopes @ past, present[1]], dtype=np.float32)


# Quantiles, so that a few wild readings do not widen what counts as the normal range.
_NORMAL_RANGE = 0.005, 0.995


@np.errstate(over="ignore")
def learn_site(record: Record, settings: EdgeSettings) -> tuple[SiteNormal, SiteScores]:
    """From the record of one process: its model, and how its own rows score when held out."""
    (process,) = record.processes
    readings = _in_own_units(record)
    unwatched = {name: "a counter" for name, x in readings.items() if _is_counter(x)}
    readings = {name: x for name, x in readings.items() if name not in unwatched}
    unwatched |= dict.fromkeys(record.incomplete.get(process, []), "too few normal readings")
    is_episode, episodes = find_episodes(readings, len(record.step))
    described = {name: _described(x[~is_episode]) for name, x in readings.items()}
    tags = varying_ones(described) | described
    inputs = {name: _described(x) for name, x in record.inputs.items()}
    turns = np.cumsum(np.diff(is_episode, prepend=False))
    depth = np.where(is_episode, -1, rows_since_break(record.segment + turns))
    columns = [(readings[name], tag) for name, tag in varying_ones(tags).items()]
    acting = [(record.inputs[name], tag) for name, tag in varying_ones(inputs).items()]
    most = settings.order_of(process) or settings.max_states or MOST_SERIES
    fit, found, is_used = _cross_fit(columns, acting, depth, most)
    extremes = [[bound(readings[name][~is_episode]) for name in tags] for bound in (np.min, np.max)]
    spent = float(block_maxima(is_episode).mean())
    normal, unit, median = _normal_series(tags, found, readings, is_used)
    # Each is as large as the record, and the channels need the room.
    del readings, columns, found
    limits, scores, reached = _watched(tags, fit, normal, unit, median, np.array(extremes), spent)
    clock = SegmentClock.of_rows(record.segment, record.step, record.time)
    model = SiteNormal(
        process=process,
        tags=tags,
        inputs=inputs,
        seconds_between_rows=clock.interval and clock.interval / 1e6,
        fit=fit,
        reading=json.dumps(record.conventions.get("settings", {})),
        decisions=json.dumps({k: x for k, x in record.conventions.items() if k != "settings"}),
        limits=limits,
        unwatched=list(unwatched),
    )
    scored = Scored.empty(model, len(is_used))
    scored.scores[:, is_used] = scores
    scored.innovations[:, is_used] = shared_innovations(model, normal.innovation)
    stamps = stamps_of(record.step, record.time)
    watch = Watch(
        is_steady=limits.is_steady,
        reached=reached,
        unwatched=unwatched,
        episodes=[
            Episode(tag, int(stamps[x.start]), int(stamps[x.stop - 1])) for tag, x in episodes
        ],
    )
    evidence = evidence_of(
        model, stamps, clock.interval or 1, clock.span is not None, is_used, scored
    )
    return model, replace(
        evidence,
        held_out=True,
        clock=clock,
        times=None,
        in_utc=record.in_utc,
        news=None,
        watch=watch,
    )


def _in_own_units(record: Record) -> dict[str, Vector]:
    """What screening set aside can go wrong too, so it comes back."""
    ((process, names),) = record.processes.items()
    scales = [(0, 1)] * len(names) if record.scales is None else record.scales
    used = {
        name: _without_trace(mean + deviation * values)
        for name, (mean, deviation), values in zip(names, scales, record.values.T, strict=True)
    }
    return used | record.set_aside.get(process, {})


def _without_trace(readings: Vector) -> Vector:
    """Standardising and back leaves a trace, which would make a pump's 0 a reading of 1e-17."""
    digits = 13 - int(np.floor(np.log10(max(np.abs(readings).max(), 1e-200))))
    return readings.round(digits)


Column = tuple[Vector, NormalTag]


def _cross_fit(
    tags: list[Column], inputs: list[Column], depth: Indices, most_shared: int
) -> tuple[TagFit | None, Matrix, Mask]:
    """The fit to all rows, each stretch's residuals under a fit to the others, and which rows.

    Only rows with their whole past count, or a record full of breaks would look too calm.
    """
    if not tags:
        return None, np.zeros((2, 0, np.count_nonzero(depth >= 0)), np.float32), depth >= 0
    columns = np.empty((len(tags) + len(inputs), len(depth)), dtype=np.float32)
    for column, (readings, tag) in zip(columns, tags + inputs, strict=True):
        column[:] = np.where(depth < 0, 0, (readings - tag.mean) / tag.deviation)
    ends = affordable_windows(depth, len(columns))
    used = np.flatnonzero(is_used := depth >= ends[-1])
    folds = [slice(*bounds) for bounds in pairwise(block_edges(len(used), STRETCHES))]
    spans = [slice(used[fold.start], used[fold.stop - 1] + 1) for fold in folds]
    sums = [term_sums(columns, ends, span, is_used) for span in spans]
    total = sum(sums[1:], sums[0])
    found = np.empty((2, len(tags), len(used)), dtype=np.float32)
    for own, fold, span in zip(sums, folds, spans, strict=True):
        others = fit_filters(total - own, ends, len(tags), is_final=False)
        found[..., fold] = residuals(others, columns, span).compress(is_used[span], axis=2)
    filters = fit_filters(total, ends, len(tags))
    # A tag that the site predicts well has little to pass on, and little left to explain.
    predictability = np.diag(filters.innovation[:, -len(columns) :])
    return TagFit(filters, np.sort(np.argsort(predictability)[:most_shared])), found, is_used


def _normal_series(
    tags: dict[str, NormalTag], found: Matrix, readings: dict[str, Vector], is_used: Mask
) -> tuple[Series, Matrix, Vector]:
    """The held-out rows in deviations, with the residuals' units and the readings' medians."""
    (varying, rows), sample = found.shape[1:], _sample(found.shape[2])
    level = np.reshape([readings[name][is_used] for name in tags], (len(tags), rows))
    unit = np.maximum(robust_deviation(found[..., sample]), 0.01).astype(np.float32)
    residual = np.pad(found / unit[..., None], [(0, 0), (0, len(tags) - varying), (0, 0)])
    deviation = np.array([tag.deviation for tag in tags.values()])[:, None]
    median = np.where(
        deviation[:, 0], quantile(level[:, sample], 0.5), [x.mean for x in tags.values()]
    )
    normal = Series(
        residual[0],
        residual[1],
        in_deviations(level - median[:, None], deviation),
        np.ones(level.shape, bool),
    )
    return normal, unit, median


def _sample(rows: int) -> slice:
    return slice(None, None, 1 + rows // 4096)


def _watched(
    tags: dict[str, NormalTag],
    fit: TagFit | None,
    normal: Series,
    unit: Matrix,
    median: Vector,
    extremes: Matrix,
    spent: float,
) -> tuple[Limits, Matrix, Matrix]:
    """The limits, the held-out rows' scores, and what steps would score."""
    varying, rows, steady = unit.shape[1], normal.level.shape[1], is_steady(normal)
    deviation = np.array([tag.deviation for tag in tags.values()])
    # Mirrored in front, the first rows have a past like any other's.
    innovation, offset, level = (
        np.pad(x, [(0, 0), (LOOK_BACK, 0)], "symmetric")
        for x in (normal.innovation, normal.offset, normal.level)
    )
    shift, settled = settled_shift(innovation), settled_level(level)
    each = detector_statistics(innovation, offset, shift, np.abs(level - settled), steady, rows)
    del innovation, offset, level
    measured = with_pool(each, varying, len(tags), rows)
    least_away = robust_deviation(normal.level[:varying, _sample(rows)])
    centre, maxima = centres(measured), block_maxima(measured)
    weight = weights(maxima, centre, least_away, steady, spent)
    measured -= centre[..., None]
    # A limit rests on a few high rows, so those are scored under the other stretches' limits.
    blocks = np.arange(maxima.shape[-1]) * STRETCHES // maxima.shape[-1]
    edges = block_size(rows) * np.searchsorted(blocks, np.arange(STRETCHES + 1))
    for stretch, (first, stop) in enumerate(pairwise(edges)):
        others = weights(maxima[..., blocks != stretch], centre, least_away, steady, spent)
        measured[..., first:stop] *= others[..., None]
    if steady and varying:
        tail = steady_scales(measured.max(axis=1)[CLOSE])
        weight[CLOSE] /= tail[:, None]
        for channel, scale in zip(CLOSE, tail, strict=True):
            measured[channel] /= scale
    scores = scores_from_rest(measured, steady)
    shift, settled = shift[:, LOOK_BACK:], settled[:, LOOK_BACK:]
    levels = np.array([settled.min(axis=1), settled.max(axis=1)])
    limits = Limits(
        is_steady=steady,
        unit=unit,
        centre=centre,
        weight=weight,
        median=median,
        extremes=np.where(deviation, extremes, median),
        levels=median + deviation * levels,
    )
    reached = np.full((len(tags), len(STEP_SIZES)), -1.0)
    if fit:
        own = Series(*(x[:varying] for x in vars(normal).values()))
        reached[:varying] = reached_scores(
            fit.filters, limits, own, shift[:varying], settled[:varying]
        )
    return limits, scores, reached


def _described(readings: Vector) -> NormalTag:
    low, high = (float(quantile(readings, share)) for share in _NORMAL_RANGE)
    size = float(np.abs(readings).max())
    if np.ptp(readings) <= 4 * np.spacing(size):
        value = float(readings[0])
        return NormalTag(
            mean=value, deviation=0.0, low=value, high=value, step=0.0, repeats=[len(readings)]
        )
    # Scaling first keeps the squares of very large and very small readings in range.
    deviation = float(np.std(readings / size)) * size
    return NormalTag(
        mean=float(np.mean(readings / size)) * size,
        deviation=deviation,
        low=low,
        high=high,
        step=float(rounding_steps(readings, deviation)[-1]),
        repeats=usual_runs(readings),
    )


def _is_counter(readings: Vector) -> bool:
    """A totaliser never comes back to its normal range."""
    moves = np.diff(readings)
    return bool(np.count_nonzero(moves) >= 10 and moves.min() >= 0)
