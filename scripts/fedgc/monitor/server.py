"""The server's verdict on later rows.

The files that pass between diagnosis's steps, and between owners.
"""

from collections.abc import Collection, Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from fedgc.core.arrays import Indices, Mask, Matrix
from fedgc.core.codec import load_dataclass, save_dataclass
from fedgc.core.messages import listing
from fedgc.monitor.messages import Notice, SiteScores, latest_of
from fedgc.monitor.model import SiteNormal
from fedgc.monitor.root_cause import LEAD_IN, OPENING_ROWS, Event, EventGrouping, EventTally
from fedgc.monitor.server_model import (
    WINDOW_ENDS,
    Gathered,
    ServerNormal,
    interval_between,
    rate_warnings,
)
from fedgc.settings import DiagnoseSettings

# An onset looks this far ahead, so the last rows are judged again when more have come.
_UNSETTLED_ROWS = 2 * OPENING_ROWS
# The past that blame needs for the first of those rows.
_CONTEXT_ROWS = int(WINDOW_ENDS[-1]) + LEAD_IN
# The longest stretch that the warning of a stale model looks at.
_RECENT_ROWS = 2000


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """
    Attributes
    ----------
    scores : (processes, rows), which alarm above 1; 0 where a process has no reading
    known : (processes, rows) where it has one
    events, notices : all so far, those of earlier rows too
    recent : whether each of the last rows so far alarmed
    left_out : the warnings that tell of data that was not checked
    """

    processes: list[str]
    stamps: Indices
    is_dated: bool
    false_alarms: float
    scores: Matrix
    known: Mask
    events: list[Event]
    notices: list[Notice]
    recent: Mask
    warnings: list[str]
    left_out: list[str]

    def without_rows(self) -> "Verdict":
        scores, known = self.scores[:, :0], self.known[:, :0]
        return replace(self, stamps=self.stamps[:0], scores=scores, known=known, left_out=[])


@dataclass(frozen=True, kw_only=True)
class ServerState:
    """Where judging stands. The `tally` is as it was before the `unsettled` last rows of `tail`."""

    models: dict[str, str]
    tail: Gathered
    unsettled: int
    tally: EventTally
    recent: Mask

    @property
    def events(self) -> list[Event]:
        events = (x for x in (*self.tally.ended, *self.tally.provisional) if x.id)
        return sorted(events, key=lambda x: (x.first, x.id))


def judge(
    model: ServerNormal,
    rows: Gathered,
    settings: DiagnoseSettings,
    links: Collection[tuple[str, str]] = (),
    state: ServerState | None = None,
) -> tuple[Verdict, ServerState]:
    """The `rows` follow those of `state`. A path may also follow the known `links`."""
    thresholds = np.array([*model.thresholds(settings.false_alarms).values()])[:, None]
    interval = interval_between(model, rows.stamps, rows.is_dated)
    whole, start, tally, recent = rows, 0, EventTally(), np.zeros(0, bool)
    if state and state.models == model.models:
        whole, tally = rows.after([state.tail], interval), _copied(state.tally)
        start, recent = len(state.tail.stamps) - state.unsettled, state.recent
    elif state:
        # Another model's scores do not carry on, but its events and notices are not forgotten.
        end, tally = int(state.tail.stamps[-1]), _ended(state)
        ended = [replace(x, end=end) if x.end is None else x for x in state.tail.notices]
        whole = replace(rows, notices=[*ended, *rows.notices])
    grouping, count = EventGrouping(model, whole, thresholds, links, interval), len(whole.stamps)
    settled = max(count - _UNSETTLED_ROWS, start)
    grouping.advance(tally, start, settled)
    grouping.advance(present := _copied(tally), settled, count)
    scores, notices = rows.score / thresholds, latest_of(whole.notices)
    recent = np.append(recent, scores.max(axis=0) > 1)[-_RECENT_ROWS:]
    state = ServerState(
        models=model.models,
        tail=replace(whole.take(slice(max(settled - _CONTEXT_ROWS, 0), None)), notices=notices),
        unsettled=count - settled,
        tally=replace(tally, provisional=present.open + present.ended[len(tally.ended) :]),
        recent=recent,
    )
    return Verdict(
        processes=list(model.models),
        stamps=rows.stamps,
        is_dated=rows.is_dated,
        false_alarms=settings.false_alarms,
        scores=scores,
        known=rows.known,
        events=state.events,
        notices=notices,
        recent=recent,
        warnings=[*rows.left_out, *_cautions(model, rows, settings.false_alarms)],
        left_out=rows.left_out,
    ), state


def _copied(tally: EventTally) -> EventTally:
    return EventTally(list(tally.ended), deepcopy(tally.open), tally.count)


def _ended(state: ServerState) -> EventTally:
    last = [replace(event, is_open=False) for event in state.tally.provisional if event.id]
    return EventTally(
        [*state.tally.ended, *last], [], max([state.tally.count, *(x.id for x in last)])
    )


def _cautions(model: ServerNormal, rows: Gathered, rate: float) -> Iterator[str]:
    learned = [x.rows for x in model.tails] + [x.rows for x in model.watched.values()]
    yield from rate_warnings(min(learned), rate)
    if old := [name for name in model.models if name not in model.watched]:
        yield (
            f"The model of {listing(old)} is from an earlier release. It can miss even gross "
            "faults, and cannot say which. Fit it again."
        )
    if rows.dulled:
        yield (
            f"Lasting trouble has raised the limits of {listing(rows.dulled)}, so only a larger "
            "step than usual would be seen there. They sink again once it is calm."
        )


Stored = TypeVar("Stored", SiteScores, SiteNormal, Verdict)

MONITOR_FILE_KINDS = {
    SiteScores: "diagnosis message",
    SiteNormal: "site model",
    Verdict: "diagnosis verdict",
}


def save_monitor_file(path: Path, content: Stored) -> None:
    save_dataclass(path, MONITOR_FILE_KINDS[type(content)], content)


def load_monitor_file(path: Path, expected: type[Stored]) -> Stored:
    cure = "Have it made again, and use it unchanged."
    return load_dataclass(path, MONITOR_FILE_KINDS[expected], expected, cure)
