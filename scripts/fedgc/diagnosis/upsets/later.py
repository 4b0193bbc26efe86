"""Later rows, however they were given: every time that any process has, and every reading."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow.parquet as pq

from fedgc.core.arrays import Indices, Mask, Vector
from fedgc.core.messages import FedGCError
from fedgc.core.storage import check_version
from fedgc.core.time_axis import period_of, united
from fedgc.reading.record import to_numpy, write_columns

# The inputs stand among the processes under this name.
INPUTS = "(inputs)"


@dataclass(frozen=True, kw_only=True)
class LaterNotes:
    """What was found beside the readings.

    Attributes
    ----------
    zone : in which times are shown, if they have one
    labels : label → the stamps of the rows that it marks. The label "" is any of them.
    holds : for how many rows a value holds, of the tags that are logged seldom; 0 for ever
    left_out : the warnings that tell of data that is not checked
    """

    zone: str | None = None
    labels: dict[str, list[int]] = field(default_factory=dict)
    holds: dict[str, int] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)

    def with_warning(self, *lines: str) -> Self:
        return replace(self, warnings=[*self.warnings, *lines])

    def with_loss(self, *lines: str) -> Self:
        return replace(self, warnings=[*self.warnings, *lines], left_out=[*self.left_out, *lines])


@dataclass(frozen=True, kw_only=True)
class Later:
    """`readings` is process → tag → (rows,) in the files' units, with NaN in the holes."""

    stamps: Indices
    is_dated: bool
    readings: dict[str, dict[str, Vector]]
    notes: LaterNotes = field(default_factory=LaterNotes)

    def take(self, rows: slice | Mask) -> Self:
        readings = {p: {tag: x[rows] for tag, x in own.items()} for p, own in self.readings.items()}
        return replace(self, stamps=self.stamps[rows], readings=readings)

    def within(self, start: object, end: object) -> Mask:
        """The rows of a period, given as events.csv gives one."""
        first, last = period_of(start, end, self.is_dated, self.notes.zone)
        if not (rows := (first <= self.stamps) & (self.stamps <= last)).any():
            raise FedGCError(f"There are no later rows from {start} to {end}. Check the period.")
        return rows

    @property
    def zone(self) -> str | None:
        return self.notes.zone

    def shifted(self, by: int) -> Self:
        labels = {name: [x + by for x in own] for name, own in self.notes.labels.items()}
        return replace(self, stamps=self.stamps + by, notes=replace(self.notes, labels=labels))

    def contents(self) -> list[Vector]:
        return [values for own in self.readings.values() for values in own.values()]

    def count_readings(self) -> int:
        return sum(int(np.count_nonzero(~np.isnan(x))) for x in self.contents())

    def after(self, earlier: Sequence[Self], interval: float) -> Self:
        """With the `earlier` rows too. Where both have a tag's reading, the earlier one stays."""
        parts = [*earlier, self]
        stamps, places = united([part.stamps for part in parts], interval)
        readings: dict[str, dict[str, Vector]] = {}
        for part, place in zip(parts, places, strict=True):
            for process, own in part.readings.items():
                columns = readings.setdefault(process, {})
                for tag, values in own.items():
                    if (column := columns.get(tag)) is None:
                        column = columns[tag] = np.full(len(stamps), np.nan)
                    column[place] = np.where(np.isnan(column[place]), values, column[place])
        return replace(self, stamps=stamps, readings=readings)


def save_later(path: Path, later: Later) -> None:
    columns = {
        json.dumps([process, tag]): values
        for process, own in later.readings.items()
        for tag, values in own.items()
    }
    about = {"is_dated": later.is_dated, "notes": asdict(later.notes)}
    write_columns(path, {"stamps": later.stamps, **columns}, about)


def load_later(path: Path, processes: Sequence[str] | None = None) -> Later:
    """With `processes`, no other process's columns are read from the disk."""
    with pq.ParquetFile(path) as file:
        about = json.loads(file.schema_arrow.metadata[b"fedgc"])
        check_version(path, about["format_version"])
        owners = {name: json.loads(name) for name in file.schema_arrow.names[1:]}
        wanted = [name for name in owners if processes is None or owners[name][0] in processes]
        readings: dict[str, dict[str, Vector]] = {}
        for name in wanted:
            process, tag = owners[name]
            column = file.read([name], use_threads=False).column(0)
            readings.setdefault(process, {})[tag] = to_numpy(column, np.float64)
        return Later(
            stamps=to_numpy(file.read(["stamps"], use_threads=False).column(0), np.int64),
            is_dated=about["is_dated"],
            readings=readings,
            notes=LaterNotes(**about["notes"]),
        )
