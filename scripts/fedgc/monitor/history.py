"""What a history holds. Replacing this one file commits a change: a killed call loses nothing.

A history's own files: the rows of every call, and where checking stood after each.

The periods that a history's user has taken as normal.

What a history shows: a diagnosis of some of its rows, and the scores of all.
"""

import hashlib
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
from filelock import FileLock, Timeout

from fedgc.core.codec import load_dataclass, save_dataclass
from fedgc.core.messages import FedGCError, listing, progress
from fedgc.core.time_axis import index_of
from fedgc.monitor.diagnosis import Diagnosis, counted, score_lines, seen_before
from fedgc.monitor.model import Acceptance, SiteNormal
from fedgc.monitor.new_data import Later, LaterNotes, load_later, save_later
from fedgc.monitor.plant_model import Normal, State
from fedgc.monitor.root_cause import Event
from fedgc.monitor.score import accept_rows
from fedgc.monitor.server import Verdict
from fedgc.monitor.server_model import Gathered
from fedgc.monitor.signals import with_acceptance


@dataclass(frozen=True, kw_only=True)
class Chunk:
    """The rows that one call added.

    Attributes
    ----------
    number : names its files, and is never used again
    first, last : stamps
    digest : of its values, by which rows without dates are known again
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
    """After a chunk. The events that had ended are in the index, and not in each of these."""

    state: State
    verdict: Verdict | None


@dataclass(frozen=True, kw_only=True)
class Accepted:
    """A period that was taken as normal.

    Attributes
    ----------
    event : the id by which it was named, or 0
    models, rooms : by process, the name of the model that it applies to, and what it adds
    recorded, undone : when
    """

    first: int
    last: int
    event: int
    models: dict[str, str]
    rooms: dict[str, Acceptance]
    recorded: str
    undone: str = ""


@dataclass(frozen=True)
class Written:
    """Where a chunk's lines end in scores.csv, and a digest of the bytes before that place."""

    size: int
    digest: str


@dataclass(frozen=True, kw_only=True)
class Index:
    """
    Attributes
    ----------
    command : diagnose, site or combine
    told : the firm events that a finished call has reported, by start and root
    written : for the first chunks
    """

    command: str
    processes: list[str]
    is_dated: bool
    zone: str | None
    chunks: list[Chunk] = field(default_factory=list)
    ended: list[Event] = field(default_factory=list)
    accepted: list[Accepted] = field(default_factory=list)
    told: list[str] = field(default_factory=list)
    written: list[Written] = field(default_factory=list)

    @property
    def kind(self) -> tuple[str, list[str], bool, str | None]:
        """What every call into one history must share."""
        return self.command, self.processes, self.is_dated, self.zone

    def period(self, first: int, last: int) -> str:
        return " to ".join(map(str, index_of([first, last], self.is_dated, self.zone)))


# `Later` rows, or at a server `Gathered` ones.
Rows = Any
Step = Callable[[Rows, State], tuple[Verdict | None, State]]

STATE = "state"
_CURE = "Restore the folder from a backup, or check the files again into a new one."


@dataclass(frozen=True)
class Added:
    """The `rows` where they lie in the history, how many were `seen`, and if they came late."""

    rows: Rows
    seen: int
    is_backfill: bool


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system frees the lock of a call that is killed."""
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


def index_path(folder: Path) -> Path:
    return folder / STATE / "index.npz"


class History:
    """Use it only while its folder is `locked`."""

    def __init__(self, folder: Path, wanted: Index | None = None):
        """A new history starts as `wanted`, and an old one must be of its kind."""
        self.folder, self.model_path = folder, folder / STATE / "model.npz"
        if wanted and not index_path(folder).exists():
            self.index = wanted
            return
        self.index = index = load_dataclass(index_path(folder), "history", Index, _CURE)
        if wanted and wanted.kind != index.kind:
            raise FedGCError(
                f"{folder} is a history of {_described(index)}, and this call is one of "
                f"{_described(wanted)}. Give --history another folder."
            )

    def commit(self, **changes: Any) -> None:
        self.index = replace(self.index, **changes)
        save_dataclass(index_path(self.folder), "history", self.index)

    def add(self, rows: Rows, interval: float, step: Step) -> Added:
        """Check what is new. Readings from before the end have all later rows checked again."""
        chunks = self.index.chunks
        rows = rows if rows.is_dated else self._placed(rows)
        touched = self.touching(rows.stamps[0], rows.stamps[-1], interval)
        known = [self.rows_of(chunk) for chunk in chunks[touched]]
        is_new = rows.stamps > (chunks[-1].last + interval / 2 if chunks else -np.inf)
        merged = rows.take(~is_new).after(known, interval)
        if merged.count_readings() > sum(part.count_readings() for part in known):
            whole = rows.after(known, interval)
            self._check(touched.start, [whole, *chunks[touched.stop :]], step)
            # Rows that gained a reading were not skipped.
            return Added(rows, 0, True)
        if is_new.any():
            self._check(len(chunks), [rows.take(is_new)], step)
        return Added(rows, int(np.sum(~is_new)), False)

    def touching(self, first: int, last: int, interval: float = 0) -> slice:
        """The chunks that overlap these stamps, or the place between two."""
        chunks, reach = self.index.chunks, interval / 2
        start = sum(chunk.last < first - reach for chunk in chunks)
        return slice(start, sum(chunk.first <= last + reach for chunk in chunks))

    def rows_in(self, chunks: Sequence[Chunk]) -> Rows:
        *earlier, last = map(self.rows_of, chunks)
        return last.after(earlier, 0) if earlier else last

    def rows_of(self, chunk: Chunk) -> Rows:
        if self.index.command == "combine":
            return load_dataclass(self._paths(chunk)[0], "history", Gathered, _CURE)
        return load_later(self._paths(chunk)[0])

    def checkpoint(self, chunk: Chunk) -> Checkpoint:
        return load_dataclass(self._paths(chunk)[1], "history", Checkpoint, _CURE)

    def latest_state(self) -> State:
        return self.state_before(len(self.index.chunks))

    def state_before(self, place: int) -> State:
        """Before the chunk at this place, which may be the next."""
        if not place:
            return State()
        chunk = self.index.chunks[place - 1]
        return _with_ended(self.checkpoint(chunk).state, self.index.ended[: chunk.ended])

    def _check(self, place: int, parts: list[Rows | Chunk], step: Step) -> None:
        """These rows, and the rows of these chunks, replace the chunks from `place` on."""
        old, state = self.index.chunks, self.state_before(place)
        chunks, ended, used = old[:place], [], max((chunk.number for chunk in old), default=0)
        for number, part in enumerate(progress(parts, "earlier calls", leave=False), used + 1):
            rows = self.rows_of(part) if isinstance(part, Chunk) else part
            verdict, state = step(rows, state)
            ended = state.server.tally.ended if state.server else []
            chunk = Chunk(
                number=number,
                first=int(rows.stamps[0]),
                last=int(rows.stamps[-1]),
                rows=len(rows.stamps),
                digest=_digest(rows),
                ended=len(ended),
            )
            rows_path, state_path = self._paths(chunk)
            if isinstance(rows, Later):
                save_later(rows_path, rows)
            else:
                save_dataclass(rows_path, "history", rows)
            verdict = verdict and replace(verdict, events=[], notices=[])
            save_dataclass(state_path, "history", Checkpoint(_with_ended(state, []), verdict))
            chunks.append(chunk)
        self.commit(chunks=chunks, ended=ended, written=self.index.written[:place])
        for path in (path for chunk in old[place:] for path in self._paths(chunk)):
            path.unlink()

    def _placed(self, rows: Rows) -> Rows:
        """Rows without dates follow the history's, unless they begin as an earlier call's did."""
        chunks = self.index.chunks
        # A site with a history of its own has counted its rows already.
        if not chunks or (isinstance(rows, Gathered) and rows.stamps[0]):
            return rows
        digests = {count: _digest(rows.take(slice(count))) for count in {x.rows for x in chunks}}
        alike = (chunk.first for chunk in chunks if chunk.digest == digests[chunk.rows])
        return rows.shifted(next(alike, chunks[-1].last + 1) - int(rows.stamps[0]))

    def _paths(self, chunk: Chunk) -> tuple[Path, Path]:
        stem = self.folder / STATE / f"{chunk.number:06}"
        kind = "npz" if self.index.command == "combine" else "parquet"
        return stem.with_suffix(f".rows.{kind}"), stem.with_suffix(".npz")


def _described(index: Index) -> str:
    clock = "times in UTC" if index.zone else "local times" if index.is_dated else "no dates"
    return (
        f"fedgc {index.command} on {listing(index.processes, len(index.processes))}, with {clock}"
    )


def _with_ended(state: State, ended: list[Event]) -> State:
    server = state.server and replace(state.server, tally=replace(state.server.tally, ended=ended))
    return replace(state, server=server)


def _digest(rows: Rows) -> str:
    return hashlib.sha256(b"".join(values.tobytes() for values in rows.contents())).hexdigest()[:20]


Models = Mapping[str, SiteNormal]


def with_accepted(models: Models, index: Index) -> dict[str, SiteNormal]:
    def widened(process: str, model: SiteNormal) -> SiteNormal:
        name = model.name
        rooms = [x.rooms[process] for x in _in_force(index) if x.models.get(process) == name]
        return replace(model, accepted=[*model.accepted, *rooms])

    return {process: widened(process, model) for process, model in models.items()}


def lapsed(models: Models, index: Index) -> Iterator[str]:
    names = {(process, model.name) for process, model in models.items()}
    if count := sum(not names.issuperset(x.models.items()) for x in _in_force(index)):
        yield (
            f"The model has changed, so it lacks {counted(count, 'acceptance')} of accepted.csv. "
            "Accept such a period again, or undo it."
        )


def is_accepted(event: Event, index: Index) -> bool:
    return any(x.first <= event.first <= x.last and event.root in x.rooms for x in _in_force(index))


def accept(history: History, models: Models, first: int, last: int, event: int) -> Accepted | None:
    """For the processes of these `models`. None if the period has no reading of theirs."""
    if not (chunks := history.index.chunks[history.touching(first, last)]):
        return None
    rows = history.rows_in(chunks)
    rows = rows.take((first <= rows.stamps) & (rows.stamps <= last))
    rooms = {
        process: room
        for process, model in models.items()
        for room in accept_rows(model, rows).accepted[len(model.accepted) :]
    }
    if not rooms:
        return None
    names = {process: models[process].name for process in rooms}
    new = Accepted(first=first, last=last, event=event, models=names, rooms=rooms, recorded=_now())
    history.commit(accepted=[*history.index.accepted, new])
    return new


def undo(history: History, period: tuple[int, int] | None, event: int) -> Accepted:
    """The acceptances of an event or of exactly this period, and with neither the latest."""
    standing = _in_force(history.index)
    named = [x for x in standing if 0 < event == x.event or (x.first, x.last) == period]
    if not (chosen := named if period or event else standing[-1:]):
        raise FedGCError(
            f"There is no such acceptance to undo. {history.folder / 'accepted.csv'} lists any "
            "that there are: give its event, or its start and end."
        )
    history.commit(
        accepted=[
            replace(x, undone=_now()) if any(x is each for each in chosen) else x
            for x in history.index.accepted
        ]
    )
    return chosen[-1]


def accepted_table(index: Index) -> pd.DataFrame:
    rows = [
        (x.first, x.last, str(x.event or ""), ", ".join(x.rooms), x.recorded, x.undone)
        for x in index.accepted
    ]
    table = pd.DataFrame(rows, columns=["start", "end", "event", "processes", "recorded", "undone"])
    for name in "start", "end":
        table[name] = index_of(table[name], index.is_dated, index.zone).map(str)
    return table


def _in_force(index: Index) -> list[Accepted]:
    return [each for each in index.accepted if not each.undone]


def _now() -> str:
    return datetime.now().astimezone().isoformat(" ", "seconds")


# The page shows no more than this, so that it takes no longer as the history grows.
_RECENT_CALLS, _RECENT_ROWS = 31, 50_000
# Only the end of scores.csv is compared, so that a call takes no longer as the file grows.
_CHECKED_BYTES = 256


def remarks(added: Added) -> Iterator[str]:
    """On how a call's rows met the history's."""
    if added.seen:
        yield seen_before(added.seen)
    elif added.is_backfill:
        yield (
            "These rows add readings from before the history's end, so all rows since were "
            "checked again. Their events may have other ids now."
        )


def diagnosis_of(
    history: History, normal: Normal, notes: LaterNotes, first: int, last: int
) -> Diagnosis:
    """Of the rows between two stamps, with every event and notice so far."""
    index = history.index
    chunks = index.chunks[history.touching(first, last)] or index.chunks[-1:]
    verdicts = [_verdict(history, chunk) for chunk in chunks]
    stamps = np.concatenate([x.stamps for x in verdicts])
    rows = (first <= stamps) & (stamps <= last)
    server = history.latest_state().server
    assert server is not None
    left_out = verdicts[-1].left_out + [
        f"From {index.period(chunk.first, chunk.last)}: {line}"
        for chunk, verdict in zip(chunks[:-1], verdicts, strict=False)
        for line in verdict.left_out
        if line not in verdicts[-1].left_out
    ]
    verdict = replace(
        verdicts[-1],
        stamps=stamps[rows],
        scores=np.hstack([x.scores for x in verdicts])[:, rows],
        known=np.hstack([x.known for x in verdicts])[:, rows],
        events=server.events,
        notices=[
            with_acceptance(normal.sites[x.process], x) if normal.sites else x
            for x in server.tail.notices
        ],
        recent=server.recent,
        warnings=[*verdicts[-1].warnings, *left_out],
        left_out=left_out if rows.any() else [],
    )
    return Diagnosis(
        verdict=verdict,
        normal=normal,
        notes=replace(notes, zone=index.zone),
        later=history.rows_in(chunks).take(rows) if normal.sites else None,
        end_before=max((x.last for x in index.chunks if x.last < first), default=None),
        accepted=frozenset(x.id for x in verdict.events if is_accepted(x, index)),
    )


def recent_diagnosis(history: History, normal: Normal, notes: LaterNotes) -> Diagnosis:
    newest_first = history.index.chunks[::-1][:_RECENT_CALLS]
    count = np.searchsorted(np.cumsum([chunk.rows for chunk in newest_first]), _RECENT_ROWS)
    first, last = newest_first[max(int(count) - 1, 0)].first, newest_first[0].last
    return diagnosis_of(history, normal, replace(notes, labels={}), first, last)


def append_scores(history: History, normal: Normal) -> list[Written]:
    """Bring scores.csv up to date. One that has been changed or lost is written anew."""
    index, path = history.index, history.folder / "scores.csv"
    written, notes = list(index.written), LaterNotes(zone=index.zone)
    with path.open("a+b") as file:
        if written and _written_up_to(file, written[-1].size) != written[-1]:
            written = []
        file.truncate(written[-1].size if written else 0)
        for chunk in index.chunks[len(written) :]:
            part = Diagnosis(verdict=_verdict(history, chunk), normal=normal, notes=notes)
            file.write(score_lines(part, header=not written))
            written.append(_written_up_to(file, file.seek(0, 2)))
    return written


def _written_up_to(file: BinaryIO, size: int) -> Written:
    start = file.seek(max(size - _CHECKED_BYTES, 0))
    return Written(size, hashlib.sha256(file.read(size - start)).hexdigest()[:12])


def _verdict(history: History, chunk: Chunk) -> Verdict:
    verdict = history.checkpoint(chunk).verdict
    assert verdict is not None
    return verdict
