"""What the index of a user's data frames says: the rows' order, their times and their labels."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedgc.core.arrays import Indices
from fedgc.core.messages import FedGCError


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
