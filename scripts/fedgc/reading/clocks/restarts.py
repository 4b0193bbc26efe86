"""Clocks that lose the time, are set back or start again."""

import numpy as np
import pandas as pd

from fedgc.core.arrays import Indices, Mask
from fedgc.core.messages import listing
from fedgc.core.time_axis import DAY, NO_TIME, distinct_times, oldest_first, usual_interval
from fedgc.reading.formats.table import Table

# Longer than a likely pause in a record, and shorter than the way back to a logger's first year.
_YEARS_AWAY = 5 * 365 * DAY
# A clock that falls more often than this has not been set back: the rows are in no order.
_MOST_FALLS = 0.1
# One row could repeat an earlier one by chance, as when a plant starts from rest.
_ROWS_COMPARED = 5


def without_unset_dates(table: Table, time: Indices) -> Indices:
    """A logger that has lost the time counts from a New Year long ago, such as that of 1970."""
    known = distinct_times([time])
    gaps = np.flatnonzero(np.diff(known) > max(_YEARS_AWAY, 100 * usual_interval(known)))
    if not len(gaps) or (start := pd.Timestamp(known[0], unit="us")).year > 2000:
        return time
    if 7 < start.day_of_year < 364:
        return time
    is_unset = (time != NO_TIME) & (time <= known[gaps[0]])
    table.source.warn_of_loss(
        f"the clock had lost the time in {is_unset.sum():,} rows, where it counts from "
        f"{start:%Y-%m-%d}, so lines {listing(table.lines[is_unset])} were left out. To take the "
        "rows as they come, set reading.clock_columns to [] and give reading.interval."
    )
    return np.where(is_unset, NO_TIME, time)


def counted_on(table: Table, time: Indices, series: Indices) -> tuple[Indices, Mask]:
    """A clock without dates that goes on where it falls back, and the rows after those falls.

    `series` numbers a long table's tags, each of which may well begin at the start.
    """
    rows, opens = oldest_first(time), np.zeros(len(time), bool)
    if not (steps := np.diff(own := time[rows])).size or steps.min() >= 0:
        return time, opens
    by_series = np.argsort(series[rows], kind="stable")
    is_same = np.diff(series[rows][by_series]) == 0
    within = np.diff(own[by_series])
    interval = np.median(within[is_same & (within > 0)]) if (is_same & (within > 0)).any() else 0
    falls = np.sort(by_series[1:][is_same & (within < -2 * interval)])
    falls = falls[steps[falls - 1] < -2 * interval]
    if len(falls) > 1 + _MOST_FALLS * len(rows):
        return time, opens
    # One row out of place and an export that overlaps itself are for sorting to mend.
    falls = falls[own[(falls + 1).clip(max=len(own) - 1)] < own[falls - 1]]
    falls = falls[[not _is_copy(table, rows[:n], rows[n:][:_ROWS_COMPARED], time) for n in falls]]
    if not len(falls):
        return time, opens
    shifts = np.zeros_like(own)
    shifts[falls] = round(interval) - steps[falls - 1]
    time = time.copy()
    time[rows] += np.cumsum(shifts)
    table.source.warn(
        f"the clock falls back in lines {listing(table.lines[rows[falls]])}. Each was taken as the "
        "start of a new run, after a break. If the rows are only out of order, sort them."
    )
    return time, np.isin(time, time[rows[falls]])


def onto_first_pass(table: Table, time: Indices) -> Indices:
    """Where a clock with dates was set back, the second pass gets the instants of the first.

    So the two are found to disagree, where they would otherwise be shuffled into each other.
    """
    own = time[rows := oldest_first(time)]
    is_behind = own < np.maximum.accumulate(own)
    if is_behind.sum() < 3 or (np.diff(own) < 0).mean() > _MOST_FALLS:
        return time
    first, second = np.unique(own[~is_behind]), own[is_behind]
    interval, place = usual_interval(first), np.searchsorted(first, second)
    if abs(usual_interval(np.unique(second)) / interval - 1) > 0.4:
        return time
    is_covered = np.diff(first, prepend=-np.inf)[place] < 1.5 * interval
    if (~is_covered & (second != first[place])).sum() > len(second) / 2:
        table.source.warn(
            f"the clock falls back in line {table.lines[rows[is_behind.argmax()]]}, and the rows "
            "were sorted by it. If it is wrong, set reading.clock_columns to [] and give "
            "reading.interval."
        )
    time = time.copy()
    time[rows[is_behind][is_covered]] = first[place][is_covered]
    return time


def _is_copy(table: Table, earlier: Indices, rows: Indices, time: Indices) -> bool:
    """Whether the `rows` repeat, cell for cell, `earlier` ones."""
    alike = earlier[np.isin(time[earlier], time[rows])]
    seen, new = (
        {*zip(*(c.take(r).to_pylist() for c in table.columns.values()), strict=True)}
        for r in (alike, rows)
    )
    return 2 * len(new & seen) > len(new)
