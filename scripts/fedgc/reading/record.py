"""The record: a plant's readings as every later step uses them.

A `Record` holds evenly sampled, standardised rows without holes. It is stored as a Parquet file
with one column for each sensor, so that a site can read its own columns alone. Its *data card* is a
summary for people: what the record holds, and every decision that was made in reading it.

The module ends with the conversions between Arrow and NumPy that reading shares. They go through
DLPack, since Arrow's own conversions import pandas, which a job that only loads a record can spare.
"""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from fedgc.core.arrays import Indices, Mask, Matrix, Vector, block_slices, split_segments
from fedgc.core.storage import FORMAT_VERSION, check_version, replacing
from fedgc.migrations import record_column
from fedgc.reading.notes import Notes

# The prefixes of the Parquet columns that were set aside, and of the inputs.
_ASIDE = "_aside:"
_INPUT = "_input:"


@dataclass(frozen=True)
class Record:
    """Evenly sampled rows without holes, in unbroken segments.

    Attributes
    ----------
    values : (rows, sensors), standardised, in the order of `processes`
    processes : process name → its columns
    segment : (rows,) the same number for as long as rows follow each other without a break
    step : (rows,) sampling intervals since the first row, so that breaks keep their length
    time : (rows,) datetime64[us], `in_utc` if the files gave a zone; None without a clock
    scales : (sensors, 2) each column's mean and standard deviation in the file's units, if known
    set_aside : process → the columns that screening left out, in the file's units
    inputs : the columns that act from outside, in the file's units. Every process may read them.
    conventions : the settings that last, and what reading decided, for later files. No readings.
    warnings : those of the data card
    left_out : the warnings that say that data was left out
    incomplete : process → its columns that were dropped for their holes, or as text
    reach : column → the most rows that one reading fills, if above 1; None if unknown. Privacy
        noise is charged for it, so any step that spreads a reading over rows must count here.
    """

    values: Matrix
    processes: dict[str, list[str]]
    segment: Indices
    step: Indices
    time: NDArray[np.datetime64] | None
    scales: Matrix | None = None
    set_aside: dict[str, dict[str, Vector]] = field(default_factory=dict)
    inputs: dict[str, Vector] = field(default_factory=dict)
    conventions: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    incomplete: dict[str, list[str]] = field(default_factory=dict)
    in_utc: bool = False
    reach: dict[str, int] | None = field(default_factory=dict)

    @property
    def columns(self) -> list[str]:
        """The sensors' names, in the order of `values`."""
        return [column for columns in self.processes.values() for column in columns]

    @property
    def sensor_dims(self) -> list[int]:
        """The number of sensors in each process."""
        return [len(columns) for columns in self.processes.values()]

    @property
    def segments(self) -> list[Matrix]:
        """The values of each unbroken segment."""
        return split_segments(self.values, self.segment)

    def of_process(self, name: str) -> Matrix:
        """Return one process's values, of shape (rows, its sensors)."""
        return self.values[:, self._block(name)]

    def column(self, process: str, sensor: str) -> tuple[Vector, float]:
        """Return a sensor's standardised readings, and its standard deviation in file units."""
        place = self._block(process).start + self.processes[process].index(sensor)
        return self.values[:, place], 1.0 if self.scales is None else float(self.scales[place, 1])

    def only(self, name: str) -> Self:
        """Return the record that one process's owner has: its columns, and the inputs."""
        return replace(
            self,
            values=self.of_process(name),
            processes={name: self.processes[name]},
            scales=None if self.scales is None else self.scales[self._block(name)],
            set_aside={name: self.set_aside.get(name, {})},
            incomplete={p: own for p, own in self.incomplete.items() if p == name},
        )

    def _block(self, name: str) -> slice:
        return block_slices(self.sensor_dims)[list(self.processes).index(name)]


def save_record(path: Path, record: Record) -> None:
    """Write a record as Parquet. What is not a column goes into the metadata, as JSON."""
    clock = {} if record.time is None else {"_time": record.time.astype("datetime64[us]")}
    values = np.ascontiguousarray(record.values.T, dtype=np.float64)
    names = [record_column(sensor, FORMAT_VERSION) for sensor in record.columns]
    sensors = dict(zip(names, values, strict=True))
    counts = {"_segment": record.segment.astype(np.int64), "_step": record.step.astype(np.int64)}
    aside = {_ASIDE + name: x for own in record.set_aside.values() for name, x in own.items()}
    inputs = {_INPUT + name: x for name, x in record.inputs.items()}
    columns = {**clock, **counts, **sensors, **aside, **inputs}
    about: dict[str, Any] = {
        "processes": record.processes,
        "set_aside": {process: list(own) for process, own in record.set_aside.items()},
        "inputs": list(record.inputs),
        "conventions": record.conventions,
        "warnings": record.warnings,
        "left_out": record.left_out,
        "incomplete": record.incomplete,
        "in_utc": record.in_utc,
        "reach": record.reach,
    }
    if record.scales is not None:
        about["mean_and_deviation"] = dict(zip(record.columns, record.scales.tolist(), strict=True))
    write_columns(path, columns, about)


def load_record(path: Path, processes: Sequence[str] | None = None) -> Record:
    """Read the record. With `processes`, no other process's columns are read from the disk."""
    with pq.ParquetFile(path) as file:
        about = json.loads(file.schema_arrow.metadata[b"fedgc"])
        check_version(path, about["format_version"])
        chosen = {name: about["processes"][name] for name in processes or about["processes"]}

        def read_column(name: str, dtype: type[np.generic]) -> NDArray[Any]:
            return to_numpy(file.read([name], use_threads=False).column(name), dtype)

        names = [name for columns in chosen.values() for name in columns]
        values = np.empty((len(names), file.metadata.num_rows))
        for position, name in enumerate(names):
            values[position] = read_column(record_column(name, about["format_version"]), np.float64)
        has_clock = "_time" in file.schema_arrow.names
        scales = about.get("mean_and_deviation")
        return Record(
            values=np.ascontiguousarray(values.T),
            processes=chosen,
            segment=read_column("_segment", np.int64),
            step=read_column("_step", np.int64),
            time=read_column("_time", np.int64).astype("datetime64[us]") if has_clock else None,
            scales=np.array([scales[name] for name in names]) if scales else None,
            set_aside={
                process: {name: read_column(_ASIDE + name, np.float64) for name in own}
                for process, own in about.get("set_aside", {}).items()
                if process in chosen
            },
            inputs={
                name: read_column(_INPUT + name, np.float64) for name in about.get("inputs", [])
            },
            conventions=about.get("conventions", {}),
            warnings=about.get("warnings", []),
            left_out=about.get("left_out", []),
            incomplete={p: own for p, own in about.get("incomplete", {}).items() if p in chosen},
            in_utc=about.get("in_utc", False),
            reach=about.get("reach"),
        )


def write_columns(path: Path, columns: Mapping[str, NDArray[Any]], about: dict[str, Any]) -> None:
    """Write columns as Parquet, with `about` and the format version in its metadata."""
    table = pa.Table.from_arrays(
        [from_numpy(column) for column in columns.values()],
        names=list(columns),
        metadata={"fedgc": json.dumps({"format_version": FORMAT_VERSION, **about})},
    )
    with replacing(path) as partial:
        pq.write_table(table, partial, use_dictionary=False, write_statistics=False)


def data_card(record: Record, notes: Notes) -> dict[str, Any]:
    """Return the content of ``data_card.json``."""
    zone = UTC if notes.in_utc else None
    ends = [] if record.time is None else record.time[[0, -1]].tolist()
    start, end = [time.replace(tzinfo=zone).isoformat() for time in ends] or [None, None]
    held = {name: count for name, count in notes.values_held.items() if name not in notes.dropped}
    assert record.scales is not None
    return {
        "rows_used": len(record.values),
        "segments": int(record.segment[-1]) + 1,
        "start": start,
        "end": end,
        "seconds_between_rows": notes.seconds_between_rows,
        "processes": record.processes,
        "inputs": list(record.inputs),
        "dropped": notes.dropped,
        "files": list(notes.files.values()),
        "rows_left_out": notes.rows_left_out,
        "values_held_forward": held,
        "mean_and_deviation": dict(zip(record.columns, record.scales.tolist(), strict=True)),
        "decisions": list(dict.fromkeys(notes.decisions)),
        "warnings": list(dict.fromkeys(notes.warnings)),
    }


def to_numpy(column: pa.ChunkedArray, dtype: Any, null: Any = 0) -> NDArray[Any]:
    """Copy an Arrow column into an array of this `dtype`, with `null` in its holes."""
    hole = pa.Array.from_dlpack(np.array([null], dtype))[0]
    return np.array(pc.coalesce(column.cast(hole.type), hole).combine_chunks().to_tensor())


def from_numpy(values: NDArray[Any]) -> pa.Array:
    """Convert numbers or times of 64 bits to an Arrow array."""
    if not len(values):  # DLPack refuses an empty array.
        return pa.array(values)
    bits = pa.Array.from_dlpack(np.array(values).view(np.int64))
    return bits.view(pa.from_numpy_dtype(values.dtype))


def cells_matching(text: pa.ChunkedArray, pattern: str) -> Mask:
    """Tell which cells match a regular expression as a whole. A null does not."""
    return np.array(pc.match_substring_regex(text, f"^(?:{pattern})$").fill_null(False))


def distinct_cells(column: pa.ChunkedArray) -> tuple[list[str], NDArray[np.int64]]:
    """Return the distinct cells as text, and each row's index into them. A null is empty text."""
    encoded = column.cast(pa.string()).fill_null("").combine_chunks().dictionary_encode()
    return encoded.dictionary.to_pylist(), np.array(encoded.indices, np.int64)


def parse_floats(text: pa.ChunkedArray, mark: str | None) -> pa.ChunkedArray:
    """Parse a column if every cell is a plain number with this decimal mark, or else keep it."""
    # Beside decimal commas a point marks thousands, and must fail.
    plain = text if mark == "." else pc.replace_substring(text, ".", "?")
    with suppress(pa.ArrowInvalid):
        return (pc.replace_substring(plain, ",", ".") if mark == "," else plain).cast(pa.float64())
    return text
