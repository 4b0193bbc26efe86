"""Learning a process's normal rows."""

import json
from dataclasses import replace
from itertools import pairwise

import numpy as np

from fedgc.core.arrays import Indices, Mask, Matrix, Vector
from fedgc.core.regression import block_edges, rows_since_break
from fedgc.core.time_axis import SegmentClock, stamps_of
from fedgc.diagnosis.upsets.evidence import STEP_SIZES, Episode, SiteScores, Watch
from fedgc.diagnosis.upsets.site import channels
from fedgc.diagnosis.upsets.site.adapting import scores_from_rest
from fedgc.diagnosis.upsets.site.channels import LOOK_BACK, Series
from fedgc.diagnosis.upsets.site.episodes import find_episodes
from fedgc.diagnosis.upsets.site.filters import (
    affordable_windows,
    fit_filters,
    residuals,
    term_sums,
)
from fedgc.diagnosis.upsets.site.freezing import usual_runs
from fedgc.diagnosis.upsets.site.imputation import rounding_steps
from fedgc.diagnosis.upsets.site.limits import (
    CLOSE,
    STRETCHES,
    Limits,
    block_maxima,
    block_size,
    centres,
    is_steady,
    robust_deviation,
    steady_scales,
    weights,
)
from fedgc.diagnosis.upsets.site.model import NormalTag, SiteNormal, TagFit, varying_ones
from fedgc.diagnosis.upsets.site.ranks import quantile
from fedgc.diagnosis.upsets.site.reporting import Scored, evidence_of, shared_innovations
from fedgc.diagnosis.upsets.site.scoring import in_deviations
from fedgc.diagnosis.upsets.site.sensitivity import reached_scores
from fedgc.reading.record import Record
from fedgc.settings import MOST_SERIES, EdgeSettings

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
    shift, settled = channels.settled_shift(innovation), channels.settled(level)
    each = channels.measured(innovation, offset, shift, np.abs(level - settled), steady, rows)
    del innovation, offset, level
    measured = channels.with_pool(each, varying, len(tags), rows)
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
