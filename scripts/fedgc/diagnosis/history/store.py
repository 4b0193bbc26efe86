"""A history's own files: the rows of every call, and where checking stood after each."""

import hashlib
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from fedgc.core.codec import load_dataclass, save_dataclass
from fedgc.core.messages import FedGCError, listing, progress
from fedgc.diagnosis.history.index import Checkpoint, Chunk, Index
from fedgc.diagnosis.upsets.later import Later, load_later, save_later
from fedgc.diagnosis.upsets.normal import State
from fedgc.diagnosis.upsets.server.events import Event
from fedgc.diagnosis.upsets.server.gathering import Gathered
from fedgc.diagnosis.upsets.server.judging import Verdict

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
