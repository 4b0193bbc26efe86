"""From a user's arrays or data frames to a record, screened as the files' would be."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedgc.core.arrays import Indices, Matrix
from fedgc.core.errors import FedGCError
from fedgc.links.message import SegmentClock
from fedgc.links.server.alignment import align
from fedgc.reading.cleaning.screening import screened_record
from fedgc.reading.notes import Notes
from fedgc.reading.record import Record

_LARGEST_MISSING_SHARE = 0.5


def record_of_frames(processes: Mapping[str, Any]) -> tuple[Record, list[str]]:
    """The rows that every process has whole, and warnings about clocks that tick apart."""
    tables = {str(name): as_table(name, data) for name, data in processes.items()}
    by_time = is_matched_by_time(tables)
    parts = {name: _whole_rows(name, table, by_time) for name, table in tables.items()}
    clocks = {name: clock for name, (_, names, clock) in parts.items() if names and len(clock.rows)}
    aligned = align(clocks or {"": SegmentClock.unbroken(0)})
    rows = {name: aligned.rows[name] for name in clocks}
    # Two processes may use one name, so the columns are screened under their numbers.
    columns: dict[str, Matrix] = {}
    names: dict[str, str] = {}
    numbers = {}
    for process, (values, own, _) in parts.items():
        numbers[process] = [str(len(names) + i) for i in range(len(own) if process in rows else 0)]
        names |= dict(zip(numbers[process], own, strict=False))
        columns |= dict(zip(numbers[process], values[rows.get(process, [])].T, strict=False))
    time = clocks[min(clocks)].time if clocks else None
    instants = None if time is None else time[rows[min(clocks)]].astype("datetime64[us]")
    clock = np.cumsum(aligned.depth == 0) - 1, aligned.step, instants
    record = screened_record(columns, numbers, clock, 0.0, Notes())
    return replace(
        record,
        processes={name: [names[n] for n in own] for name, own in record.processes.items()},
        set_aside={p: {names[n]: x for n, x in own.items()} for p, own in record.set_aside.items()},
    ), aligned.offsets


def own_index(processes: Any) -> pd.Index | None:
    """The labels that the user knows the rows by, unless those are just the record's steps."""
    tables = list(processes.values()) if isinstance(processes, Mapping) else []
    indexes = [table.index for table in tables if isinstance(table, pd.DataFrame | pd.Series)]
    if (
        not indexes
        or indexes[0].name == "step"
        or indexes[0].equals(pd.RangeIndex(len(indexes[0])))
    ):
        return None
    if isinstance(indexes[0], pd.DatetimeIndex) and len(indexes) < len(tables):
        return indexes[0].astype(object)  # Beside arrays, the rows are matched by position.
    return indexes[0]


def period_in(index: pd.Index, period: Sequence[Any]) -> Sequence[Any]:
    """A start and an end among the labels, as the record knows them: as times, or as steps."""
    is_timed = isinstance(index, pd.DatetimeIndex)
    try:
        rows = pd.Series(range(len(index)), index).sort_index().loc[period[0] : period[1]]
    except (ValueError, TypeError, KeyError):
        rows = pd.Series([])
    if rows.empty:
        raise FedGCError(
            f"No row lies in {list(period)}. The index runs from {index[0]} to {index[-1]}."
        )
    return list(rows.index[[0, -1]]) if is_timed else [int(rows.min()), int(rows.max())]


def zone_name(index: pd.DatetimeIndex) -> str | None:
    """A zone without a name, such as a fixed offset, is told as UTC."""
    return None if index.tz is None else getattr(index.tz, "key", None) or "UTC"


def is_matched_by_time(tables: Mapping[str, pd.DataFrame]) -> bool:
    if not all(isinstance(table.index, pd.DatetimeIndex) for table in tables.values()):
        if len({len(table) for table in tables.values()}) > 1:
            lengths = ", ".join(f"{name} has {len(table)}" for name, table in tables.items())
            raise FedGCError(
                f"The processes differ in their number of rows: {lengths}. Put time along the rows "
                "and give each the same samples, or give each a DatetimeIndex."
            )
        return False
    zoneless = [name for name, table in tables.items() if table.index.tz is None]
    if 0 < len(zoneless) < len(tables):
        raise FedGCError(
            f"The index of {', '.join(zoneless)} has no time zone while others have one, so the "
            'rows cannot be lined up. Give it its zone, as in frame.tz_localize("Europe/Berlin").'
        )
    return True


def as_table(name: str, data: Any) -> pd.DataFrame:
    try:
        table = pd.DataFrame(data, copy=False)
    except (ValueError, TypeError):
        raise FedGCError(f"{name} is not a table. Give it the shape (rows, sensors).") from None
    if table.shape[1] > max(len(table), 1000):
        raise FedGCError(
            f"{name} has {len(table)} rows and {table.shape[1]} columns. Put time along the rows."
        )
    return table


def as_numbers(name: str, table: pd.DataFrame) -> Matrix:
    for i, (column, dtype) in enumerate(table.dtypes.items()):
        try:
            if dtype.kind in "mMc":
                raise TypeError(dtype)
            if dtype.kind not in "fiub":
                table.iloc[:, i].to_numpy(dtype=float, na_value=np.nan)
        except (ValueError, TypeError):
            raise FedGCError(
                f'{name}: column "{column}" does not hold real numbers. Leave it out, or if it is '
                "the clock, make it the index."
            ) from None
    if all(isinstance(dtype, np.dtype) and dtype.kind != "O" for dtype in table.dtypes):
        return table.to_numpy(dtype=float)
    return np.column_stack([x.to_numpy(dtype=float, na_value=np.nan) for _, x in table.items()])


def steps_of(time: NDArray[np.datetime64]) -> Indices:
    """Sampling intervals since the first of these ordered times."""
    gaps = np.diff(time).astype(float)
    usual = max(np.median(gaps), 1) if len(gaps) else 1
    return np.cumsum(np.append(0, np.maximum(np.rint(gaps / usual), 1)), dtype=np.int64)


def _whole_rows(
    name: str, table: pd.DataFrame, by_time: bool
) -> tuple[Matrix, list[str], SegmentClock]:
    time, step = None, np.arange(len(table))
    if table.index.name == "step" and table.index.dtype.kind == "i":
        step = table.index.to_numpy()  # As `read` labels a record without a clock, breaks and all.
    if by_time and len(table) > 1:
        if table.index.hasnans or not table.index.is_unique:
            raise FedGCError(f"{name}: the index has missing or repeated times. Drop those rows.")
        table = table if table.index.is_monotonic_increasing else table.sort_index()
        time = table.index.to_numpy(dtype="datetime64[us]")
        step = steps_of(time)
    values, columns = as_numbers(name, table), list(map(str, table.columns))
    if not (known := np.isfinite(values)).all():
        present = known.mean(axis=0)
        usable = np.flatnonzero(present > _LARGEST_MISSING_SHARE * present.max())
        whole = known[:, usable].all(axis=1)
        values, columns = values[np.ix_(whole, usable)], [columns[i] for i in usable]
        step, time = step[whole], None if time is None else time[whole]
    clock = SegmentClock.of_rows(step - np.arange(len(step)), step, time)
    return values, columns, clock
