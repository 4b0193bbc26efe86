"""From a user's arrays or data frames to a record, screened as the files' would be."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np
import pandas as pd

from fedgc.core.arrays import Matrix, steps_from, usual_gap
from fedgc.core.messages import FedGCError, listing
from fedgc.core.time_axis import SegmentClock, align
from fedgc.links.indexes import in_order, own_steps, times_of
from fedgc.reading import limits
from fedgc.reading.cleaning.screening import screened_record
from fedgc.reading.notes import Notes
from fedgc.reading.record import Record

# Only whole rows are used, so a column with more holes would cost all others most of theirs.
_LEAST_PRESENT_SHARE = 0.5
# A short table may well have more tags than rows, but seldom this many unless it is transposed.
_MOST_COLUMNS_UNASKED = 1000


@dataclass(frozen=True)
class Given:
    """A record, with what only the user's own frames tell.

    Attributes
    ----------
    offsets : warnings about clocks that tick apart
    index : the labels that the user knows the rows by, unless those are just the record's steps
    """

    record: Record
    offsets: list[str]
    index: pd.Index | None


@dataclass(frozen=True, kw_only=True)
class _WholeRows:
    """Of one process. `sparse` is its other columns, and `logged` counts rows with any reading."""

    values: Matrix
    columns: list[str]
    clock: SegmentClock
    sparse: dict[str, float]
    logged: int


def record_of_frames(processes: Mapping[str, Any]) -> Given:
    """The rows that every process has whole."""
    tables = {str(name): as_table(name, x) for name, x in processes.items()}
    limits.check_tags("The record", {name: x.shape[1] for name, x in tables.items()})
    limits.CELLS.check("The record", sum(x.size for x in tables.values()), "Give a shorter period.")
    tables, by_time = in_order(tables)
    parts = {name: _whole_rows(name, table, by_time) for name, table in tables.items()}
    clocks = {name: x.clock for name, x in parts.items() if x.columns and len(x.clock.rows)}
    aligned = align(clocks or {"": SegmentClock.unbroken(0)})
    rows = {name: aligned.rows[name] for name in clocks}
    # Two processes may use one name, so the columns are screened under their numbers.
    columns: dict[str, Matrix] = {}
    names: dict[str, str] = {}
    numbers = {}
    for process, part in parts.items():
        width = len(part.columns) if process in rows else 0
        numbers[process] = [str(len(names) + i) for i in range(width)]
        names |= dict(zip(numbers[process], part.columns, strict=False))
        columns |= dict(zip(numbers[process], part.values[rows.get(process, [])].T, strict=False))
    time = clocks[min(clocks)].time if clocks else None
    instants = None if time is None else time[rows[min(clocks)]].astype("datetime64[us]")
    clock = np.cumsum(aligned.depth == 0) - 1, aligned.step, instants
    record = screened_record(columns, numbers, clock, 0.0, Notes())
    left_out = list(_losses(parts, len(aligned.step)))
    record = replace(
        record,
        processes={name: [names[n] for n in own] for name, own in record.processes.items()},
        set_aside={p: {names[n]: x for n, x in own.items()} for p, own in record.set_aside.items()},
        # A column without any reading hides no more than one that was never logged.
        incomplete={
            p: [x for x, share in own.sparse.items() if share < 1] for p, own in parts.items()
        },
        warnings=left_out,
        left_out=left_out,
    )
    frames = (name for name, x in processes.items() if isinstance(x, pd.DataFrame | pd.Series))
    index = next((tables[str(name)].index for name in frames), None)
    if index is None or index.name == "step" or index.equals(pd.RangeIndex(len(index))):
        return Given(record, aligned.offsets, None)
    # Beside arrays, even times are only labels.
    return Given(record, aligned.offsets, index if by_time else index.astype(object))


def as_table(name: str, data: Any, known: int = 0) -> pd.DataFrame:
    """A repeated name gets a number, as from ``pandas.read_csv``: T, T.1.

    With far more columns than rows, and than the `known` tags, it is taken to be transposed.
    """
    try:
        table = pd.DataFrame(data, copy=False)
    except (ValueError, TypeError):
        raise FedGCError(f"{name} is not a table. Give it the shape (rows, sensors).") from None
    if table.shape[1] > max(len(table), known + _MOST_COLUMNS_UNASKED):
        raise FedGCError(
            f"{name} has {len(table)} rows and {table.shape[1]} columns. Put time along the rows, "
            "or if these are all tags, split them into several processes."
        )
    given, distinct = list(map(str, table.columns)), list[str]()
    if len(set(given)) == len(given):
        return table
    taken, numbers = set(given), dict[str, Iterator[int]]()
    for column in given:
        if column in numbers:
            distinct.append(next(x for n in numbers[column] if (x := f"{column}.{n}") not in taken))
        else:
            distinct.append(column)
            numbers[column] = count(1)
    return table.set_axis(distinct, axis=1)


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


def _whole_rows(name: str, table: pd.DataFrame, by_time: bool) -> _WholeRows:
    time = times_of(table.index) if by_time and len(table) > 1 else None
    step = own_steps(table.index)
    if time is not None:
        step = steps_from(ticks := time.astype(np.int64), usual_gap(ticks))
    values, columns = as_numbers(name, table), list(map(str, table.columns))
    sparse, known = {}, np.isfinite(values)
    if not known.all():
        present = known.mean(axis=0)
        is_usable = present > _LEAST_PRESENT_SHARE * present.max()
        sparse = {columns[i]: 1 - present[i] for i in np.flatnonzero(~is_usable)}
        whole = known[:, is_usable].all(axis=1)
        values, columns = values[np.ix_(whole, is_usable)], [x for x in columns if x not in sparse]
        step, time = step[whole], None if time is None else time[whole]
    return _WholeRows(
        values=values,
        columns=columns,
        clock=SegmentClock.of_rows(step - np.arange(len(step)), step, time),
        sparse=sparse,
        logged=int(known.any(axis=1).sum()),
    )


def _losses(parts: Mapping[str, _WholeRows], used: int) -> Iterator[str]:
    for name, part in parts.items():
        if sparse := listing(f"{x} ({share:.0%} missing)" for x, share in part.sparse.items()):
            yield (
                f"{name}: {sparse} was left out for its holes. Fill them, or fit on a period in "
                "which it has readings."
            )
    if lost := listing(f"{x.logged - used:,} of {p}" for p, x in parts.items() if x.logged > used):
        yield (
            f"Only the {used:,} rows on which every column has a reading were used, which leaves "
            f"out {lost}. fedgc.read fills short holes."
        )
