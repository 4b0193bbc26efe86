"""A row's *stamp* is its time in microseconds, or without dates its count of sampling intervals.

Lining up the sites' rows by their clocks.

Instants and durations are whole microseconds; instants count from 1970.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedgc.core.arrays import Indices, steps_from
from fedgc.core.messages import FedGCError
from fedgc.core.regression import rows_since_break


@dataclass(frozen=True)
class SegmentClock:
    """When each row was sampled, told by segment so that it costs next to nothing to send.

    Attributes
    ----------
    rows : (segments,) the length of each unbroken stretch
    first_step : (segments,) where each starts, in sampling intervals
    span : (segments, 2) the times of each one's first and last row, in microseconds since 1970;
        None without a clock
    """

    rows: Indices
    first_step: Indices
    span: Indices | None = None

    @classmethod
    def of_rows(
        cls, segment: Indices, step: Indices, time: NDArray[np.datetime64] | None = None
    ) -> Self:
        first = np.flatnonzero(np.diff(segment, prepend=segment[:1] - 1))
        rows = np.diff(first, append=len(segment))
        if time is None:
            return cls(rows, step[first])
        ends = time[np.column_stack([first, first + rows - 1])]
        return cls(rows, step[first], ends.astype("datetime64[us]").astype(np.int64))

    @classmethod
    def unbroken(cls, rows: int) -> Self:
        return cls(np.array([rows]), np.array([0]))

    @property
    def segment(self) -> Indices:
        return np.repeat(np.arange(len(self.rows)), self.rows)

    @property
    def step(self) -> Indices:
        return np.repeat(self.first_step, self.rows) + self._position

    @property
    def interval(self) -> float | None:
        """Microseconds between rows, if the clock tells."""
        if self.span is None or not (intervals := int(np.sum(self.rows - 1))):
            return None
        return float(np.diff(self.span).sum() / intervals)

    @property
    def time(self) -> Indices | None:
        """Each row's time in microseconds, evenly spaced within its segment."""
        if self.span is None:
            return None
        pace = np.diff(self.span)[:, 0] / np.maximum(self.rows - 1, 1)
        elapsed = np.rint(np.repeat(pace, self.rows) * self._position).astype(np.int64)
        return np.repeat(self.span[:, 0], self.rows) + elapsed

    @property
    def _position(self) -> Indices:
        return np.arange(self.rows.sum()) - np.repeat(np.cumsum(self.rows) - self.rows, self.rows)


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


# Room for jitter in a measured interval. Rows at truly different rates cannot be paired.
_INTERVAL_TOLERANCE = 0.01
# As a share of the interval. A site that samples much later sees a shared shock a row sooner.
_NOTICEABLE_OFFSET = 0.1


@dataclass(frozen=True)
class Aligned:
    """The rows that every site has.

    Attributes
    ----------
    rows : for each site, which of its rows they are
    step, time : (rows,) by one site's clock; the time is in microseconds, or None
    depth : (rows,) how many earlier rows follow each other unbroken at every site
    interval : seconds between rows, or None without a clock
    offsets : warnings about clocks that tick apart, which cast doubt on every link
    """

    rows: dict[str, Indices | slice]
    step: Indices
    time: Indices | None
    depth: Indices
    interval: float | None
    offsets: list[str]
    warnings: list[str]


def align(clocks: Mapping[str, SegmentClock]) -> Aligned:
    """Match rows by time, or by step if no site has a clock."""
    interval = _common_interval(clocks)
    seconds = None if interval is None else interval / 1e6
    # The same site leads whatever the order of the messages, since it settles ties.
    lead = clocks[leader := min(clocks)]
    if all(_same_rows(clock, lead) for clock in clocks.values()):
        depth = rows_since_break(lead.segment)
        return Aligned(
            dict.fromkeys(clocks, slice(None)), lead.step, lead.time, depth, seconds, [], []
        )
    wanted = _moments(lead)
    matches, offsets, warnings, shared = [], [], [], np.ones(len(wanted), dtype=bool)
    reach = (interval or 1) / 2
    for name, clock in clocks.items():
        own = _moments(clock)
        order = np.argsort(own, kind="stable")
        match = order[np.minimum(np.searchsorted(own[order], wanted - int(reach)), len(own) - 1)]
        offset = np.abs(own[match] - wanted)
        shared &= (is_near := offset <= reach)
        matches.append(match)
        if is_near.any() and (apart := np.median(offset[is_near])) > 2 * _NOTICEABLE_OFFSET * reach:
            offsets.append(
                f"{name} and {leader} sample {apart / 1e6:g} s apart, so what "
                "happens to both at once can look like a link from the one that samples later."
            )
    if not shared.any() and interval:
        spans = "; ".join(f"{name} {_span(clock)}" for name, clock in clocks.items())
        raise FedGCError(
            f"There is no time at which every site has a row: {spans}. Export the same period at "
            "each site, and check that the clocks use the same time zone."
        )
    broken = np.zeros(int(shared.sum()), dtype=bool)
    for match, clock in zip(matches, clocks.values(), strict=True):
        broken[1:] |= (np.diff(match[shared]) != 1) | (np.diff(clock.segment[match[shared]]) != 0)
    if len(broken) < (most := max(clock.rows.sum() for clock in clocks.values())):
        warnings.append(
            f"The sites share only {len(broken):,} of up to {most:,} rows, and the links rest on "
            "those. To use more, export the same period at each site."
        )
    depth = rows_since_break(np.cumsum(broken))
    rows: dict[str, Indices | slice] = {
        name: match[shared] for name, match in zip(clocks, matches, strict=True)
    }
    time = None if lead.span is None else wanted[shared]
    return Aligned(rows, lead.step[shared], time, depth, seconds, offsets, warnings)


def without_clocks(clocks: Sequence[tuple[str, SegmentClock]]) -> list[str]:
    """A separate site counts steps from its own first row, so only equal layouts line up."""
    if any(clock.span is not None for _, clock in clocks):
        return []
    if not all(_same_rows(clock, clocks[0][1]) for _, clock in clocks):
        rows = ", ".join(f"{name} has {clock.rows.sum():,}" for name, clock in clocks)
        raise FedGCError(
            f"The messages have no clock, and their rows or gaps differ ({rows}), so they cannot "
            "be lined up. Give each site's files a time column, or exactly the same rows."
        )
    return ["The messages have no clock, so their rows are taken to start at the same moment."]


def _same_rows(one: SegmentClock, other: SegmentClock) -> bool:
    fields = zip(vars(one).values(), vars(other).values(), strict=True)
    return all(np.array_equal(mine, theirs) for mine, theirs in fields)


def _moments(clock: SegmentClock) -> Indices:
    return clock.step if (time := clock.time) is None else time


def _span(clock: SegmentClock) -> str:
    assert clock.span is not None
    first, last = np.array([clock.span.min(), clock.span.max()], dtype="datetime64[us]")
    return f"runs from {first.astype('datetime64[s]')} to {last.astype('datetime64[s]')}"


def _common_interval(clocks: Mapping[str, SegmentClock]) -> float | None:
    clockless = [name for name, clock in clocks.items() if clock.span is None]
    if 0 < len(clockless) < len(clocks):
        raise FedGCError(
            f"{', '.join(clockless)} has no clock while other processes do, so the rows cannot be "
            "lined up. Give every process's data a time column."
        )
    known = {name: interval for name, clock in clocks.items() if (interval := clock.interval)}
    if known and max(known.values()) > (1 + _INTERVAL_TOLERANCE) * min(known.values()):
        listed = ", ".join(f"{name} every {us / 1e6:g} s" for name, us in known.items())
        raise FedGCError(
            f"The processes are sampled at different intervals: {listed}. "
            "Resample each one's data to the longest of these."
        )
    return float(np.median(list(known.values()))) if known else None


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
