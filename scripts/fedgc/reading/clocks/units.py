"""Instants and durations are whole microseconds; instants count from 1970."""

import re
from datetime import datetime, timedelta

import numpy as np

from fedgc.core.arrays import Indices
from fedgc.core.errors import FedGCError

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
NO_TIME = np.iinfo(np.int64).min
EPOCH = datetime(1970, 1, 1)
UNITS = {
    "ms": 1000,
    **dict.fromkeys(["s", "sec", "seconds"], SECOND),
    **dict.fromkeys(["min", "minutes"], MINUTE),
    **dict.fromkeys(["h", "hours"], HOUR),
    **dict.fromkeys(["d", "days"], DAY),
}


def as_datetime(instant: int | np.int64) -> datetime:
    return EPOCH + timedelta(microseconds=int(instant))


def as_instant(time: datetime) -> int:
    """UTC if the time has a zone, and otherwise as its wall clock shows it."""
    since = time.replace(tzinfo=None) - (time.utcoffset() or timedelta()) - EPOCH
    return since // timedelta(microseconds=1)


def read_duration(text: str, setting: str) -> int:
    found = re.fullmatch(r"(\d+\.?\d*) ?([a-z]+)", text)
    if not found or found[2] not in UNITS or float(found[1]) * UNITS[found[2]] < 1:
        raise FedGCError(f'{setting}: "{text}" is not a duration such as 500ms, 10s, 5min or 1h.')
    return round(float(found[1]) * UNITS[found[2]])


def spell_duration(duration: float) -> str:
    unit = next((u for u in ("d", "h", "min") if duration % UNITS[u] == 0), "s")
    return f"{duration / UNITS[unit]:g}{unit}"


def distinct_times(times: list[Indices]) -> Indices:
    """The instants that occur in any of these, in order."""
    time = times[0] if len(times) == 1 else np.concatenate(times)
    if (time[1:] > time[:-1]).all() and NO_TIME not in time[:1]:
        return time
    time = np.sort(time[time != NO_TIME], kind="stable")
    return time[np.diff(time, prepend=time[:1] - 1) > 0]


def usual_interval(time: Indices) -> float:
    """The median time between distinct instants that are in order."""
    gaps = np.diff(time)
    middle = (len(gaps) - 1) // 2
    return float(np.partition(gaps, middle)[middle]) if len(gaps) else SECOND
