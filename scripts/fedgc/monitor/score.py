"""From a site's scores to the evidence that it sends.

Giving accepted rows' like the room that they needed, and other rows none.

Checking a process's later rows against its model.

Taking more rows as normal, without the rows that the model was fitted on.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter1d

from fedgc.core.arrays import Indices, Mask, Matrix, Vector, runs_in, steps_between, usual_gap
from fedgc.core.messages import FedGCError, listing
from fedgc.monitor import format_2
from fedgc.monitor.detectors import (
    LONG_WINDOW,
    LOOK_BACK,
    SETTLING_LAG,
    Channel,
    Series,
    settled_level,
    was_lively,
)
from fedgc.monitor.limits import Adaptation, Limits, adapted
from fedgc.monitor.messages import LEADING, Notice, SiteScores, timed
from fedgc.monitor.model import Acceptance, SiteNormal, varying_ones
from fedgc.monitor.new_data import INPUTS, Later
from fedgc.monitor.signals import (
    Past,
    entered_from,
    follow,
    followed,
    in_deviations,
    is_returning,
    raw_scores,
    with_acceptance,
)

# Beside a tag with news, one whose trouble is old counts for this share.
_OLD_TROUBLE = 0.1
# One tag is the culprit if it explains this share of the innovations, of so many deviations.
_ONE_TAG, _GROSS = 0.8, 10.0
# The other tags' scores then count for this share.
_ECHO = 0.4


class Scored(NamedTuple):
    """`scores` and `is_news` have a row for each tag, and one that pools them."""

    scores: Matrix
    is_news: Mask
    innovations: Matrix
    is_culprit: Mask

    @classmethod
    def empty(cls, model: SiteNormal, rows: int) -> Self:
        scores = np.zeros((len(model.tags) + 1, rows), np.float32)
        shared = len(model.fit.shared) if model.fit else 0
        none = np.zeros(scores.shape, bool)
        return cls(scores, none, np.zeros((shared, rows), np.float32), none[:-1].copy())


def shared_innovations(model: SiteNormal, innovation: Matrix) -> Matrix:
    return innovation[model.fit.shared] if model.fit else innovation[:0]


def culprits(model: SiteNormal, innovation: Matrix) -> Mask:
    """(tags, rows) the tag, if any, whose error alone would account for a row's innovations.

    Whitening spreads such an error over the related tags, and one with a closer limit would score
    higher. So tags are compared by their reconstruction-based contributions.
    """
    found = np.zeros(innovation.shape, bool)
    if model.fit:
        tags, filters = model.varying, model.fit.filters
        white = innovation[:tags] * model.unit[0, :, None].astype(float)
        rows = np.flatnonzero((energy := np.square(white).sum(axis=0)) > _GROSS**2)
        directions = filters.innovation[:, -len(filters.precision) :][:, :tags]
        explained = np.square((directions / np.linalg.norm(directions, axis=0)).T @ white[:, rows])
        found[explained.argmax(axis=0), rows] = explained.max(axis=0) > _ONE_TAG * energy[rows]
    return found


def evidence_of(
    model: SiteNormal, stamps: Indices, interval: float, is_dated: bool, known: Mask, scored: Scored
) -> SiteScores:
    scores, is_news, innovations, is_culprit = scored
    news = (scores * is_news).max(axis=0)
    by_tag = scores[:-1] * np.where((news > 1) & ~is_news[:-1], np.float32(_OLD_TROUBLE), 1)
    # A constant that moves has no innovation, and keeps its score.
    rows = np.flatnonzero(is_culprit.any(axis=0))
    varying = by_tag[: model.varying, rows]
    highest = varying.max(axis=0, initial=0)
    by_tag[: model.varying, rows] = np.where(
        is_culprit[: model.varying, rows], highest, _ECHO * varying
    )
    leading: NDArray[Any] = np.empty((min(LEADING, len(by_tag)), len(known)), dtype=np.int16)
    left, every = by_tag.T.copy(), np.arange(len(known))
    for place in leading:
        place[:] = left.argmax(axis=1)
        left[every, place] = -np.inf
    return SiteScores(
        process=model.process,
        sensors=list(model.tags),
        model=model.name,
        held_out=False,
        **timed(stamps, interval, is_dated),
        known=known.astype(np.int8),
        score=scores.max(axis=0),
        news=news,
        leading=leading,
        leading_scores=np.take_along_axis(by_tag, leading, axis=0),
        shared=model.fit.shared if model.fit else np.zeros(0, dtype=np.int64),
        innovations=innovations,
        warnings=[],
    )


# The filters and the channels' windows still show a state for this long after it has ended.
_LINGERING_ROWS = 2 * LONG_WINDOW + 1
# The next run is never quite the same: in deviations, and as a share of how far the tag went.
_MARGIN, _SHARE = 2.0, 0.25
_OWN_READING = [Channel.AWAY, Channel.OUT_OF_RANGE]


def margin_of(levels: Matrix, model: SiteNormal, limits: Limits) -> Vector:
    """(tags,) by how much the like of rows between these (2, tags) `levels` may go further."""
    reach = np.abs(levels - limits.median).max(axis=0)
    return np.maximum(_SHARE * reach, _MARGIN * model.each("deviation")[:, 0])


def with_room(model: SiteNormal, limits: Limits, raw: Matrix, series: Series) -> Matrix:
    """Rows are alike if a leading tag is unusual, and no tag that got room is out of bounds.

    Levels drift, so the room fades over one more margin beyond the bounds.
    """
    if not model.accepted:
        return raw
    is_rare = (series.level < model.each("low")) | (series.level > model.each("high"))
    is_high = raw[:, :-1].max(axis=0) > 0.5
    scores = raw
    for each in model.accepted:
        marked = each.room[:, :-1].max(axis=0) > 1
        low, high = each.bounds[..., None]
        beyond = np.maximum(low - series.level, series.level - high)
        margin = margin_of(each.levels, model, limits)[:, None]
        unlike = _lately(np.where(margin > 0, in_deviations(beyond, margin), beyond > 0).clip(0, 1))
        is_led = _lately(is_rare[each.leads]).any(axis=0) | is_high[each.leads].any(axis=0)
        likeness = np.broadcast_to(1 - unlike[marked].max(axis=0, initial=0), raw.shape).copy()
        # A fault on top must be blamed on its own tag, and not on those that run as accepted.
        likeness[_OWN_READING, :-1] = 1 - unlike
        scores = np.minimum(scores, raw / each.room[..., None] ** (is_led * likeness))
    return scores.astype(np.float32)


def _lately(values: Matrix | Mask) -> Matrix:
    return maximum_filter1d(values, _LINGERING_ROWS, origin=_LINGERING_ROWS // 2)[:, LOOK_BACK:]


# Of tags times rows in one piece, which bounds the memory.
_CELLS = 100_000
# Room for a clock's jitter. At another interval the filters' lags would mean other times.
_INTERVAL_TOLERANCE = 0.05
# The share of a tag's rows that may be short holes without a word.
_NOTABLE = 0.05


@dataclass(frozen=True, kw_only=True)
class SiteState:
    """Where a site's checking stands. It holds readings, and stays at the site.

    Attributes
    ----------
    model : the name of the model that it belongs to
    stamps : of the last rows; none before the first
    lively : (tags,) whether each moved on most rows before its present run
    notices : those that stand
    """

    model: str
    stamps: Indices
    past: Past
    lively: Mask
    adaptation: Adaptation
    notices: list[Notice]

    @classmethod
    def at_start(cls, model: SiteNormal) -> Self:
        return cls(
            model=model.name,
            stamps=np.zeros(0, np.int64),
            past=Past.unknown(model),
            lively=np.ones(len(model.tags), bool),
            adaptation=Adaptation.at_rest(len(model.tags)),
            notices=[],
        )


@np.errstate(over="ignore")
def check_site(
    model: SiteNormal, later: Later, state: SiteState | None = None
) -> tuple[SiteScores, SiteState]:
    """Score later rows, each from itself and the rows before it. They follow those of `state`."""
    if state is None or state.model != model.name:
        state = SiteState.at_start(model)
    interval = interval_of(model, later)
    readings = _with_held_values(model, later, columns_of(model, later), state, interval)
    has_reading = np.sum(~np.isnan(readings[: len(model.tags)]), axis=0) > 0
    rows, scored = np.flatnonzero(has_reading), Scored.empty(model, len(has_reading))
    closed: list[Notice] = []
    for part, grid, place in pieces(readings[:, rows], later.stamps[rows], interval, state.stamps):
        own, state = _checked(model, grid, place, later.stamps[rows[part]], state)
        for whole, values in zip(scored, own, strict=True):
            whole[..., rows[part]] = values[..., place]
        closed += [notice for notice in state.notices if notice.end is not None]
        state = replace(state, notices=[x for x in state.notices if x.end is None])
    evidence = evidence_of(model, later.stamps, interval, later.is_dated, has_reading, scored)
    return replace(
        evidence,
        in_utc=later.notes.zone is not None,
        dulled=[tag for tag, x in zip(model.tags, state.adaptation.is_dull, strict=False) if x],
        warnings=[*_absences(model, readings), *_still_frozen(model, state)],
        notices=[with_acceptance(model, x) for x in (*closed, *state.notices)],
    ), state


def columns_of(model: SiteNormal, later: Later) -> Matrix:
    """(tags and inputs, rows)"""
    tags, inputs = (later.readings.get(name, {}) for name in (model.process, INPUTS))
    given = [*map(tags.get, model.tags), *map(inputs.get, model.inputs)]
    readings = np.full((len(given), len(later.stamps)), np.nan)
    for column, values in zip(readings, given, strict=True):
        column[:] = np.nan if values is None else values
    return readings


def pieces(
    readings: Matrix, stamps: Indices, interval: float, earlier: Indices
) -> Iterator[tuple[slice, Matrix, Indices]]:
    """Some rows at a time: which, those on a grid with a hole for each missed row, and where."""
    steps = steps_between(np.append(earlier[-1:], stamps), interval)
    # Nothing looks back over a longer break than this, and the first row follows one.
    steps = np.append([LONG_WINDOW + 1][: len(stamps) - len(steps)], steps).astype(np.int64)
    steps = steps.clip(max=LONG_WINDOW + 1)
    size = max(_CELLS // max(len(readings), 1), 4 * LOOK_BACK)
    starts = np.flatnonzero(np.diff(np.cumsum(steps) // size, prepend=-1))
    for start, stop in zip(starts, [*starts[1:], len(stamps)], strict=False):
        place = np.cumsum(steps[start:stop]) - 1
        grid = np.full((len(readings), place[-1] + 1), np.nan)
        grid[:, place] = readings[:, start:stop]
        yield slice(start, stop), grid, place


def _checked(
    model: SiteNormal, grid: Matrix, place: Indices, stamps: Indices, state: SiteState
) -> tuple[Scored, SiteState]:
    piece, past = follow(model, grid, state.past)
    series = piece.series
    innovations = shared_innovations(model, series.innovation[:, LOOK_BACK:])
    # A hole takes the stamp of the row after it.
    on_grid = np.repeat(stamps, np.diff(place, prepend=-1))
    on_grid = np.append(state.stamps if len(state.stamps) else [stamps[0]] * SETTLING_LAG, on_grid)
    state = replace(state, past=past, stamps=on_grid[-SETTLING_LAG:].copy())
    if not (limits := model.limits):
        moved = (series.level != model.each("mean")) & series.known
        scales = model.fit.scales if model.fit else None
        scores = format_2.scores(series, scales, piece.overrun, moved[:, LOOK_BACK:])
        return Scored.empty(model, grid.shape[1])._replace(
            scores=scores, innovations=innovations
        ), state
    level = settled_level(series.level)
    lively = was_lively(series.level, piece.run, state.lively)
    raw = with_room(model, limits, raw_scores(model, limits, piece, level, lively), series)
    scores, is_news, adaptation = adapted(raw, state.adaptation, limits.is_steady)
    is_news &= ~is_returning(model, limits, series)
    standing = followed(model, limits, series.level, level, on_grid, state.notices)
    state = replace(state, lively=lively[:, -1].copy(), adaptation=adaptation, notices=standing)
    return Scored(
        scores, is_news, innovations, culprits(model, series.innovation[:, LOOK_BACK:])
    ), state


def interval_of(model: SiteNormal, later: Later) -> float:
    """Between the rows' stamps."""
    if not later.is_dated:
        return 1.0
    if not (normal := model.seconds_between_rows):
        return usual_gap(later.stamps)
    columns = later.readings.get(model.process, {}).values()
    gaps = np.diff(later.stamps[~np.all([np.isnan(x) for x in columns], axis=0)] if columns else [])
    # Holes lengthen gaps, so the short ones tell the interval, and a few tell nothing.
    if len(gaps) > 4 and (
        gaps.min() / 1e6 > normal * (1 + _INTERVAL_TOLERANCE)
        or np.median(gaps) / 1e6 < normal * (1 - _INTERVAL_TOLERANCE)
    ):
        found = float(np.quantile(gaps, 0.25)) / 1e6
        raise FedGCError(
            f"{model.process}: the later rows are {found:g} s apart, and the normal ones were "
            f"{normal:g} s apart. Resample both to {max(normal, found):g} s."
        )
    return normal * 1e6


def _with_held_values(
    model: SiteNormal, later: Later, readings: Matrix, state: SiteState, interval: float
) -> Matrix:
    """A tag that is logged seldom keeps its earlier value until its first reading in these rows."""
    if later.notes.holds and len(state.stamps):
        waited = np.cumsum(steps_between(np.append(state.stamps[-1], later.stamps), interval))
        for column, name in enumerate([*model.tags, *model.inputs]):
            if name in later.notes.holds and state.past.age[column] == 0:
                is_due = waited > (later.notes.holds[name] or np.inf)
                is_held = ~np.logical_or.accumulate(~np.isnan(readings[column]) | is_due)
                readings[column, is_held] = state.past.latest[column]
    return readings


def _still_frozen(model: SiteNormal, state: SiteState) -> Iterator[str]:
    """Its alarm has ended by now, and its level may well be a normal one."""
    runs = zip(model.tags, state.past.run, state.adaptation.has_long_been_frozen, strict=False)
    if frozen := [f"{tag} ({run:,} rows)" for tag, run, has in runs if has and run > SETTLING_LAG]:
        yield (
            f"{model.process}: {listing(frozen)} still repeats one reading. If the sensor is "
            "frozen, trouble there goes unseen."
        )


def _absences(model: SiteNormal, readings: Matrix) -> Iterator[str]:
    names, needed = [*model.tags, *model.inputs], {*model.tags, *varying_ones(model.inputs)}
    missing = dict(zip(names, np.isnan(readings).mean(axis=1), strict=True))
    if absent := [name for name in names if name in needed and missing[name] == 1]:
        yield (
            f"{model.process}: the later rows have no reading of {listing(absent)}. Trouble there "
            "goes unseen, and related tags are watched less closely. Export every tag to mend that."
        )
    holes = [
        f"{name} ({missing[name]:.1%})"
        for name, values in zip(model.tags, readings, strict=False)
        if _NOTABLE <= missing[name] < 1
        or any(LONG_WINDOW < x.stop - x.start < len(values) for x in runs_in(np.isnan(values)))
    ]
    if holes:
        yield (
            f"{model.process}: many later rows have no reading of {listing(holes)}. Trouble "
            "there goes unseen meanwhile."
        )


# The accepted rows' highest score becomes this, where 1 is the limit.
_SCORE_AFTER = 0.5
# Below the limit, since the like of these rows may score higher. Calm channels are not dulled.
_UNUSUAL = 0.8


@np.errstate(over="ignore")
def accept_rows(model: SiteNormal, rows: Later) -> SiteNormal:
    """With one more acceptance, unless the process has no reading in these rows."""
    if not (limits := model.limits):
        raise FedGCError("This model is of an earlier release, and cannot accept rows. Fit again.")
    readings, tags = columns_of(model, rows), len(model.tags)
    if not (has_reading := ~np.isnan(readings[:tags]).all(axis=0)).any():
        return model
    readings, stamps = readings[:, has_reading], rows.stamps[has_reading]
    described = [*model.tags.values(), *model.inputs.values()]
    mean, low, high = np.array([(tag.mean, tag.low, tag.high) for tag in described]).T
    # The rows may start in their new state, whose coming must be accepted with it.
    first, middle = readings[:, 0], np.nan_to_num(np.ma.median(np.ma.masked_invalid(readings), 1))
    stays = (low <= first) & (first <= high) & (low <= middle) & (middle <= high)
    past, lively = entered_from(model, np.where(stays, first, mean)), np.ones(tags, bool)
    interval, highest = interval_of(model, rows), np.zeros((len(Channel), tags + 1))
    for _, grid, _ in pieces(readings, stamps, interval, stamps[:1] - round(interval)):
        piece, past = follow(model, grid, past)
        lively = was_lively(piece.series.level, piece.run, lively)
        raw = raw_scores(model, limits, piece, settled_level(piece.series.level), lively)
        highest, lively = np.maximum(highest, raw.max(axis=2)), lively[:, -1]
    own = readings[:tags]
    levels = np.array([np.fmin.reduce(own, axis=1), np.fmax.reduce(own, axis=1)])
    levels = np.where(np.isnan(levels), limits.median, levels)
    margin = margin_of(levels, model, limits)
    by_tag = highest[:, :-1].max(axis=0)
    acceptance = Acceptance(
        room=np.where(highest > _UNUSUAL, highest / _SCORE_AFTER, 1),
        leads=by_tag >= by_tag.max() / 2,
        bounds=np.array(
            [
                np.minimum(levels[0] - margin, limits.extremes[0]),
                np.maximum(levels[1] + margin, limits.extremes[1]),
            ]
        ),
        levels=levels,
    )
    return replace(model, accepted=[*model.accepted, acceptance])
