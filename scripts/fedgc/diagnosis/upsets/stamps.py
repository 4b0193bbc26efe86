"""A row's *stamp* is its time in microseconds, or without dates its count of sampling intervals."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedgc.core.arrays import Indices, steps_from
from fedgc.core.errors import FedGCError
from fedgc.links.message import SegmentClock


def index_of(stamps: Any, is_dated: bool, zone: Any = None) -> pd.Index:
    """Times in the `zone`, if they have one, or rows from 0."""
    numbers = np.asarray(stamps, dtype=np.int64)
    if not is_dated:
        return pd.Index(numbers, name="step")
    index = pd.DatetimeIndex(numbers.astype("M8[us]"), name="time")
    return index.tz_localize("UTC").tz_convert(zone) if zone else index


def period_of(start: Any, end: Any, is_dated: bool, zone: str | None) -> tuple[int, int]:
    """The first and last stamp of a period as events.csv gives one. A date is a whole day."""
    try:
        if not is_dated:
            return int(start), int(end)
        first, last = pd.Timestamp(str(start)), pd.Timestamp(str(end))
        if not any(mark in str(end) for mark in ":T "):
            last += pd.Timedelta(days=1, microseconds=-1)
        ends = [x.tz_localize(zone) if x.tz is None else x for x in (first, last)]
        if zone or not any(x.tz for x in ends):
            return ends[0].value // 1000, ends[1].value // 1000
    except ValueError:
        pass
    form = 'times, such as "2024-03-01 14:00"' if is_dated else "rows, counted from 0"
    raise FedGCError(f"{start} to {end} is no period. Give two {form}, as events.csv has them.")


def stamps_of(step: Indices, time: NDArray[np.datetime64] | None) -> Indices:
    return step if time is None else time.astype("M8[us]").astype(np.int64)


def clock_of(stamps: Indices, interval: float, is_dated: bool) -> SegmentClock:
    step = steps_from(stamps, interval) if is_dated else stamps
    time = stamps.astype("M8[us]") if is_dated else None
    return SegmentClock.of_rows(step - np.arange(len(step)), step, time)


def united(parts: Sequence[Indices], interval: float) -> tuple[Indices, list[Indices]]:
    """Every instant that any of the ordered `parts` has, and where each one's rows lie among them.

    Clocks may tick apart, so a row within half an interval of a longer part's row is that row.
    """
    whole, moved = np.zeros(0, dtype=np.int64), list(parts)
    for number in sorted(range(len(parts)), key=lambda number: -len(parts[number])):
        own = parts[number]
        if not len(whole):
            whole = own
        elif not np.array_equal(own, whole):
            first = np.searchsorted(whole, own - int(interval / 2))
            nearest = whole[first.clip(max=len(whole) - 1)]
            is_near = np.abs(nearest - own) <= interval / 2
            # Two rows of one part never become one.
            is_near[1:] &= ~is_near[:-1] | (np.diff(nearest) > 0)
            snapped = np.where(is_near, nearest, own)
            moved[number] = snapped if np.all(np.diff(snapped) > 0) else own
            whole = np.union1d(whole, moved[number])
    return whole, [np.searchsorted(whole, own) for own in moved]
