"""Checking a process's later rows against its model."""

import numpy as np

from fedgc.core.arrays import Indices, Matrix
from fedgc.core.errors import FedGCError
from fedgc.diagnosis.upsets.evidence import Evidence
from fedgc.diagnosis.upsets.site import channels
from fedgc.diagnosis.upsets.site.doubt import estimate_in_place, rounding_steps
from fedgc.diagnosis.upsets.site.filters import (
    residuals,
)
from fedgc.diagnosis.upsets.site.model import NormalTag, SiteNormal, TagFit, varying_ones
from fedgc.diagnosis.upsets.site.reporting import Scored, evidence_of, shared_surprises, unscored
from fedgc.diagnosis.upsets.site.rows import SiteRows
from fedgc.diagnosis.upsets.site.sticking import (
    HELD_ROWS,
    repeats,
    stuck_score,
    usual_repeats,
)
from fedgc.links.message import SegmentClock
from fedgc.reading.notes import listing

# Of a tag's deviation. Its square must stay within single precision.
_FARTHEST = 1e6


@np.errstate(over="ignore")
def check_site(model: SiteNormal, rows: SiteRows) -> Evidence:
    """Score later rows, each from itself and the rows before it."""
    _check_interval(model, rows.clock)
    scored = _score(model, model.fit, rows) if model.fit else unscored(rows, tags=0, shared=0)
    absent = []
    for names, given in (model.tags, rows.tags), (varying_ones(model.inputs), rows.inputs):
        absent += [name for name in names if name not in given or np.isnan(given[name]).all()]
    for name in model.tags.keys() - absent:
        scored.known[~np.isnan(rows.tags[name])] = 1
    warnings = [_absence(model.process, absent)] if absent else []
    return evidence_of(model, rows, scored, held_out=False, warnings=warnings)


def _score(model: SiteNormal, fit: TagFit, rows: SiteRows) -> Scored:
    place, length = _places(rows.clock)
    columns, doubt, stuck = _standardised(
        rows, varying_ones(model.tags), varying_ones(model.inputs)
    )
    estimate_in_place(columns, doubt, fit.filters.precision)
    found = residuals(fit.filters, columns, slice(0, length), doubt)
    del columns, doubt
    scores = channels.scores(found, fit.scales)[:, place]
    np.maximum(scores[:-1], stuck, out=scores[:-1])
    return Scored(
        np.zeros(scores.shape[1], np.int8), scores, shared_surprises(fit, found)[:, place]
    )


def _places(clock: SegmentClock) -> tuple[Indices | slice, int]:
    """Where the rows lie on a grid on which every break is a hole, and the length of that grid."""
    gap = channels.LONGEST_WINDOW
    missed = np.diff(clock.first_step) - clock.rows[:-1]
    # Without dates, nothing says that one file goes on where the other stopped.
    holes = np.cumsum([gap, *missed.clip(gap if clock.span is None else 0, gap)])
    rows = int(clock.rows.sum())
    place = np.arange(rows) + np.repeat(holes, clock.rows) if len(missed) else slice(gap, None)
    return place, rows + int(holes[-1])


def _standardised(
    rows: SiteRows,
    tags: dict[str, NormalTag],
    inputs: dict[str, NormalTag],
) -> tuple[Matrix, Matrix, Matrix]:
    """The columns and their rounding steps on the grid, and how stuck each tag is on each row."""
    place, length = _places(rows.clock)
    columns = np.zeros((len(tags) + len(inputs), length), dtype=np.float32)
    steps = np.full_like(columns, np.inf)
    stuck = np.zeros((len(tags), rows.clock.rows.sum()), dtype=np.float32)
    given = [*map(rows.tags.get, tags), *map(rows.inputs.get, inputs)]
    for number, tag in enumerate([*tags.values(), *inputs.values()]):
        if (readings := given[number]) is None:
            continue
        step, is_missing = rounding_steps(readings, tag.deviation, tag.step), np.isnan(readings)
        if number < len(tags):
            run, usual = repeats(readings), usual_repeats(tag.repeats, readings, step)
            stuck[number] = stuck_score(run, usual)
            # A stale reading must not make the tags that depend on it look wrong.
            is_missing |= (run > usual) & (usual < HELD_ROWS)
        scaled = ((readings - tag.mean) / tag.deviation).clip(-_FARTHEST, _FARTHEST)
        columns[number, place] = np.where(is_missing, 0, scaled)
        steps[number, place] = np.where(is_missing, np.inf, step / tag.deviation)
    return columns, steps, stuck


def _absence(process: str, absent: list[str]) -> str:
    return (
        f"{process}: the later rows have no reading of {listing(absent)}. Trouble there goes "
        "unseen, and related tags are watched less closely. Export every tag to mend that."
    )


def _check_interval(model: SiteNormal, clock: SegmentClock) -> None:
    normal, later = model.seconds_between_rows, clock.interval and clock.interval / 1e6
    if normal and later and abs(later / normal - 1) > 0.05:
        raise FedGCError(
            f"{model.process}: the later rows are {later:g} s apart, and the normal ones were "
            f"{normal:g} s apart. Resample both to {max(normal, later):g} s."
        )
