"""Local time and daylight saving."""

from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

import numpy as np
import pandas as pd

from fedgc.core.arrays import Indices
from fedgc.core.messages import FedGCError, did_you_mean
from fedgc.core.time_axis import DAY, HOUR, NO_TIME, oldest_first, usual_interval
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
    wall = pd.DatetimeIndex(local.astype("M8[us]"))
    time, late = (
        wall.tz_localize(zone, np.full(len(wall), is_summer), nonexistent="NaT").asi8.copy()
        for is_summer in (True, False)
    )
    if (skipped := (time == NO_TIME) & (local != NO_TIME)).any():
        raise FedGCError(
            f"{table.place(skipped.argmax())}: {wall[skipped][0]} does not exist in {zone.key}. "
            "If the logger ignores daylight saving, remove reading.time_zone."
        )
    repeated = (rows := oldest_first(local))[late[rows] > time[rows]]
    for night in np.unique(nights := (local[repeated] + DAY // 2) // DAY):
        hour = repeated[nights == night]
        steps = np.diff(local[hour], prepend=local[hour[0]] - 1)
        second = hour[np.cumsum(steps < 0) > 0 if (steps < 0).any() else steps == 0]
        time[second] = late[second]
        if (steps < 0).sum() > 1:
            time[hour] = NO_TIME
            table.source.warn_of_loss(
                f"the repeated hour at {wall[hour[0]]} has no order: left out."
            )
    return time


def without_repeated_hours(table: Table, local: Indices) -> Indices:
    """With no zone given, warn of jumps that look like daylight saving, and never mix two hours."""
    steps = np.diff(known := local[oldest_first(local)])
    if not (is_odd := (steps < 0) | (steps > HOUR)).any() or (steps < 0).mean() > 0.01:
        return local
    interval = usual_interval(np.unique(known))
    is_jump = np.abs(np.abs(steps - interval) - HOUR) <= interval / 2
    for place in np.flatnonzero(is_jump & is_odd & (interval <= HOUR)):
        before, after, when = *known[place : place + 2], pd.Timestamp(known[place + 1], unit="us")
        if when.weekday() == 6 and when.hour <= 4 and when.month in (3, 4, 9, 10, 11):
            local = np.where((after <= local) & (local <= before), NO_TIME, local)
            effect = "That hour was left out" if after < before else "That was taken as a hole"
            fact = f"the clock jumps by an hour on {when:%Y-%m-%d}, as for daylight saving"
            warn = table.source.warn_of_loss if after < before else table.source.warn
            warn(f"{fact}. {effect}. Set reading.time_zone to read across it.")
    return local
