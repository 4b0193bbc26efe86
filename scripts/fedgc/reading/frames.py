"""What the index of a user's data frames says: the rows' order, their times and their labels.

From a user's arrays or data frames to a record, screened as the files' would be.
"""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedgc.core.arrays import Indices, Matrix, steps_from, usual_gap
from fedgc.core.messages import FedGCError, listing
from fedgc.core.time_axis import SegmentClock, align
from fedgc.reading.notes import CELL_LIMIT, Notes, check_tags
from fedgc.reading.record import Record
from fedgc.reading.screening import screened_record


def in_order(tables: Mapping[str, pd.DataFrame]) -> tuple[dict[str, pd.DataFrame], bool]:
    """The tables with their oldest rows first, and whether they are matched by time."""
    if not all(isinstance(table.index, pd.DatetimeIndex) for table in tables.values()):
        times = {name: _as_times(table.index) for name, table in tables.items()}
        told = [time for time in times.values() if time is not None]
        is_staggered = any(not time.sort_values().equals(told[0].sort_values()) for time in told)
        if not (is_staggered and len(told) == len(tables)):
            return _by_position(tables, times), False
        tables = {name: table.set_axis(times[name]) for name, table in tables.items()}
    zoneless = [name for name, table in tables.items() if table.index.tz is None]
    if 0 < len(zoneless) < len(tables):
        raise FedGCError(
            f"The index of {', '.join(zoneless)} has no time zone while others have one, so the "
            'rows cannot be lined up. Give it its zone, as in frame.tz_localize("Europe/Berlin").'
        )
    for name, table in tables.items():
        if table.index.hasnans or not table.index.is_unique:
            raise FedGCError(f"{name}: the index has missing or repeated times. Drop those rows.")
        if len(np.unique(times_of(table.index))) < len(table):
            raise FedGCError(
                f"{name}: its rows are less than a microsecond apart, which is finer than fedgc's "
                "clock. Count them in samples instead, as with frame.reset_index(drop=True)."
            )
    return {name: table.sort_index() for name, table in tables.items()}, True


def times_of(index: pd.DatetimeIndex) -> NDArray[np.datetime64]:
    return index.to_numpy(dtype="datetime64[us]")


def own_steps(index: pd.Index) -> Indices:
    """Positions, unless the index is as `read` labels a record without a clock, breaks and all."""
    is_step = index.name == "step" and index.dtype.kind == "i" and np.all(np.diff(index) > 0)
    return index.to_numpy(np.int64) if is_step else np.arange(len(index))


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


def _by_position(
    tables: Mapping[str, pd.DataFrame], times: Mapping[str, pd.DatetimeIndex | None]
) -> dict[str, pd.DataFrame]:
    """A table whose index says nothing goes along with the first that does."""
    if len({len(table) for table in tables.values()}) > 1:
        lengths = ", ".join(f"{name} has {len(table)}" for name, table in tables.items())
        raise FedGCError(
            f"The processes differ in their number of rows: {lengths}. Put time along the rows "
            "and give each the same samples, or give each a DatetimeIndex."
        )
    orders = {name: _oldest_first(time) for name, time in times.items() if time is not None}
    usual = next(iter(orders.values()), slice(None))
    return {name: table.iloc[orders.get(name, usual)] for name, table in tables.items()}


def _oldest_first(time: pd.DatetimeIndex) -> slice | Indices:
    # Times that repeat are too coarse to sort by, or pass an hour twice for daylight saving.
    if time.is_unique and not time.is_monotonic_increasing:
        return np.argsort(time.asi8)
    return slice(None, None, -1 if np.sign(np.diff(time.asi8)).sum() < 0 else 1)


def _as_times(index: pd.Index) -> pd.DatetimeIndex | None:
    """None unless the labels are times, periods, durations, or text that reads as dates."""
    if isinstance(index, pd.PeriodIndex):
        index = index.to_timestamp()
    elif isinstance(index, pd.TimedeltaIndex):
        index = index + pd.Timestamp(0)
    elif index.inferred_type in ("string", "date", "datetime"):
        index = _parsed(index)
    return index if isinstance(index, pd.DatetimeIndex) and not index.hasnans else None


def _parsed(index: pd.Index) -> pd.DatetimeIndex | None:
    """Of day first and month first, the reading that spans less time."""
    readings = []
    for options in {"format": "ISO8601"}, {"dayfirst": True}, {"dayfirst": False}:
        with suppress(ValueError, TypeError), warnings.catch_warnings():
            # pandas warns before it guesses at each label, as with times of day alone.
            warnings.filterwarnings("error", "Could not infer")
            warnings.filterwarnings("ignore", "Parsing dates")
            with suppress(UserWarning):
                readings.append(pd.to_datetime(index, utc=True, **options).tz_localize(None))
    return min(readings, key=lambda time: time.max() - time.min(), default=None)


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
    check_tags("The record", {name: x.shape[1] for name, x in tables.items()})
    CELL_LIMIT.check("The record", sum(x.size for x in tables.values()), "Give a shorter period.")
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
