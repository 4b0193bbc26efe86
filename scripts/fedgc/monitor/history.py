"""A history: a folder in which one call of the monitor carries on from the calls before it.

Daily files that go through a history give the results of one long file. The rows that a call adds
are a *chunk*, which is stored in the folder's ``state/`` with a *checkpoint* of the monitor after
it. A call starts from the last checkpoint, so it takes no longer as the history grows. Readings
that arrive late make it go back to the checkpoint before them, and check all rows since again.

One file, the *index*, lists the chunks, the ended events and the periods that the user accepted
as normal. A change takes effect when that file is replaced, so a call that is killed loses nothing.

Hold `lock_history` while you use a `History`. The entry points are:

- `extend_history`, then `finish_call`, for ``fedgc diagnose`` and ``fedgc combine``;
- `extend_site_history` for ``fedgc site``;
- `accept_period` and `undo_acceptance` for ``fedgc accept``.

See docs/monitoring.md.
"""

import hashlib
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd

from fedgc.core.arrays import Matrix
from fedgc.core.codec import load_dataclass, save_dataclass
from fedgc.core.messages import FedGCError, join_first, progress
from fedgc.core.storage import table_text
from fedgc.core.time_axis import TimeAxis
from fedgc.monitor.diagnosis import Diagnosis, FirmLinks, counted, score_table, skipped_rows_warning
from fedgc.monitor.model import Acceptance, SiteModel
from fedgc.monitor.new_data import NewData, NewDataNotes, SiteModels, load_new_data, save_new_data
from fedgc.monitor.plant_model import MonitorState, PlantMonitor
from fedgc.monitor.root_cause import Event
from fedgc.monitor.score import SiteState, accept_rows, score_site, site_interval
from fedgc.monitor.server import MonitorResult
from fedgc.monitor.server_model import PlantScores, server_interval
from fedgc.monitor.signals import mark_if_accepted
from fedgc.settings import DiagnoseSettings

STATE = "state"
ACCEPTED_COLUMNS = ["start", "end", "event", "processes", "recorded", "undone"]
# The history's page shows no more than this, so that it takes no longer as the history grows.
_RECENT_CALLS = 31
_RECENT_ROWS = 50_000
# For the same reason, only the end of scores.csv is compared with what was written.
_CHECKED_BYTES = 256
_CURE = "Restore the folder from a backup, or check the files again into a new one."

# Readings as `NewData`, or in a server's history the sites' scores as `PlantScores`.
Rows = Any
# It checks rows from a state. A site gives no verdict.
CheckStep = Callable[[Rows, MonitorState], tuple[MonitorResult | None, MonitorState]]


@dataclass(frozen=True, kw_only=True)
class Chunk:
    """The rows that one call added.

    Attributes
    ----------
    number : names the chunk's files, and is never used again
    first, last : the stamps of its first and last row
    digest : a hash of its values, by which rows without dates are recognised
    ended : how many events had ended by its last row
    """

    number: int
    first: int
    last: int
    rows: int
    digest: str
    ended: int


@dataclass(frozen=True)
class Checkpoint:
    """The monitor after a chunk. The events that had ended are stored once, in the index."""

    state: MonitorState
    verdict: MonitorResult | None


@dataclass(frozen=True, kw_only=True)
class AcceptedPeriod:
    """A period that the user accepted as normal.

    Attributes
    ----------
    first, last : the stamps of its ends
    event : the id of the event by which it was named, or 0
    models : by process, the name of the model to which it applies
    rooms : by process, how it raises that model's alarm limits
    recorded, undone : when it was accepted, and when that was taken back
    """

    first: int
    last: int
    event: int
    models: dict[str, str]
    rooms: dict[str, Acceptance]
    recorded: str
    undone: str = ""


@dataclass(frozen=True)
class ScoresMark:
    """Where a chunk's lines end in scores.csv, and a hash of the bytes just before that place."""

    size: int
    digest: str


@dataclass(frozen=True, kw_only=True)
class HistoryIndex:
    """What a history holds.

    Attributes
    ----------
    command : diagnose, site or combine
    ended : the events that have ended
    told : the firm events that a finished call has reported, as `firm_event_keys` names them
    written : a mark for each of the first chunks, whose lines are in scores.csv
    """

    command: str
    processes: list[str]
    is_dated: bool
    zone: str | None
    chunks: list[Chunk] = field(default_factory=list)
    ended: list[Event] = field(default_factory=list)
    accepted: list[AcceptedPeriod] = field(default_factory=list)
    told: list[str] = field(default_factory=list)
    written: list[ScoresMark] = field(default_factory=list)

    @property
    def kind(self) -> tuple[str, list[str], bool, str | None]:
        """What every call into one history must share."""
        return self.command, self.processes, self.is_dated, self.zone

    @property
    def axis(self) -> TimeAxis:
        return TimeAxis(self.is_dated, self.zone)

    @property
    def in_force(self) -> list[AcceptedPeriod]:
        """The acceptances that have not been undone."""
        return [period for period in self.accepted if not period.undone]

    def describe(self) -> str:
        """Put the history's `kind` into words."""
        clock = "times in UTC" if self.zone else "local times" if self.is_dated else "no dates"
        processes = join_first(self.processes, len(self.processes))
        return f"fedgc {self.command} on {processes}, with {clock}"


@dataclass(frozen=True)
class AddedRows:
    """How a call's rows met the history's.

    Attributes
    ----------
    rows : all of the call's rows, with the stamps that they have in the history
    seen : how many of them were skipped, as checked before
    is_backfill : whether they added readings from before the history's end
    """

    rows: Rows
    seen: int
    is_backfill: bool

    def warnings(self) -> Iterator[str]:
        if self.seen:
            yield skipped_rows_warning(self.seen)
        elif self.is_backfill:
            yield (
                "These rows add readings from before the history's end, so all rows since were "
                "checked again. Their events may have other ids now."
            )


@dataclass(frozen=True)
class HistoryUpdate:
    """What a call found.

    Attributes
    ----------
    own : the diagnosis of the call's new rows, with every event so far
    recent : that of the last calls' rows, for the history's own tables and page
    marks : where each chunk's lines end in scores.csv
    """

    own: Diagnosis
    recent: Diagnosis
    marks: list[ScoresMark]


class History:
    """The files of one history. Use it only inside `lock_history`.

    Attributes
    ----------
    model_path : where the caller keeps the model of the last call, for ``fedgc accept``
    """

    def __init__(self, folder: Path, wanted: HistoryIndex | None = None):
        """Open a history. A new one starts as `wanted`, and an old one must be of its kind."""
        self.folder = folder
        self.model_path = folder / STATE / "model.npz"
        if wanted and not _index_path(folder).exists():
            self.index = wanted
            return
        self.index = load_dataclass(_index_path(folder), "history", HistoryIndex, _CURE)
        if wanted and wanted.kind != self.index.kind:
            raise FedGCError(
                f"{folder} is a history of {self.index.describe()}, and this call is one of "
                f"{wanted.describe()}. Give --history another folder."
            )

    def commit(self, **changes: Any) -> None:
        """Change fields of the index, and replace its file in one step."""
        self.index = replace(self.index, **changes)
        save_dataclass(_index_path(self.folder), "history", self.index)

    def add(self, rows: Rows, interval: float, check: CheckStep) -> AddedRows:
        """Check and store what is new in the `rows`.

        If they add a reading from before the history's end, all rows since are checked again.
        """
        chunks = self.index.chunks
        if not rows.is_dated:
            rows = self._number_rows(rows)
        touched = self.chunks_between(rows.stamps[0], rows.stamps[-1], interval)
        known = [self._load_rows(chunk) for chunk in chunks[touched]]
        is_new = rows.stamps > (chunks[-1].last + interval / 2 if chunks else -np.inf)
        merged = rows.take(~is_new).after(known, interval)
        if merged.count_readings() > sum(part.count_readings() for part in known):
            parts = [rows.after(known, interval), *chunks[touched.stop :]]
            self._replace_chunks(touched.start, parts, check)
            # Rows that gained a reading were not skipped.
            return AddedRows(rows, seen=0, is_backfill=True)
        if is_new.any():
            self._replace_chunks(len(chunks), [rows.take(is_new)], check)
        return AddedRows(rows, seen=int(np.sum(~is_new)), is_backfill=False)

    def chunks_between(self, first: int, last: int, interval: float = 0) -> slice:
        """Find the chunks that overlap two stamps. If none does, the slice marks the place."""
        chunks = self.index.chunks
        start = sum(chunk.last < first - interval / 2 for chunk in chunks)
        stop = sum(chunk.first <= last + interval / 2 for chunk in chunks)
        return slice(start, stop)

    def rows_in(self, chunks: Sequence[Chunk]) -> Rows:
        """Load the rows of one or more chunks, as one."""
        *earlier, last = map(self._load_rows, chunks)
        return last.after(earlier, 0) if earlier else last

    def verdict_of(self, chunk: Chunk) -> MonitorResult:
        """Load a chunk's scores. A site's history has none."""
        verdict = self._load_checkpoint(chunk).verdict
        assert verdict is not None
        return verdict

    def latest_state(self) -> MonitorState:
        return self.state_before(len(self.index.chunks))

    def state_before(self, place: int) -> MonitorState:
        """Load the monitor's state before the chunk at this place, which may be the next one."""
        if not place:
            return MonitorState()
        chunk = self.index.chunks[place - 1]
        return _with_ended(self._load_checkpoint(chunk).state, self.index.ended[: chunk.ended])

    def _replace_chunks(self, place: int, parts: list[Rows | Chunk], check: CheckStep) -> None:
        """Check these rows, and the rows of these chunks, in place of all chunks from `place`."""
        old = self.index.chunks
        chunks = old[:place]
        state = self.state_before(place)
        ended: list[Event] = []
        first_number = max((chunk.number for chunk in old), default=0) + 1
        for number, part in enumerate(progress(parts, "earlier calls", leave=False), first_number):
            rows = self._load_rows(part) if isinstance(part, Chunk) else part
            verdict, state = check(rows, state)
            ended = state.server.tally.ended if state.server else []
            chunk = Chunk(
                number=number,
                first=int(rows.stamps[0]),
                last=int(rows.stamps[-1]),
                rows=len(rows.stamps),
                digest=_hash_rows(rows),
                ended=len(ended),
            )
            if verdict and verdict.revised is not None:
                self._revise_scores(chunks, verdict.revised)
            self._save_chunk(chunk, rows, state, verdict)
            chunks.append(chunk)
        self.commit(chunks=chunks, ended=ended, written=self.index.written[:place])
        for chunk in old[place:]:
            self._rows_path(chunk).unlink()
            self._checkpoint_path(chunk).unlink()

    def _revise_scores(self, chunks: Sequence[Chunk], revised: Matrix) -> None:
        """Replace the last scores of these chunks, where later rows have changed them.

        That happens when a file ends in the run-down before a stop, or in what looked like one.
        """
        for place in reversed(range(len(chunks))):
            if not revised.size:
                return
            checkpoint = self._load_checkpoint(chunks[place])
            assert checkpoint.verdict is not None
            scores = checkpoint.verdict.scores.copy()
            rows = min(scores.shape[1], revised.shape[1])
            scores[:, -rows:] = revised[:, -rows:]
            revised = revised[:, :-rows]
            if not np.array_equal(scores, checkpoint.verdict.scores):
                # The index goes first, so that scores.csv is mended even if the call is killed.
                self.commit(written=self.index.written[:place])
                checkpoint = replace(checkpoint, verdict=replace(checkpoint.verdict, scores=scores))
                save_dataclass(self._checkpoint_path(chunks[place]), "history", checkpoint)

    def _number_rows(self, rows: Rows) -> Rows:
        """Let rows without dates follow the history's, unless they begin as an earlier call did."""
        chunks = self.index.chunks
        # A site with a history of its own has numbered its rows already.
        if not chunks or (isinstance(rows, PlantScores) and rows.stamps[0]):
            return rows
        lengths = {chunk.rows for chunk in chunks}
        digests = {length: _hash_rows(rows.take(slice(length))) for length in lengths}
        repeated = (chunk.first for chunk in chunks if chunk.digest == digests[chunk.rows])
        first = next(repeated, chunks[-1].last + 1)
        return rows.shifted(first - int(rows.stamps[0]))

    def _save_chunk(
        self, chunk: Chunk, rows: Rows, state: MonitorState, verdict: MonitorResult | None
    ) -> None:
        if isinstance(rows, NewData):
            save_new_data(self._rows_path(chunk), rows)
        else:
            save_dataclass(self._rows_path(chunk), "history", rows)
        if verdict:
            verdict = replace(verdict, events=[], notices=[], stops=[], revised=None)
        checkpoint = Checkpoint(_with_ended(state, []), verdict)
        save_dataclass(self._checkpoint_path(chunk), "history", checkpoint)

    def _load_rows(self, chunk: Chunk) -> Rows:
        if self.index.command == "combine":
            return load_dataclass(self._rows_path(chunk), "history", PlantScores, _CURE)
        return load_new_data(self._rows_path(chunk))

    def _load_checkpoint(self, chunk: Chunk) -> Checkpoint:
        return load_dataclass(self._checkpoint_path(chunk), "history", Checkpoint, _CURE)

    def _rows_path(self, chunk: Chunk) -> Path:
        ending = "npz" if self.index.command == "combine" else "parquet"
        return self.folder / STATE / f"{chunk.number:06}.rows.{ending}"

    def _checkpoint_path(self, chunk: Chunk) -> Path:
        return self.folder / STATE / f"{chunk.number:06}.npz"


# Opening a history, and adding a call's rows


@contextmanager
def lock_history(folder: Path) -> Iterator[None]:
    """Make other calls on this folder wait. The system frees the lock of a call that is killed."""
    # The import is slow, and most calls have no history.
    from filelock import FileLock, Timeout

    (folder / STATE).mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / STATE / "lock")
    try:
        lock.acquire(timeout=1)
    except Timeout:
        logging.getLogger("fedgc").warning("Waiting for another call on %s to finish.", folder)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def is_history(folder: Path) -> bool:
    return _index_path(folder).is_file()


def open_history(folder: Path, command: str, processes: list[str], rows: Rows) -> History:
    """Open the history to which a `command` adds these `rows`, or start a new one."""
    wanted = HistoryIndex(
        command=command, processes=processes, is_dated=rows.is_dated, zone=rows.zone
    )
    return History(folder, wanted)


def extend_history(
    history: History, normal: PlantMonitor, rows: Rows, settings: DiagnoseSettings, links: FirmLinks
) -> HistoryUpdate:
    """Check a call's rows after the history's, store them, and bring scores.csv up to date.

    Report the result, and then call `finish_call`.
    """
    has_readings = isinstance(rows, NewData)
    normal = replace(normal, sites=_with_acceptances(normal.sites, history) if has_readings else {})
    interval = server_interval(normal.server, rows.stamps, rows.is_dated)

    def check(part: Rows, state: MonitorState) -> tuple[MonitorResult, MonitorState]:
        if has_readings:
            return normal.check(part, settings, links, state)
        return normal.judge(part, settings, links, state)

    added = history.add(rows, interval, check)
    notes = added.rows.notes if has_readings else NewDataNotes(zone=rows.zone)
    notes = notes.with_warning(*added.warnings(), *_lapsed_warnings(normal.sites, history))
    marks = _append_scores(history, normal)
    stamps = added.rows.stamps
    first_new = stamps[added.seen] if added.seen < len(stamps) else stamps[-1] + interval
    return HistoryUpdate(
        own=_diagnosis_between(history, normal, notes, first_new, stamps[-1]),
        recent=_recent_diagnosis(history, normal, notes),
        marks=marks,
    )


def finish_call(history: History, update: HistoryUpdate) -> None:
    """Record that a call's firm events have been reported.

    This comes last of all, so that the next call raises the alert that a killed one could not.
    """
    told = sorted({*history.index.told, *firm_event_keys(update.own)})
    history.commit(written=update.marks, told=told)


def firm_event_keys(diagnosis: Diagnosis) -> dict[str, int]:
    """Return the id of each firm event that is not accepted, under a key of its start and root.

    Unlike the id, the key stays the same when rows are checked again.
    """
    events = (x for x in diagnosis.verdict.events if x.firm and x.id not in diagnosis.accepted)
    return {f"{event.first} {event.root}": event.id for event in events}


def extend_site_history(
    history: History, model: SiteModel, rows: NewData
) -> tuple[SiteModel, NewData, SiteState | None, list[str]]:
    """Add a site's rows to its own history, and return what `score_site` needs for its message.

    That is the model with its acceptances, the rows of every chunk that the call touches, and the
    state before those, followed by the warnings. The message thus covers rows that were checked
    before too, so that one that was lost can be made again.
    """
    process = model.process
    interval = site_interval(model, rows)
    models = _with_acceptances({process: model}, history)
    model = models[process]

    def check(part: NewData, state: MonitorState) -> tuple[None, MonitorState]:
        _, site_state = score_site(model, part, state.sites.get(process))
        return None, MonitorState({process: site_state})

    added = history.add(rows, interval, check)
    warnings = [*added.warnings(), *_lapsed_warnings(models, history)]
    touched = history.chunks_between(added.rows.stamps[0], added.rows.stamps[-1], interval)
    chunks = history.index.chunks[touched]
    if not chunks:
        return model, added.rows, None, warnings
    state = history.state_before(touched.start).sites.get(process)
    return model, history.rows_in(chunks), state, warnings


def _index_path(folder: Path) -> Path:
    return folder / STATE / "index.npz"


def _with_ended(state: MonitorState, ended: list[Event]) -> MonitorState:
    """Replace a state's list of ended events, which checkpoints do not store."""
    if state.server is None:
        return state
    tally = replace(state.server.tally, ended=ended)
    return replace(state, server=replace(state.server, tally=tally))


def _hash_rows(rows: Rows) -> str:
    return hashlib.sha256(b"".join(values.tobytes() for values in rows.contents())).hexdigest()[:20]


# Periods that are accepted as normal


def accept_period(
    history: History, models: SiteModels, period: tuple[int, int] | None, event_id: int
) -> AcceptedPeriod:
    """Accept a period for all processes, or without one an event for the processes in it."""
    if period is None:
        server = history.latest_state().server
        events = {event.id: event for event in server.events} if server else {}
        if event_id not in events:
            raise FedGCError(
                f"{history.folder} has no event {event_id}. Give an id from its events.csv, or "
                "--start and --end."
            )
        event = events[event_id]
        period = event.first, event.last
        models = {process: models[process] for process in event.members}
    first, last = period
    acceptances = _learn_acceptances(history, models, first, last)
    if not acceptances:
        raise FedGCError(
            f"{history.folder} has no readings in that period. Check it, or first check the files "
            "that hold it into this history."
        )
    accepted = AcceptedPeriod(
        first=first,
        last=last,
        event=event_id,
        models={process: models[process].name for process in acceptances},
        rooms=acceptances,
        recorded=_now(),
    )
    history.commit(accepted=[*history.index.accepted, accepted])
    return accepted


def undo_acceptance(
    history: History, period: tuple[int, int] | None, event_id: int
) -> AcceptedPeriod:
    """Take back the acceptances of an event or of exactly this period, or else the latest one."""
    in_force = history.index.in_force
    if period or event_id:
        chosen = [x for x in in_force if 0 < event_id == x.event or (x.first, x.last) == period]
    else:
        chosen = in_force[-1:]
    if not chosen:
        raise FedGCError(
            f"There is no such acceptance to undo. {history.folder / 'accepted.csv'} lists any "
            "that there are: give its event, or its start and end."
        )
    accepted = [
        replace(each, undone=_now()) if any(each is x for x in chosen) else each
        for each in history.index.accepted
    ]
    history.commit(accepted=accepted)
    return chosen[-1]


def accepted_table(index: HistoryIndex) -> pd.DataFrame:
    """Build the table of accepted.csv, which keeps the acceptances that were undone too."""
    rows = [
        (x.first, x.last, str(x.event or ""), ", ".join(x.rooms), x.recorded, x.undone)
        for x in index.accepted
    ]
    table = pd.DataFrame(rows, columns=ACCEPTED_COLUMNS)
    for name in "start", "end":
        table[name] = index.axis.labels(table[name]).map(str)
    return table


def _learn_acceptances(
    history: History, models: SiteModels, first: int, last: int
) -> dict[str, Acceptance]:
    """Learn how far the limits must rise, for each process that has readings in the period."""
    chunks = history.index.chunks[history.chunks_between(first, last)]
    if not chunks:
        return {}
    rows = history.rows_in(chunks)
    rows = rows.take((first <= rows.stamps) & (rows.stamps <= last))
    return {
        process: acceptance
        for process, model in models.items()
        for acceptance in accept_rows(model, rows).accepted[len(model.accepted) :]
    }


def _with_acceptances(models: SiteModels, history: History) -> dict[str, SiteModel]:
    """Add to each model the history's acceptances that were made for that very model."""
    result = {}
    for process, model in models.items():
        name = model.name
        own = [x.rooms[process] for x in history.index.in_force if x.models.get(process) == name]
        result[process] = replace(model, accepted=[*model.accepted, *own])
    return result


def _lapsed_warnings(models: SiteModels, history: History) -> Iterator[str]:
    """Warn of the acceptances that were made for other models, and so do not apply."""
    names = {(process, model.name) for process, model in models.items()}
    count = sum(not names.issuperset(x.models.items()) for x in history.index.in_force)
    if count:
        yield (
            f"The model has changed, so it lacks {counted(count, 'acceptance')} of accepted.csv. "
            "Accept such a period again, or undo it."
        )


def _is_accepted(event: Event, index: HistoryIndex) -> bool:
    """Tell whether an event began in a period that is accepted for its root."""
    return any(x.first <= event.first <= x.last and event.root in x.rooms for x in index.in_force)


def _now() -> str:
    return datetime.now().astimezone().isoformat(" ", "seconds")


# What a history shows


def current_diagnosis(history: History, normal: PlantMonitor) -> Diagnosis:
    """Show the last calls' rows and every event, under the acceptances that are in force."""
    normal = replace(normal, sites=_with_acceptances(normal.sites, history))
    return _recent_diagnosis(history, normal, NewDataNotes())


def _recent_diagnosis(history: History, normal: PlantMonitor, notes: NewDataNotes) -> Diagnosis:
    newest_first = history.index.chunks[::-1][:_RECENT_CALLS]
    count = np.searchsorted(np.cumsum([chunk.rows for chunk in newest_first]), _RECENT_ROWS)
    first = newest_first[max(int(count) - 1, 0)].first
    last = newest_first[0].last
    return _diagnosis_between(history, normal, replace(notes, labels={}), first, last)


def _diagnosis_between(
    history: History, normal: PlantMonitor, notes: NewDataNotes, first: int, last: int
) -> Diagnosis:
    """Put together the diagnosis of the rows between two stamps, with all events and notices."""
    index = history.index
    chunks = index.chunks[history.chunks_between(first, last)] or index.chunks[-1:]
    verdicts = [history.verdict_of(chunk) for chunk in chunks]
    latest = verdicts[-1]
    stamps = np.concatenate([x.stamps for x in verdicts])
    rows = (first <= stamps) & (stamps <= last)
    server = history.latest_state().server
    assert server is not None
    left_out = latest.left_out + [
        f"From {index.axis.format_period(chunk.first, chunk.last)}: {line}"
        for chunk, verdict in zip(chunks[:-1], verdicts, strict=False)
        for line in verdict.left_out
        if line not in latest.left_out
    ]
    notices = list(server.tail.notices)
    if normal.sites:
        notices = [mark_if_accepted(normal.sites[x.process], x) for x in notices]
    verdict = replace(
        latest,
        stamps=stamps[rows],
        scores=np.hstack([x.scores for x in verdicts])[:, rows],
        known=np.hstack([x.known for x in verdicts])[:, rows],
        events=server.events,
        notices=notices,
        stops=server.tail.stops,
        recent=server.recent,
        warnings=[*latest.warnings, *left_out],
        left_out=left_out if rows.any() else [],
    )
    return Diagnosis(
        verdict=verdict,
        normal=normal,
        notes=replace(notes, zone=index.zone),
        later=history.rows_in(chunks).take(rows) if normal.sites else None,
        end_before=max((x.last for x in index.chunks if x.last < first), default=None),
        accepted=frozenset(x.id for x in verdict.events if _is_accepted(x, index)),
    )


def _append_scores(history: History, normal: PlantMonitor) -> list[ScoresMark]:
    """Bring scores.csv up to date. If it has been changed or lost, it is written anew."""
    index = history.index
    marks = list(index.written)
    notes = NewDataNotes(zone=index.zone)
    with (history.folder / "scores.csv").open("a+b") as file:
        if marks and _mark_at(file, marks[-1].size) != marks[-1]:
            marks = []
        file.truncate(marks[-1].size if marks else 0)
        for chunk in index.chunks[len(marks) :]:
            part = Diagnosis(verdict=history.verdict_of(chunk), normal=normal, notes=notes)
            file.write(table_text(score_table(part), not marks).encode())
            marks.append(_mark_at(file, file.seek(0, 2)))
    return marks


def _mark_at(file: BinaryIO, size: int) -> ScoresMark:
    start = file.seek(max(size - _CHECKED_BYTES, 0))
    return ScoresMark(size, hashlib.sha256(file.read(size - start)).hexdigest()[:12])
