"""Instants and durations are whole microseconds; instants count from 1970."""

import re

import numpy as np

from fedgc.core.arrays import Indices
from fedgc.core.errors import FedGCError

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
NO_TIME = np.iinfo(np.int64).min
UNITS = {
    **dict.fromkeys(["ms", "millis"], 1000),
    **dict.fromkeys(["s", "sec", "seconds"], SECOND),
    **dict.fromkeys(["min", "minutes"], MINUTE),
    **dict.fromkeys(["h", "hours"], HOUR),
    **dict.fromkeys(["d", "days"], DAY),
}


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
    time = np.sort(np.concatenate(times), kind="stable")
    return time[time != np.append(NO_TIME, time[:-1])]


def oldest_first(time: Indices) -> Indices:
    """The rows that have a time, in the file's order or against it."""
    rows = np.flatnonzero(time != NO_TIME)
    return rows[::-1] if np.sign(np.diff(time[rows])).sum() < 0 else rows


def usual_interval(time: Indices) -> float:
    """The median time between distinct instants that are in order."""
    return float(np.quantile(np.diff(time), 0.5, method="lower")) if len(time) > 1 else SECOND
