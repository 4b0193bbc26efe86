"""Later rows, however they were given: every time that any process has, and every reading.

From later files to their rows, read as the normal files were.

From a user's later arrays or data frames to their rows.
"""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from fedgc.core.arrays import Indices, Mask, Vector, usual_gap
from fedgc.core.messages import FedGCError, listing
from fedgc.core.storage import check_version
from fedgc.core.time_axis import index_of, period_of, stamps_of, united
from fedgc.monitor.model import SiteNormal
from fedgc.reading.bad_values import without_wraps
from fedgc.reading.frames import as_numbers, as_table, in_order, own_steps, times_of, zone_name
from fedgc.reading.new_data import read_later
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


@dataclass(frozen=True)
class FilesRead:
    """Where `fedgc.read` got its rows, so that diagnosis can have all of them."""

    paths: list[Path]
    versions: list[tuple[int, int] | None]
    chosen: dict[str, Any]

    @classmethod
    def now(cls, paths: Sequence[Path], chosen: dict[str, Any]) -> Self:
        return cls([path.absolute() for path in paths], list(map(_version, paths)), chosen)

    @property
    def are_unchanged(self) -> bool:
        return list(map(_version, self.paths)) == self.versions


def _version(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_size, path.stat().st_mtime_ns) if path.is_file() else None


def later_of_files(
    files: Sequence[Path], models: Collection[SiteNormal], chosen: Mapping[str, Any]
) -> Later:
    """`chosen` has the settings of reading that override the remembered ones."""
    first = next(iter(models))
    wanted = {model.process: model.tags for model in models} | {INPUTS: first.inputs}
    names = [name for own in wanted.values() for name in own]
    logged = read_later(files, names, first.conventions, chosen)
    stamps = stamps_of(logged.step, logged.time)
    return Later(
        stamps=stamps,
        is_dated=logged.time is not None,
        readings={
            process: {name: logged.values[name] for name in own if name in logged.values}
            for process, own in wanted.items()
        },
        notes=LaterNotes(
            zone="UTC" if logged.in_utc else None,
            labels={name: stamps[marked].tolist() for name, marked in logged.labels.items()},
            holds={name: 0 if np.isinf(x) else round(x) for name, x in logged.holds.items()},
            warnings=logged.warnings,
            left_out=logged.left_out,
        ),
    )


def later_of_frames(
    later: Mapping[str, Any], inputs: Any, models: Mapping[str, SiteNormal]
) -> tuple[Later, pd.Index]:
    """The rows, and their labels."""
    if not isinstance(later, Mapping) or not models.keys() & set(map(str, later)):
        raise FedGCError(f"Give the later rows by process, as for fit: {listing(models)}.")
    known = {name: len(model.tags) for name, model in models.items()}
    tables = {str(name): as_table(name, x, known.get(str(name), 0)) for name, x in later.items()}
    if inputs is not None and (table := as_table("inputs", inputs)).size:
        tables[INPUTS] = table
    tables, is_dated = in_order(tables)
    stamps, places, index = _on_one_index(tables, is_dated, first := next(iter(models.values())))
    wanted = {name for model in models.values() for name in model.inputs}
    readings: dict[str, dict[str, Vector]] = {name: {} for name in (*models, INPUTS)}
    notes = LaterNotes(zone=zone_name(index) if is_dated else None)
    for (process, table), place in zip(tables.items(), places, strict=True):
        watched, unknown = models[process].tags if process in models else {}, []
        values = np.full((table.shape[1], len(stamps)), np.nan)
        values[:, place] = as_numbers(process, table).T
        values[np.isinf(values)] = np.nan
        columns = dict(zip(table.columns.map(str), values, strict=True))
        for name, column in without_wraps(columns, first.conventions.get("angles", {})).items():
            # As in the fit, an input whose name is taken gets its process's name in front.
            label = f"{process}: {name}" if name in readings[INPUTS] else name
            if name in watched:
                readings[process][name] = column
            elif label in wanted:
                readings[INPUTS][label] = column
            elif process not in models or name not in models[process].unwatched:
                unknown.append(name)
        if process in models:
            _check_match(process, table, readings[process], models[process])
        if unknown and process != INPUTS:
            notes = notes.with_loss(
                f"{process}: {listing(unknown)} was not learned, and is not watched."
            )
    return Later(stamps=stamps, is_dated=is_dated, readings=readings, notes=notes), index


def _check_match(
    process: str, table: pd.DataFrame, found: Mapping[str, Vector], model: SiteNormal
) -> None:
    is_by_position = isinstance(table.columns, pd.RangeIndex)
    if len(found) < len(model.tags) and table.size and (is_by_position or not found):
        raise FedGCError(
            f"{process}: the later columns are {listing(table.columns)}, and the normal ones were "
            f"{listing(model.tags)}. Give the same columns, with NaN for any that is missing."
        )


def _on_one_index(
    tables: dict[str, pd.DataFrame], is_dated: bool, model: SiteNormal
) -> tuple[Indices, list[Indices], pd.Index]:
    """Every time that any table has, where each table's rows lie, and the labels."""
    index = max((table.index for table in tables.values()), key=len)
    if not len(index):
        raise FedGCError("There are no later rows to check.")
    if not is_dated:
        return own_steps(index), [np.arange(len(index))] * len(tables), index
    times = [times_of(table.index).astype(np.int64) for table in tables.values()]
    interval = 1e6 * (model.seconds_between_rows or 0) or usual_gap(max(times, key=len))
    stamps, places = united(times, interval)
    if len(stamps) > len(index):
        index = index_of(stamps, True, index.tz).rename(index.name)
    return stamps, places, index
