"""From a table's clock columns to instants, under each order of day and month that fits."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fedgc.core.arrays import Indices, Vector
from fedgc.core.errors import FedGCError
from fedgc.reading.cleaning.numbers import read_numbers
from fedgc.reading.clocks.dates import LEAP_DAY, ORDERS, Day, read_day
from fedgc.reading.clocks.finding import field_of, is_dotted_time
from fedgc.reading.clocks.units import DAY, HOUR, MINUTE, NO_TIME, SECOND, UNITS, read_duration
from fedgc.reading.formats.arrow import distinct, matches, to_mask, to_numpy
from fedgc.reading.formats.cells import BLANK_WORDS, Kind
from fedgc.reading.formats.table import Table
from fedgc.reading.notes import quoted
from fedgc.reading.settings import ReadingSettings

_EXCEL_DAYS_TO_1970 = 25_569
_DATE_FIELDS = ("year", "month", "day", "day of the year")
_SMALL_FIELDS: dict[str | None, int] = {"minute": MINUTE, "second": SECOND, "millisecond": 1000}
# Each brings one more way to write a time to hours:minutes.
_RESPELLINGS = {
    r"^(\d{8})[T_ -]?(\d\d)(\d\d)(\d\d)?": r"\1 \2:\3:\4",
    r"^([^:]+\d[T_ ]+\d\d?)[.h-](\d\d)(?:[.-](\d\d))?([^:]*)$": r"\1:\2:\3\4",
    r"(?i)^(\S+[T ]+\d\d?)( ?[ap]m)?$": r"\1:00\2",
    r"^([^:]+)$": r"\1 00:00",
}
_TIME_OF_DAY = (
    r"^(?:(?P<before>.*?)[T\s_:-]+)??(?P<hour>\d+):(?P<minute>\d\d?)"
    r"(?::(?P<second>\d\d?(?:[.,]\d+)?)?(?::(?P<milli>\d{3}))?)?(?P<after>(?:[^\d:.,].*|,\D.*)?)$"
)


class Scale(Enum):
    """What a clock's numbers count."""

    ROWS = auto()
    ELAPSED = auto()  # time since some start, with no date
    LOCAL = auto()  # dates and times as a wall clock shows them
    UTC = auto()
    OFFSET = auto()  # UTC too, but written in the files with another offset


@dataclass(frozen=True)
class ParsedClock:
    """`readings` maps each order of the date that fits every row to microseconds, or NO_TIME."""

    scale: Scale
    readings: dict[str, Indices]
    likely_order: str = "day_first"
    example: str = ""


def read_clock(table: Table, names: list[str], settings: ReadingSettings) -> ParsedClock:
    """`names` are the date's columns and then the time's."""
    if not names:
        interval = read_duration(settings.interval or "1s", "reading.interval")
        return _plain(Scale.ROWS, np.arange(len(table.lines)) * interval)
    column = table.columns[names[0]]
    if len(names) == 1 and pa.types.is_timestamp(column.type):
        scale = {None: Scale.LOCAL, "UTC": Scale.UTC}.get(column.type.tz, Scale.OFFSET)
        instants = column.cast(pa.timestamp("us", column.type.tz), safe=False)
        return _plain(scale, to_numpy(instants, np.int64, NO_TIME))
    if settings.time_format:
        return _from_format(table, names, settings.time_format)
    days = list(takewhile(lambda name: field_of(name) in _DATE_FIELDS, names)) or names[:1]
    if (rest := names[len(days) :]) and table.kinds[rest[0]] is Kind.NUMBER:
        return _from_date_and_numbers(table, days, rest, settings)
    if len(names) == 1 and table.kinds[names[0]] is Kind.NUMBER:
        values = read_numbers(table, names[0], settings)
        if values is not None:
            return _from_numbers(table, names[0], values, settings)
    if len(names) == 1:
        with suppress(pa.ArrowException):
            return _plain(Scale.LOCAL, to_numpy(column.cast(pa.timestamp("us")), np.int64, NO_TIME))
    return _from_text(table, names[0], _joined(table, days, rest), settings)


def _plain(scale: Scale, time: Indices) -> ParsedClock:
    return ParsedClock(scale, dict.fromkeys(ORDERS, time))


def _text(table: Table, name: str) -> pa.ChunkedArray:
    text = pc.utf8_trim_whitespace(table.columns[name].cast(pa.string()))
    if is_dotted_time(table, name):
        return pc.replace_substring(text, ".", ":", max_replacements=2)
    return pc.replace_substring_regex(text, r"^(\d+)[.,]0*$", r"\1")


def _joined(table: Table, days: list[str], rest: list[str]) -> pa.ChunkedArray:
    date = pc.binary_join_element_wise(*(_text(table, name) for name in days), "-")
    if not rest:
        return date
    date = pc.replace_substring_regex(date, r"(?i)[T ](00?:00|12:00(:00)? ?am)[:.0]*$", "")
    # A report may give the date only where it changes.
    return pc.binary_join_element_wise(pc.fill_null_forward(date), _text(table, rest[0]), " ")


def _from_format(table: Table, names: list[str], form: str) -> ParsedClock:
    import pandas as pd

    cells = (pc.utf8_trim_whitespace(table.columns[name].cast(pa.string())) for name in names)
    text = pc.binary_join_element_wise(*cells, " ").to_pandas()
    try:
        parsed = pd.to_datetime(text, format=form, errors="coerce", utc=True)
    except (ValueError, re.error) as error:
        raise FedGCError(f"reading.time_format: {error}. Use the codes of strftime.") from None
    if len(wrong := np.flatnonzero(parsed.isna() & text.notna())):
        raise FedGCError(
            f"{table.place(wrong[0])}: the clock is {quoted(text[wrong[0]])}, which does not fit "
            f"{quoted(form)}. Correct the cell, reading.time_format or reading.clock_columns."
        )
    time = parsed.to_numpy("M8[us]").astype(np.int64)
    if not re.search("%[djcx]", form):
        time[parsed.notna()] = np.unwrap(time[parsed.notna()] % DAY, period=DAY)
        return _plain(Scale.ELAPSED, time)
    return _plain(Scale.OFFSET if "%z" in form.lower() else Scale.LOCAL, time)


def _from_date_and_numbers(
    table: Table, days: list[str], names: list[str], settings: ReadingSettings
) -> ParsedClock:
    """The numbers give the time of day, or else the first is a clock of its own."""
    columns = [read_numbers(table, name, settings) for name in names]
    if columns[0] is None or (within := _time_of_day(names[0], columns[0])) is None:
        return read_clock(table, names[:1], settings)
    for name, values in zip(names[1:], columns[1:], strict=True):
        within = within + _SMALL_FIELDS.get(field_of(name), np.nan) * np.array(values, float)
    known = np.abs(within) < 2 * DAY
    within = np.rint(np.where(known, within, 0)).astype(np.int64)
    clock = read_clock(table, days, settings)
    readings = {
        order: np.where(known & (time != NO_TIME), time + within, NO_TIME)
        for order, time in clock.readings.items()
    }
    return replace(clock, readings=readings)


def _time_of_day(name: str, values: Vector) -> Vector | None:
    """From seconds, a fraction of a day, hours, HH.MM, HHMM or HHMMSS, whichever fits first."""
    values = np.where(np.isfinite(values), values, np.nan)
    high, hundredths = np.fmax.reduce(values), np.rint(values * 100) % 100
    if field_of(name) in _SMALL_FIELDS:
        return values * _SMALL_FIELDS[field_of(name)]
    if high <= 1 and field_of(name) != "hour":
        return _from_excel(values + _EXCEL_DAYS_TO_1970)
    if high <= 24 and ((hundredths >= 60).any() or not (hundredths % 50 > 0).any()):
        return _from_excel(values / 24 + _EXCEL_DAYS_TO_1970)
    digits = np.rint(values * 1e4) if high <= 24 else values * 100 if high <= 2400 else values
    hours, minutes, seconds = digits // 10_000, digits // 100 % 100, digits % 100
    is_wrong = (hours > 24) | (minutes > 59) | (seconds >= 60) | (digits < 0)
    return None if is_wrong.any() else hours * HOUR + minutes * MINUTE + seconds * SECOND


def _from_numbers(
    table: Table, name: str, values: Vector, settings: ReadingSettings
) -> ParsedClock:
    known = np.isfinite(values)
    # A logger that has not yet been told the time writes 0.
    if 2 * (values[known] > 3e8).sum() > known.sum():
        known &= values != 0
    if not known.any():
        return _plain(Scale.LOCAL, np.full(len(values), NO_TIME))
    low, high = values[known].min(), values[known].max()
    is_whole = (values[known] % 1 == 0).all()
    if is_whole and any(1990 * 10**n < low and high < 2100 * 10**n for n in (4, 8, 10)):
        digits = pa.chunked_array([pa.array(values, mask=~known).cast(pa.int64()).cast("string")])
        with suppress(FedGCError):
            return _from_text(table, name, digits, settings)
    values = np.where(known, values, low)
    epoch_units = [unit for unit in (1e6, 1e3, 1, 1e-3) if 3e14 < low * unit <= high * unit < 5e15]
    if epoch_units:
        scale, time = Scale.UTC, np.rint(values * epoch_units[0])
    elif 25_000 < low <= high < 75_000 and (not is_whole or "dat" in name.casefold()):
        scale, time = Scale.LOCAL, _from_excel(values)
    else:
        words = re.findall(r"[a-z]+", name.casefold())
        unit = next((UNITS[word] for word in words if word in UNITS), SECOND)
        scale, time = Scale.ELAPSED, np.rint(values * unit)
    if np.abs(time).max() > 1e18:
        raise _unreadable(table, name, int(np.abs(values).argmax()))
    return _plain(scale, np.where(known, time.astype(np.int64), NO_TIME))


def _from_excel(days: Vector) -> Vector:
    """Excel saves five decimals of a day, which is just enough to get whole seconds back."""
    seconds = (days - _EXCEL_DAYS_TO_1970) * (DAY / SECOND)
    is_finer = len(np.unique(np.rint(seconds))) < len(np.unique(days))
    return np.rint(seconds * 1000) * 1000 if is_finer else np.rint(seconds) * SECOND


def _from_text(
    table: Table, name: str, text: pa.ChunkedArray, settings: ReadingSettings
) -> ParsedClock:
    text = pc.replace_substring_regex(text, "[\u00a0\u202f]", " ")
    blank = "|".join(map(re.escape, [*BLANK_WORDS, "nat", "#n/a"]))
    rows = np.flatnonzero(to_mask(text.is_valid()) & ~matches(text, f"(?i){blank}"))
    if not len(rows):
        return _plain(Scale.LOCAL, np.full(len(text), NO_TIME))
    text = text.take(rows)
    for pattern, replacement in _RESPELLINGS.items():
        text = pc.replace_substring_regex(text, pattern, replacement)
    fields = pc.extract_regex(text, _TIME_OF_DAY)
    if fields.null_count:
        raise _unreadable(table, name, rows[to_mask(fields.is_null()).argmax()])
    days, codes = _days(fields)
    if None in days:
        raise _unreadable(table, name, rows[(codes == days.index(None)).argmax()])
    known = [day for day in days if day]
    within, is_wrong = _within_day(fields, known, codes)
    # A clock in which only some rows have a date or a zone cannot be put in order.
    traits = np.array([(not d.numbers, d.has_year, d.offset_minutes is None) for d in known])
    is_wrong |= (traits != traits[codes[0]]).any(axis=1)[codes]
    if is_wrong.any():
        raise _unreadable(table, name, rows[is_wrong.argmax()])

    def spread(time: Indices) -> Indices:
        full = np.full(len(table.lines), NO_TIME)
        full[rows] = time
        return full

    if not known[0].numbers:
        return _plain(Scale.ELAPSED, spread(np.unwrap(within, period=DAY).astype(np.int64)))
    orders = _fitting_orders(table, name, known, rows, codes, settings)
    offsets = {day.offset_minutes for day in known}
    scale = Scale.LOCAL if None in offsets else Scale.UTC if offsets == {0} else Scale.OFFSET
    return ParsedClock(
        scale if known[0].has_year else Scale.ELAPSED,
        {order: spread(_dates(known, codes, order) * DAY + within) for order in orders},
        known[0].likely_order,
        f"{table.place(rows[0])}: {name} is {quoted(table.columns[name][rows[0]])}",
    )


def _days(fields: pa.ChunkedArray) -> tuple[list[Day | None], Indices]:
    """The few distinct texts around the times of day, each read once, and every row's."""
    befores, first = distinct(pc.struct_field(fields, "before"))
    afters, second = distinct(pc.struct_field(fields, "after"))
    pairs, codes = np.unique(first * len(afters) + second, return_inverse=True)
    return [read_day(befores[p // len(afters)], afters[p % len(afters)]) for p in pairs], codes


def _dates(days: list[Day], codes: Indices, order: str) -> Indices:
    """Days since 1970. Without a year, January follows December, and a leap day has to show."""
    dates = np.array([day.numbers[order] for day in days])[codes]
    if days[0].has_year:
        return dates
    skips = LEAP_DAY not in dates
    return np.unwrap(dates - skips * (dates > LEAP_DAY), period=366 - skips)


def _within_day(
    fields: pa.ChunkedArray, days: list[Day], codes: Indices
) -> tuple[Indices, NDArray[np.bool_]]:
    """Microseconds since midnight, less the zone's offset, and which rows are out of range."""

    def number(part: str) -> Vector:
        words, places = distinct(pc.struct_field(fields, part))
        return np.array([float(word.replace(",", ".") or 0) for word in words])[places]

    hour, minute, second = number("hour"), number("minute"), number("second")
    half = np.array([day.half or "" for day in days])[codes]
    is_wrong = (minute > 59) | (second >= 61) | (hour > (24 if days[0].numbers else 1e6))
    hour = np.where((half == "") | (hour > 12), hour, hour % 12 + 12 * (half == "p"))
    minute -= np.array([day.offset_minutes or 0 for day in days])[codes]
    time = hour * HOUR + minute * MINUTE + second * SECOND + number("milli") * 1000
    return np.rint(np.where(is_wrong, 0, time)).astype(np.int64), is_wrong


def _fitting_orders(
    table: Table,
    name: str,
    days: list[Day],
    rows: Indices,
    codes: Indices,
    settings: ReadingSettings,
) -> list[str]:
    wanted = [settings.date_order] if settings.date_order else ORDERS
    fits = {order: np.array([order in day.numbers for day in days])[codes] for order in wanted}
    orders = [order for order in wanted if fits[order].all()]
    if not orders:
        order = max(wanted, key=lambda order: fits[order].sum())
        row = rows[fits[order].argmin()]
        cure = "Correct reading.date_order" if settings.date_order else "Write all dates alike"
        raise FedGCError(
            f"{table.place(row)}: {name} is {quoted(table.columns[name][row])}, which is no date "
            f"with the {order.replace('_', ' ')}, as the other rows have it. {cure}."
        )
    if days[0].is_conventional and "day_first" in orders:
        return [order for order in orders if order != "month_first"]
    return orders


def _unreadable(table: Table, name: str, row: int) -> FedGCError:
    return FedGCError(
        f"{table.place(row)}: the clock {name} is {quoted(table.columns[name][row])}, which is not "
        "a time, or not of the same kind as the first. Correct the cell, give the form in "
        "reading.time_format, or name the clock in reading.clock_columns ([] for none)."
    )
