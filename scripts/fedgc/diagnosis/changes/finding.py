"""Every link's course over the record, and the verdict on whether it changed."""

from dataclasses import dataclass, replace
from math import nan

import numpy as np

from fedgc.core.arrays import Indices, Matrix
from fedgc.core.codec import require
from fedgc.core.regression import block_edges
from fedgc.diagnosis.changes.comparison import compare, likeliest_change, strength_by_period
from fedgc.diagnosis.changes.effect import BlockEffect, directions_of
from fedgc.diagnosis.changes.periods import Periods, blocks_of
from fedgc.links.findings import Findings, Link
from fedgc.links.server.grades import q_values
from fedgc.links.server.innovation_test.model import InnovationModel
from fedgc.links.server.innovation_test.strength import block_fit

# A period takes two of the fit's 50 blocks or more, and a short one's band would say nothing.
_MOST_PERIODS, _ROWS_PER_PERIOD = 25, 400
# With fewer, those blocks have under four rows each to give their own variance.
_FEWEST_ROWS = 200
# Lenient, as a link that came or went is faint overall. Testing all pairs would cost power.
_EVIDENT, _NOTICEABLE = 0.05, 0.005


@dataclass(frozen=True)
class Change:
    """One ordered pair. Where no link shows at any time, there is nothing to test, and q is 1.

    Attributes
    ----------
    when : the first row after the change, in steps or in microseconds like `PeriodBounds.bounds`
    course : (periods, 3) the strength and its 95% band, if there is a link
    """

    source: str
    target: str
    changed: bool = False
    kind: str = ""
    when: int | None = None
    q_value: float = 1.0
    strength_before: float = nan
    strength_after: float = nan
    course: Matrix | None = None


@dataclass(frozen=True)
class PeriodBounds:
    """Every pair's change, and the periods of its course.

    `bounds` is (periods, 2): each one's first and last row, as a time if `has_clock`.
    """

    changes: list[Change]
    bounds: Indices
    has_clock: bool
    is_named: bool

    def __post_init__(self) -> None:
        """It may have come from a damaged file."""
        courses = [x.course for x in self.changes if x.course is not None]
        require(all(x.shape == (len(self.bounds), 3) for x in courses), "its periods do not fit")


def timeline_of(
    findings: Findings, model: InnovationModel | None, periods: Periods | None
) -> PeriodBounds:
    links = {(link.source, link.target): link for link in findings.links}
    if model is None or len(model.step) < _FEWEST_ROWS:
        untested = [Change(*pair, q_value=nan) for pair in links]
        return PeriodBounds(untested, np.zeros((0, 2), dtype=int), False, bool(periods))
    labels = model.step if model.time is None else model.time
    named = periods and blocks_of(periods, model)
    starts = np.cumsum([0, *next(iter(model.processes.values())).fit.rows])
    count = int(np.clip(len(labels) // _ROWS_PER_PERIOD, 2, _MOST_PERIODS))
    edges, found = block_edges(len(starts) - 1, count).tolist(), {}
    for target, process in model.processes.items():
        if named and process.sources:
            is_row = model.stack.is_row
            in_periods = block_fit(
                model.terms, process.chosen, process.innovations, is_row, named[0]
            )
        for source, masks in process.sources.items():
            directions = directions_of(process.fit, *masks)
            effect = BlockEffect(process.fit, directions)
            outcome = likeliest_change(effect)
            course, row = (
                strength_by_period(effect, edges, outcome.inflation),
                starts[outcome.after.start],
            )
            if named:
                outcome = compare(BlockEffect(in_periods, directions), *named[1:])
                row = named[0][outcome.after.start]
            values = outcome.kind, int(labels[row]), outcome.p_value, *outcome.strengths, course
            found[source, target] = Change(source, target, False, *values)
    tested = [pair for pair, change in found.items() if _could_matter(change, links[pair])]
    adjusted = q_values(np.array([found[pair].q_value for pair in tested])).tolist()
    q_of, changes = dict(zip(tested, adjusted, strict=True)), []
    for pair, link in links.items():
        q_value = nan if link.status == "untestable" else q_of.get(pair, 1.0)
        change = replace(
            found.get(pair, Change(*pair)), q_value=q_value, changed=q_value < findings.fdr
        )
        if not change.changed:
            shown = change.course if link.detected else None
            change = replace(change, kind="", when=None, course=shown)
            if not named:  # The two sides of a split that was sought always differ somewhat.
                change = replace(change, strength_before=nan, strength_after=nan)
        changes.append(change)
    bounds = labels[np.column_stack([starts[edges[:-1]], starts[edges[1:]] - 1])]
    return PeriodBounds(changes, bounds, model.time is not None, bool(named))


def _could_matter(change: Change, link: Link) -> bool:
    """A mirror image changes with its original, which says it better."""
    is_strong = max(change.strength_before, change.strength_after) > _NOTICEABLE
    return (is_strong or link.p_value < _EVIDENT) and not link.why_weak.startswith("mirror")
