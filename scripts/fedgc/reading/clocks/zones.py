"""Local time and daylight saving."""

from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

import numpy as np
import pandas as pd

from fedgc.core.arrays import Indices
from fedgc.core.errors import FedGCError, did_you_mean
from fedgc.reading.clocks.units import DAY, HOUR, NO_TIME, as_datetime, usual_interval
from fedgc.reading.formats.table import Table


def zone_named(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise FedGCError(
            f'reading.time_zone: there is no zone "{name}".'
            f"{did_you_mean(name, available_timezones())} Give a name such as Europe/Berlin."
        ) from None


def to_utc(table: Table, local: Indices, zone: ZoneInfo) -> Indices:
    """The order of the rows tells which pass through a repeated hour each belongs to."""
    rows = _oldest_first(local)
    wall = pd.DatetimeIndex(local[rows].astype("M8[us]"))
    early, late = (
        wall.tz_localize(zone, ambiguous=np.full(len(rows), is_summer), nonexistent="NaT").asi8
        for is_summer in (True, False)
    )
    if NO_TIME in early:
        row = rows[early.argmin()]
        raise FedGCError(
            f"{table.place(row)}: {as_datetime(local[row])} does not exist in {zone.key}, where "
            "clocks went forward then. If the logger ignores daylight saving, remove "
            "reading.time_zone."
        )
    time = np.full(len(local), NO_TIME)
    time[rows] = early
    repeated = np.flatnonzero(late > early)
    nights = (local[rows[repeated]] + DAY // 2) // DAY
    for night in np.unique(nights):
        hour = repeated[nights == night]
        steps = np.diff(local[rows[hour]], prepend=local[rows[hour[0]]] - 1)
        if (steps < 0).sum() > 1:
            time[rows[hour]] = NO_TIME
            day = f"{as_datetime(night * DAY):%Y-%m-%d}"
            table.source.warn(f"the hour that repeats on {day} was left out, as it has no order.")
        else:
            second = hour[np.cumsum(steps < 0) > 0 if (steps < 0).any() else steps == 0]
            time[rows[second]] = late[second]
    return time


def without_repeated_hours(table: Table, local: Indices) -> Indices:
    """With no zone given, warn of jumps that look like daylight saving, and never mix two hours."""
    rows = _oldest_first(local)
    steps = np.diff(local[rows])
    suspects = np.flatnonzero((steps < 0) | (steps > HOUR))
    if not len(suspects) or (steps < 0).mean() > 0.01:
        return local
    if (interval := usual_interval(np.unique(local[rows]))) > HOUR:
        return local
    time = local.copy()
    for place in suspects[np.abs(np.abs(steps[suspects] - interval) - HOUR) < interval / 2 + 1]:
        before, after = local[rows[place]], local[rows[place + 1]]
        when = as_datetime(after)
        if when.weekday() != 6 or when.hour > 4 or when.month not in (3, 4, 9, 10, 11):
            continue
        time[(after <= local) & (local <= before)] = NO_TIME
        effect = "That hour was left out" if after < before else "That was taken as a hole"
        table.source.warn(
            f"the clock jumps by an hour on {when:%Y-%m-%d}, as for daylight "
            f"saving. {effect}. Set reading.time_zone to read across it."
        )
    return time


def _oldest_first(time: Indices) -> Indices:
    rows = np.flatnonzero(time != NO_TIME)
    return rows[::-1] if np.sign(np.diff(time[rows])).sum() < 0 else rows
