"""Checking a process's later rows against its model."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fedgc.core.arrays import Indices, Mask, Matrix, runs_in, steps_between, usual_gap
from fedgc.core.messages import FedGCError, listing
from fedgc.diagnosis.upsets.evidence import Notice, SiteScores
from fedgc.diagnosis.upsets.later import INPUTS, Later
from fedgc.diagnosis.upsets.site import channels, format_2, notices
from fedgc.diagnosis.upsets.site.adapting import Adaptation, adapted
from fedgc.diagnosis.upsets.site.channels import LONG_WINDOW, LOOK_BACK, SETTLING_LAG
from fedgc.diagnosis.upsets.site.following import Past, follow
from fedgc.diagnosis.upsets.site.freezing import was_lively
from fedgc.diagnosis.upsets.site.model import SiteNormal, varying_ones
from fedgc.diagnosis.upsets.site.reporting import Scored, culprits, evidence_of, shared_innovations
from fedgc.diagnosis.upsets.site.room import with_room
from fedgc.diagnosis.upsets.site.scoring import is_returning, raw_scores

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
        notices=[notices.with_acceptance(model, x) for x in (*closed, *state.notices)],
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
    level = channels.settled(series.level)
    lively = was_lively(series.level, piece.run, state.lively)
    raw = with_room(model, limits, raw_scores(model, limits, piece, level, lively), series)
    scores, is_news, adaptation = adapted(raw, state.adaptation, limits.is_steady)
    is_news &= ~is_returning(model, limits, series)
    standing = notices.followed(model, limits, series.level, level, on_grid, state.notices)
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
