"""From a table's clock columns to instants, under each order of day and month that fits.

Deciding whether the day or the month comes first, from all rows of all files.

Local time and daylight saving.
"""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import takewhile
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fedgc.core.arrays import Indices, Vector
from fedgc.core.messages import FedGCError, did_you_mean, quoted
from fedgc.core.time_axis import (
    DAY,
    HOUR,
    MINUTE,
    NO_TIME,
    SECOND,
    UNITS,
    distinct_times,
    oldest_first,
    read_duration,
    usual_interval,
)
from fedgc.reading.cells import BLANK_WORDS, CellKind, Table, read_numbers
from fedgc.reading.notes import DataSource
from fedgc.reading.record import distinct, matches
from fedgc.reading.time_columns import (
    FRACTIONS,
    LEAP_DAY,
    ORDERS,
    Day,
    field_of,
    is_dotted,
    is_excels_day,
    is_fraction,
    read_day,
)

_EXCEL_DAYS_TO_1970 = 25_569
_DATE_FIELDS = ("year", "month", "day", "ordinal")
_SMALL_FIELDS: dict[str | None, int] = {"minute": MINUTE, "second": SECOND}
# Each brings one more way to write a time to hours:minutes.
_RESPELLINGS = {
    "[\u00a0\u202f]": " ",
    r"^(\d{8})[T_ :-]?(\d\d)(\d\d)(\d\d)?": r"\1 \2:\3:\4",
    r"^((?:[^:]+\d[T_ ]+|\d{4}-\d\d-\d\d-)\d\d?)[.h-](\d\d)(?:[.-](\d\d))?([^:]*)$": r"\1:\2:\3\4",
    r"(?i)^(\S+[T ]+\d\d?)( ?[ap]m)?$": r"\1:00\2",
    r"^([^:]+)$": r"\1 00:00",
}
_UNREADABLE = (
    "which is not a time, or not of the same kind as the first. Correct the cell, give the form in "
    "reading.time_format, or name the clock in reading.clock_columns ([] for none)."
)
_TIME_OF_DAY = (
    r"^(?:(?P<before>.*?)[T\s_:-]+)??(?P<hour>\d+):(?P<minute>\d\d?)"
    r"(?::(?P<second>\d\d?(?:[.,]\d+)?)?(?::(?P<milli>\d{3}))?)?(?P<after>(?:[^\d:.,].*|,\D.*)?)$"
)


class ClockScale(Enum):
    """What a clock's numbers count."""

    ROWS = auto()
    ELAPSED = auto()  # time since some start, with no date
    LOCAL = auto()  # dates and times as a wall clock shows them
    UTC = auto()
    OFFSET = auto()  # UTC too, but written in the files with another offset


UNDATED = (ClockScale.ROWS, ClockScale.ELAPSED)


@dataclass(frozen=True)
class ParsedClock:
    """`readings` maps each order of the date that fits every row to microseconds, or NaN."""

    scale: ClockScale
    readings: dict[str, Vector]
    likely_order: str = "day_first"
    example: str = ""
    form: str = "dates"


def read_clock(table: Table, names: list[str]) -> ParsedClock:
    """`names` are the date's columns and then the time's."""
    settings = table.source.settings
    if not names:
        interval = read_duration(settings.interval or "1s", "reading.interval")
        return _plain(ClockScale.ROWS, np.arange(len(table.lines)) * float(interval))
    if len(names) > 1 and _ends_in_a_fraction(table, *names[-2:]):
        clock, fraction = read_clock(table, names[:-1]), _fraction(table, names[-1])
        whole = {order: time - time % SECOND for order, time in clock.readings.items()}
        return replace(clock, readings={order: time + fraction for order, time in whole.items()})
    column = table.columns[names[0]]
    if settings.time_format and not pa.types.is_timestamp(column.type):
        return _from_format(table, names, settings.time_format)
    days = list(takewhile(lambda name: field_of(name) in _DATE_FIELDS, names)) or names[:1]
    if (rest := names[len(days) :]) and table.kinds[rest[0]] is CellKind.NUMBER:
        if (within := _time_of_day(table, rest)) is None:
            return read_clock(table, rest[:1])
        is_serial = is_excels_day(table, day := days[0])
        clock = _from_text(table, day, _text(table, day)) if is_serial else read_clock(table, days)
        return replace(clock, readings={o: t + within for o, t in clock.readings.items()})
    is_number = len(names) == 1 and table.kinds[names[0]] is CellKind.NUMBER
    is_number &= not (field_of(names[0]) in _DATE_FIELDS and table.whole_numbers(names[0]))
    if is_number and (values := read_numbers(table, names[0])) is not None:
        return _from_numbers(table, names[0], values)
    if len(names) == 1:
        with suppress(pa.ArrowException):
            zone = getattr(column.type, "tz", None)
            instants = column.cast(pa.timestamp("us", zone), safe=False).cast(pa.int64())
            scale = {None: ClockScale.LOCAL, "UTC": ClockScale.UTC}.get(zone, ClockScale.OFFSET)
            return _plain(scale, np.array(instants, float))
    text = pc.binary_join_element_wise(*(_text(table, name) for name in days), "-")
    if rest:
        # A report may give the date with a midnight, or only where it changes.
        text = pc.replace_substring_regex(text, r"(?i)[T ](00?:00|12:00(:00)? ?am)[:.0]*$", "")
        within_day = (_text(table, name) for name in rest[:2])
        text = pc.binary_join_element_wise(pc.fill_null_forward(text), *within_day, " ")
    return _from_text(table, names[0], text)


def _plain(scale: ClockScale, time: Vector) -> ParsedClock:
    return ParsedClock(scale, dict.fromkeys(ORDERS, time))


def _ends_in_a_fraction(table: Table, before: str, last: str) -> bool:
    is_known = field_of(last) in FRACTIONS or table.source.recall("digits", last) is not None
    is_parsed = "%f" in (table.source.settings.time_format or "")
    return not is_parsed and (is_known or is_fraction(table, before, last))


def _fraction(table: Table, name: str) -> Vector:
    """Of a second, in microseconds."""
    values = np.nan_to_num(np.array(read_numbers(table, name), float), posinf=0)
    digits = max(
        len(f"{values.max() // 1:.0f}".lstrip("0")), table.source.recall("digits", name) or 0
    )
    table.source.remember("digits", name, digits)
    return values * (FRACTIONS.get(field_of(name) or "") or SECOND / 10**digits)


def _text(table: Table, name: str) -> pa.ChunkedArray:
    if is_excels_day(table, name):
        days = np.array(read_numbers(table, name), float) - _EXCEL_DAYS_TO_1970
        return pa.chunked_array([np.where(np.isinf(days), np.nan, days).astype("M8[D]")]).cast(
            "string"
        )
    text = pc.utf8_trim_whitespace(table.columns[name].cast(pa.string()))
    if is_dotted(table, name):
        return pc.replace_substring(text, ".", ":", max_replacements=2)
    text = pc.replace_substring_regex(text, r"^(\d+)[.,]0*$", r"\1")
    century = r"20\1" if field_of(name) == "year" else r"\1"
    return pc.replace_substring_regex(text, r"^([0-6]\d)$", century)


def _unwrapped(time: Vector, period: int) -> Vector:
    """Counting on where a clock starts again, as at midnight."""
    time[~np.isnan(time)] = np.unwrap(time[~np.isnan(time)], period=period)
    return time


def _from_format(table: Table, names: list[str], form: str) -> ParsedClock:
    cells = (pc.utf8_trim_whitespace(table.columns[name].cast(pa.string())) for name in names)
    text = pc.binary_join_element_wise(*cells, " ").to_pandas()
    try:
        parsed = pd.to_datetime(text, format=form, errors="coerce", utc=True)
    except (ValueError, re.error) as error:
        raise FedGCError(f"reading.time_format: {error}. Use the codes of strftime.") from None
    cure = "Correct the cell, reading.time_format or reading.clock_columns."
    table.refuse(names[0], parsed.isna() & text.notna(), f"which does not fit {form}. {cure}")
    time = (parsed.to_numpy("M8[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "us")
    if not re.search("%[djcx]", form):
        return _plain(ClockScale.ELAPSED, _unwrapped(time % DAY, DAY))
    return _plain(ClockScale.OFFSET if "%z" in form.lower() else ClockScale.LOCAL, time)


def _time_of_day(table: Table, names: list[str]) -> Vector | None:
    """From seconds, a fraction of a day, hours, HH.MM, HHMM or HHMMSS, whichever fits first."""
    columns = (np.array(read_numbers(table, name), float, ndmin=1) for name in names)
    values, *smaller = (np.where(np.isfinite(column), column, np.nan) for column in columns)
    units = [_SMALL_FIELDS.get(field_of(name), np.nan) for name in names]
    more = sum(unit * column for unit, column in zip(units[1:], smaller, strict=True))
    high, hundredths = np.fmax.reduce(values), np.rint(values * 100) % 100
    # The first rows of a day do not show the form: 10 may be an hour, or 00:10.
    high = np.fmax(high, table.source.recall("latest_time_of_day", names[0]) or 0)
    table.source.remember("latest_time_of_day", names[0], float(high))
    if field_of(names[0]) in _SMALL_FIELDS:
        return values * units[0] + more
    if high <= 1 and field_of(names[0]) != "hour":
        return _from_days(values) + more
    if high <= 24 and ((hundredths >= 60).any() or not (hundredths % 50 > 0).any()):
        return _from_days(values / 24) + more
    digits = np.rint(values * 1e4) if high <= 24 else values * 100 if high <= 2400 else values
    hours, minutes, seconds = digits // 10_000, digits // 100 % 100, digits % 100
    is_wrong = (hours > 24) | (minutes > 59) | (seconds >= 60) | (digits < 0)
    return None if is_wrong.any() else hours * HOUR + minutes * MINUTE + seconds * SECOND + more


def _from_numbers(table: Table, name: str, values: Vector) -> ParsedClock:
    values[np.isinf(values)] = np.nan
    # A logger that has not yet been told the time counts from 0, far below the times that it knows.
    if (top := np.fmax.reduce(values)) > 3e8 and not (
        (values > top / 100) & (values < top / 2)
    ).any():
        values[values < top / 100] = np.nan
    low, high, is_whole = np.fmin.reduce(values), np.fmax.reduce(values), not (values % 1 > 0).any()
    if is_whole and any(1990 * 10**n < low and high < 2100 * 10**n for n in (4, 8, 10)):
        with suppress(FedGCError):
            digits = pa.array(values, from_pandas=True).cast(pa.int64()).cast(pa.string())
            return _from_text(table, name, pa.chunked_array([digits]))
    for unit in (1e6, 1e3, 1, 1e-3):
        if 3e14 < low * unit <= high * unit < 5e15:
            return _plain(ClockScale.UTC, values * unit)
    if 25_000 < low <= high < 75_000 and (not is_whole or "dat" in name.casefold()):
        return _plain(ClockScale.LOCAL, _from_days(values - _EXCEL_DAYS_TO_1970))
    units = (UNITS[word] for word in re.findall(r"[a-z]+", name.casefold()) if word in UNITS)
    time = values * next(units, SECOND)
    table.refuse(name, np.abs(time) > 1e18, _UNREADABLE)
    return _plain(ClockScale.ELAPSED, time)


def _from_days(days: Vector) -> Vector:
    """Excel saves five decimals of a day, which is just enough to get whole seconds back."""
    seconds = days * (DAY / SECOND)
    is_finer = len(np.unique(np.rint(seconds))) < len(np.unique(days))
    return np.rint(seconds * 1000) * 1000 if is_finer else np.rint(seconds) * SECOND


def _from_text(table: Table, name: str, text: pa.ChunkedArray) -> ParsedClock:
    """The few distinct texts around the times of day are each read once."""
    blank = "|".join(map(re.escape, [*BLANK_WORDS, "nat", "#n/a"]))
    if not (is_given := ~matches(text.fill_null(""), f"(?i){blank}")).any():
        return _plain(ClockScale.LOCAL, np.full(len(text), np.nan))
    for pattern, replacement in _RESPELLINGS.items():
        text = pc.replace_substring_regex(text, pattern, replacement)
    fields = pc.extract_regex(pc.if_else(is_given, text, None), _TIME_OF_DAY)
    around = (pc.struct_field(fields, side) for side in ("before", "after"))
    words, codes = distinct(pc.binary_join_element_wise(*around, "\0"))
    days = [read_day(*word.split("\0")) if word else None for word in words]
    first = days[codes[is_given.argmax()]]
    # A clock in which only some rows have a date or a zone cannot be put in order.
    is_alike = np.array([bool(day and first and day.traits == first.traits) for day in days])
    table.refuse(name, is_given & ~is_alike[codes], _UNREADABLE)
    assert first is not None
    known = [day or first for day in days]
    within = np.where(is_given, _within_day(fields, known, codes), np.nan)
    table.refuse(name, is_given & np.isnan(within), _UNREADABLE)
    if not first.numbers:
        return _plain(ClockScale.ELAPSED, _unwrapped(within, DAY))

    given = table.source.settings.date_order
    times = {o: _dates(known, codes, o) * DAY + within for o in ([given] if given else ORDERS)}
    misfits = {order: is_given & np.isnan(time) for order, time in times.items()}
    best = min(times, key=lambda order: misfits[order].sum())
    cure = "Correct reading.date_order" if given else "Write all dates alike"
    table.refuse(
        name, misfits[best], f"which is no date with the {best.replace('_', ' ')}. {cure}."
    )
    times = {order: time for order, time in times.items() if not misfits[order].any()}
    form = "dates with dots" if first.is_conventional else "dates"
    is_usual = first.is_conventional and table.source.recall("date_order", form) != "month_first"
    if is_usual and "day_first" in times:
        times.pop("month_first", None)
    offsets = {day.offset_minutes for day in known}
    scale = (
        ClockScale.LOCAL
        if None in offsets
        else ClockScale.UTC
        if offsets == {0}
        else ClockScale.OFFSET
    )
    example = f"{table.place(is_given.argmax())}: {name} is {quoted(table.sample(name)[0])}"
    # Only dates that depend on the order tell anything about that of later files.
    if len(times) == 1:
        table.source.remember("date_order", form, *times)
    scale = scale if first.has_year else ClockScale.ELAPSED
    return ParsedClock(scale, times, first.likely_order, example, form)


def _dates(days: list[Day], codes: Indices, order: str) -> Vector:
    """Days since 1970. Without a year, January follows December, and a leap day has to show."""
    dates = np.array([day.numbers.get(order) for day in days], float)[codes]
    skips = LEAP_DAY not in dates
    return (
        dates if days[0].has_year else _unwrapped(dates - skips * (dates > LEAP_DAY), 366 - skips)
    )


def _within_day(fields: pa.ChunkedArray, days: list[Day], codes: Indices) -> Vector:
    """Microseconds since midnight, less the zone's offset, or NaN if a field is out of range."""

    def number(part: str) -> Vector:
        words, places = distinct(pc.struct_field(fields, part))
        return np.array([float(word.replace(",", ".") or 0) for word in words])[places]

    hour, minute, second, milli = map(number, ("hour", "minute", "second", "milli"))
    half = np.array([day.half or "" for day in days])[codes]
    is_wrong = (minute > 59) | (second >= 61) | (hour > (24 if days[0].numbers else 1e6))
    hour = np.where((half == "") | (hour > 12), hour, hour % 12 + 12 * (half == "p"))
    minute -= np.array([day.offset_minutes or 0 for day in days])[codes]
    time = hour * HOUR + minute * MINUTE + np.rint(second * SECOND) + milli * 1000
    return np.where(is_wrong, np.nan, time)


# Databases write the years 1 and 9999 for no date.
_FURTHEST_DATE = 300 * 365 * DAY


def settle_dates(clocks: list[ParsedClock], source: DataSource) -> list[Indices]:
    """Each clock's instants, under the order that fits every row and leaves the fewest breaks."""
    orders = [order for order in ORDERS if all(order in clock.readings for clock in clocks)]
    if not orders:
        return [settle_dates([clock], source)[0] for clock in clocks]
    unsure = [clock for clock in clocks if not _reads_alike(clock, orders)]
    order = _best_order(clocks, unsure, orders, source) if unsure else orders[0]
    return [_instants(clock, order) for clock in clocks]


def _best_order(
    clocks: list[ParsedClock], unsure: list[ParsedClock], orders: list[str], source: DataSource
) -> str:
    times = {o: distinct_times([_instants(clock, o) for clock in clocks]) for o in orders}
    breaks = {order: _count_breaks(times[order]) for order in orders}
    best = [order for order in orders if breaks[order] == min(breaks.values())]
    clock, settings = unsure[0], source.settings
    if (known := source.recall("date_order", clock.form)) in best:
        return str(known)
    # A two-digit year in front is rare, so it has to do better than the others.
    best = [order for order in best if order != "year_first"] or best
    if all(_reads_alike(clock, best) for clock in unsure):
        fact = f"dates were read with the {best[0].replace('_', ' ')}, which fits best"
        source.note(f"{fact}.")
        if known in orders:
            source.warn(f"{fact}, unlike the normal files'. If not, set reading.date_order.")
        source.remember("date_order", clock.form, best[0])
        return best[0]
    first = [f"{pd.Timestamp(np.nanmin(clock.readings[o]), unit='us'):%d %B %Y}" for o in best]
    doubt = f"{clock.example}, and the record could begin on {' or on '.join(first)}."
    cure = "Set reading.date_order to day_first or month_first."
    is_one_day = all(time[0] // DAY == time[-1] // DAY for time in (times[o] for o in best))
    if not is_one_day or settings.start or settings.end or settings.exclude or settings.time_zone:
        raise FedGCError(f"{doubt} {cure}")
    choice = f"It was read with the {clock.likely_order.replace('_', ' ')}"
    source.notes.warnings.append(f"{doubt} {choice}, which affects only the dates shown. {cure}")
    return clock.likely_order


def _instants(clock: ParsedClock, order: str) -> Indices:
    time = clock.readings[order]
    furthest = 2**62 if clock.scale in UNDATED else _FURTHEST_DATE
    return np.where(np.abs(time) < furthest, np.rint(time), NO_TIME).astype(np.int64)


def _reads_alike(clock: ParsedClock, orders: list[str]) -> bool:
    first, *others = (clock.readings[order] for order in orders)
    return all(other is first or np.array_equal(other, first, equal_nan=True) for other in others)


def _count_breaks(time: Indices) -> int:
    """The wrong order turns a night, or a weekend, into a month."""
    return int((np.diff(time) > max(4 * DAY, 2 * usual_interval(time))).sum())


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
