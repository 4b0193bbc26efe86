"""A diagnosis in sentences."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from fedgc.core.messages import listed
from fedgc.diagnosis.upsets.evidence import Notice
from fedgc.diagnosis.upsets.server.events import Event

if TYPE_CHECKING:
    from fedgc.diagnosis.upsets.result import Diagnosis

# A model looks stale if this share of so many last rows alarm: most of a few, or many of many.
_STALE_ALARMS = {100: 0.8, 2000: 0.1}
# A fault moves a few tags, and a new way of running moves many.
_STALE_TAGS = 0.2
_CURE = (
    "If that is a new way of running and no fault, the model is stale: accept a stretch of it, or "
    "add one to the normal rows and fit again."
)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def standing(diagnosis: Diagnosis) -> list[Notice]:
    return [x for x in diagnosis.verdict.notices if x.end is None and not x.is_accepted]


def present(diagnosis: Diagnosis) -> list[Event]:
    """The events that reach into its own rows."""
    stamps = diagnosis.verdict.stamps
    return [event for event in diagnosis.verdict.events if len(stamps) and event.last >= stamps[0]]


def headline(diagnosis: Diagnosis) -> str:
    events, alarm = present(diagnosis), diagnosis.alarm[diagnosis.verdict.known.any(axis=0)]
    line = "No later row has a reading." if len(diagnosis.alarm) else "There are no new rows."
    if len(alarm):
        line = (
            f"{counted(len(events), 'event') if events else 'No events'} in "
            f"{counted(len(alarm), 'later row')}, of which {alarm.mean():.1%} alarm."
        )
    if events:
        firm = sum(event.firm for event in events)
        line += f" {firm or 'None'} {'are' if firm > 1 else 'is'} firm."
    if count := len(standing(diagnosis)):
        line += f" {counted(count, 'tag')} {'stands' if count == 1 else 'stand'} at a new level."
    if diagnosis.left_out:
        line += " Some data was not checked: see the warnings."
    return line


def assurance(diagnosis: Diagnosis) -> str:
    """What would have been seen."""
    table = diagnosis.normal.sensitivity(diagnosis.verdict.false_alarms)
    table = table.dropna(subset="deviations")
    if table.empty:
        return "This model cannot say how large a step it would have seen."
    worst = table.loc[table["deviations"].idxmax()]
    units = f", or {worst['step']:.3g} in its own units" if np.isfinite(worst["step"]) else ""
    least = f"{worst['deviations']:.2g}" if np.isfinite(worst["deviations"]) else "over 100"
    return (
        f"A lasting step would have been seen from {table['deviations'].median():.2g} standard "
        f"deviations in the median tag, and from {least} in the least sensitive, "
        f"{worst['sensor']} of {worst['process']}{units}."
        + " That holds only where a tag had readings."
        * bool(diagnosis.left_out)
    )


def gaps(diagnosis: Diagnosis) -> Iterator[str]:
    if found := diagnosis.gaps:
        start, end = map(diagnosis.moment, max(found, key=lambda gap: gap[1] - gap[0]))
        others = f", nor in {counted(len(found) - 1, 'shorter gap')}" * (len(found) > 1)
        yield f"There are no rows from {start} to {end}{others}. Trouble then goes unseen."


def staleness(diagnosis: Diagnosis) -> Iterator[str]:
    recent, moved = diagnosis.verdict.recent, len(standing(diagnosis))
    tags = sum(len(own.sensors) for own in diagnosis.normal.server.watched.values())
    for rows, share in _STALE_ALARMS.items():
        if len(recent) >= rows and recent[-rows:].mean() >= share:
            found = recent[-rows:].mean()
            yield f"{found:.0%} of the {rows:,} rows up to the last row alarm. {_CURE}"
            return
    if moved > 1 and moved >= _STALE_TAGS * tags:
        yield f"{moved} of the {tags} tags stand at a new level. {_CURE}"


def event_sentence(diagnosis: Diagnosis, event: Event) -> str:
    rival = f", or else in {event.runner_up}" if event.runner_up and not event.is_clear else ""
    began = "began" if event.firm else "may have begun"
    clauses = [
        f"At {diagnosis.moment(event.first)}, trouble {began} "
        f"in {event.root} (most plainly in {listed(event.sensors)}){rival}"
    ]
    if event.path:
        clauses.append(f"it spread to {listed([target for _, target in event.path])}")
    if event.unexplained:
        clauses.append(f"{listed(event.unexplained)} alarmed too")
    if event.id in diagnosis.accepted:
        clauses.append("it was accepted as normal")
    elif event.is_open:
        clauses.append("it is still open")
    elif event.last > event.first:
        clauses.append(f"the alarm lasted until {diagnosis.moment(event.last)}")
    return f"{'; '.join(clauses)}."


def notice_sentences(diagnosis: Diagnosis) -> list[str]:
    """Of those that stand, the furthest from normal first."""
    notices = sorted(
        standing(diagnosis), key=lambda x: -np.nan_to_num(abs(x.deviations), nan=np.inf)
    )
    return [_notice_sentence(diagnosis, notice) for notice in notices]


def _notice_sentence(diagnosis: Diagnosis, notice: Notice) -> str:
    level = "a new level"
    if np.isfinite(notice.level):
        level = f"{notice.level:.4g}, where {notice.normal:.4g} is normal"
    size = f" ({notice.deviations:+.3g} deviations)" if np.isfinite(notice.deviations) else ""
    return (
        f"Since about {diagnosis.moment(notice.start)}, {notice.sensor} of {notice.process} has "
        f"stayed at {level}{size}." + " Its latest readings are normal again." * notice.is_back
    )


def path_text(event: Event) -> str:
    """The tree as chains, such as ``a → b → c; a → d``."""
    chains: list[Sequence[str]] = [[event.root]]
    for source, target in event.path:
        ends = [chain[-1] for chain in chains]
        if source in ends:
            chains[ends.index(source)] = [*chains[ends.index(source)], target]
        else:
            chains.append([source, target])
    return "; ".join(" → ".join(chain) for chain in chains)
