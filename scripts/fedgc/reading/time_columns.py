"""Reading what stands around the time of day: the date, AM or PM, and the zone.

Finding the columns that hold a table's clock.

Clocks that lose the time, are set back or start again.
"""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import pairwise, takewhile

import numpy as np
import pandas as pd

from fedgc.core.arrays import Indices, Mask
from fedgc.core.messages import listing
from fedgc.core.time_axis import DAY, NO_TIME, SECOND, distinct_times, oldest_first, usual_interval
from fedgc.reading.cells import CellKind, Table, level
from fedgc.reading.header import CLOCK_NAME

ORDERS = ("day_first", "month_first", "year_first")
_EPOCH = date(1970, 1, 1)
# It stands in where dates have no year, and has room for any day.
_LEAP_YEAR = "2000"
LEAP_DAY = (date(int(_LEAP_YEAR), 2, 29) - _EPOCH).days
# The starts of the months' names in English, German, French, Spanish, Italian and Dutch.
_MONTHS = (
    "jan|jän|ene|gen feb|fév|fev mar|mär|mrz|mrt|maa apr|avr|abr may|mai|mag|mei jun|juin|giu "
    "jul|juil|lug aug|aoû|ago sep|set oct|okt|ott nov dec|dez|déc|dic"
)
_FILLERS = re.compile(
    r"\b(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b|\b(at|uhr|de)\b"
)
_HALF_DAY = re.compile(r"\b([ap])\.? ?m\b\.?")
_OFFSET = re.compile(
    r"^\s*(?:utc|gmt)?\s*([-+])(\d\d?):?(\d\d)?\b(?:\s*(?:[\[(].*[\])]|[a-z]{3,4}$))?"
)
_ZONE_HOURS = {
    **{"z": 0, "utc": 0, "gmt": 0, "wet": 0, "west": 1, "bst": 1, "cet": 1, "cest": 2, "mez": 1},
    **{"mesz": 2, "eet": 2, "eest": 3, "sgt": 8, "jst": 9, "kst": 9, "aest": 10, "aedt": 11},
    **{"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7},
}
_ZONE = re.compile(rf"\b({'|'.join(_ZONE_HOURS)})\b")


@dataclass(frozen=True)
class Day:
    """`numbers` holds the days since 1970 under each order that is valid; none without a date."""

    numbers: dict[str, int]
    half: str | None
    offset_minutes: int | None
    likely_order: str = "day_first"
    is_conventional: bool = False
    has_year: bool = True

    @property
    def traits(self) -> tuple[bool, bool, bool]:
        return bool(self.numbers), self.has_year, self.offset_minutes is None


def read_day(before: str, after: str) -> Day | None:
    """What the text before and after a time of day says, or None if it makes no sense."""
    after = after.casefold()
    half = _HALF_DAY.search(after)
    after, offset = _without_zone(_HALF_DAY.sub("", after))
    text = _FILLERS.sub(" ", f"{before.casefold()} {after}").strip(" ,'")
    if not text:
        return Day({}, half and half[1], offset)
    parts = re.findall(r"\d+|[^\W\d_]+", text)
    is_ordinal = len(parts) == 1 and len(parts[0]) <= 3
    has_year = not is_ordinal and (len(parts) != 2 or len(parts[0]) == 4)
    parts = parts if has_year else [_LEAP_YEAR, *parts] if is_ordinal else [*parts, _LEAP_YEAR]
    numbers = {}
    for order, (year, month, day) in _fields(parts).items():
        with suppress(ValueError, OverflowError):
            full_year = int(year) + (0 if len(year) > 2 else 2000 if int(year) < 70 else 1900)
            numbers[order] = (date(full_year, int(month), int(day)) - _EPOCH).days
    if not numbers:
        return None
    # No country writes the month first with dots, and slashes with AM and PM are mostly American.
    likely = "month_first" if half and "/" in text else "day_first"
    return Day(numbers, half and half[1], offset, likely, "." in text, has_year)


def _without_zone(text: str) -> tuple[str, int | None]:
    if found := _OFFSET.search(text):
        minutes = 60 * int(found[2]) + int(found[3] or 0)
        return text[found.end() :], -minutes if found[1] == "-" else minutes
    if found := _ZONE.search(text):
        return _ZONE.sub("", text), 60 * _ZONE_HOURS[found[1]]
    return text, None


def _fields(parts: list[str]) -> dict[str, tuple[str, str, str]]:
    """Year, month and day under each order."""
    if len(parts) == 1 and len(parts[0]) == 8:
        parts = [parts[0][:4], parts[0][4:6], parts[0][6:]]
    if len(parts) == 2 and re.fullmatch(r"(19|20)\d\d \d{1,3}", " ".join(parts)):
        ordinal = date(int(parts[0]), 1, 1) + timedelta(days=int(parts[1]) - 1)
        parts = ordinal.isoformat().split("-")
    if len(parts) != 3:
        return {}
    digits = [part for part in parts if part.isdecimal()]
    if len(digits) == 2:
        (name,) = set(parts) - set(digits)
        months = [n for n, starts in enumerate(_MONTHS.split(), 1) if re.match(starts, name)]
        day, year = digits if len(digits[0]) <= 2 else reversed(digits)
        return dict.fromkeys(ORDERS, (year, str(months[0]), day)) if months else {}
    first, second, third = parts
    if len(first) == 4:
        return dict.fromkeys(ORDERS, (first, second, third))
    if len(third) not in (2, 4):
        return {}
    orders = [(third, second, first), (third, first, second), (first, second, third)]
    return dict(zip(ORDERS, orders, strict=True))


_NUMERIC_CLOCK = re.compile(
    r"(?i)[\W_]*((unix|excel|utc|elapsed|sample|event)[\W_]*)?"
    r"(time[\W_]*(stamp)?|date[\W_]*(time)?|epoch|unix|zeit(stempel)?|datum)"
    r"([\W_]+(utc|unix|epoch|excel|serial|[mun]?s|sec(ond)?s?|min(ute)?s?|h|hours?|days?))*\W*"
)
# MM is the month and mm the minute.
_FIELDS = {
    "year": r"year|yr|yy(yy)?|jahr",
    "month": r"month|mon?|(?-i:MM)|monat",
    "day": r"day|dy|dd|day.?of.?month",
    "ordinal": r"doy|day.?of.?(the.?)?year|j(ulian)?.?da(y|te)|y(ear)?.?day|ddd",
    "hour": r"hour|hr|hh|hh:?mm(:?ss)?|hour.?min(ute)?|hrmn|stunde|utc|gmt|(?-i:[CEHLMP][SD]T)",
    "minute": r"minute|min?|mn|(?-i:mm)",
    "second": r"second|sec|ss",
    "millisecond": r"milli(tm|s|.?sec(ond)?s?)?|m.?secs?|ms",
    "microsecond": r"micro(s|.?sec(ond)?s?)?|[uµ].?secs?|[uµ]s",
    "nanosecond": r"nano(s|.?sec(ond)?s?)?|n.?secs?|ns",
    "fraction": r"frac(tion(al)?)?(.?(of.?)?sec(ond)?s?)?|(sub|centi).?sec(ond)?s?|hundredths",
    "other": r"week(.?day)?|dow|quarter|(day|week|hour|minute).?of.?(the.?)?(day|week|year)",
}
# Microseconds in each part of a second. A plain fraction has as many digits as it shows.
FRACTIONS = {"millisecond": 1000, "microsecond": 1, "nanosecond": 0.001, "fraction": None}
_DATES_IN_PARTS = ("year month day", "year ordinal", "year day", "month day", "ordinal", "day")
_TIME_OF_DAY = re.compile(r"(?i)\d+:[\d:.,]+\s*([ap]\.?m\.?)?")
_DOTTED_TIME = re.compile(r"([01]?\d|2[0-4])\.([0-5]\d)\.[0-5]\d([.,]\d+)?")
_PAST_MIDNIGHT = re.compile(r"[1-9]\d?:\d\d|:0?[1-9]")
_HAS_SECONDS = re.compile(r":\d\d:(?!00)|^\d{10}$")
_EPOCH_SECONDS_IN_1990 = 6.3e8


def find_clock(table: Table) -> list[str]:
    """One column, or a date and a time of day, each of which may come in parts; or none."""
    names = _to_the_second(table)
    others = (name for name in table.columns if names and name not in names)
    return [*names, *[name for name in others if is_fraction(table, names[-1], name)][:1]]


def is_fraction(table: Table, seconds: str, name: str) -> bool:
    """Whether the column holds the part of a second that the column `seconds` lacks."""
    if table.kinds[name] is not CellKind.NUMBER:
        return False
    stamps, field = np.array(table.sample(seconds)), field_of(name)
    cells = map(level, [*(first := table.sample(name)), *table.sample(name, spread=True)])
    values = np.array([n if isinstance(n, float) else 0 for n in cells])
    if field in FRACTIONS:
        signs = len(set(stamps)) < len(stamps), (seconds, name) in pairwise(table.columns)
        # The clock repeats without it, or stands beside it. A mere "fraction" may be a sensor.
        if (unit := FRACTIONS[field]) is None:
            return all(signs) and bool(values.max() > 0)
        return any(signs) and bool(SECOND / 10 <= values.max() * unit < SECOND)
    # Under any other name, it starts again just where the clock moves on.
    steps, ticks = np.diff(values[: len(first)]), stamps[1:] != stamps[:-1]
    if field or len(steps) != len(ticks) or ticks.sum() > (steps > 0).sum():
        return False
    if not (np.array_equal(steps < 0, ticks) and any(map(_HAS_SECONDS.search, stamps[1:][ticks]))):
        return False
    # So do the numbers of machines, but they do not divide a second evenly, unless from 0 to 9.
    strides = steps[steps != 0] % 10 ** len(f"{values.max() // 1:.0f}".lstrip("0"))
    is_even = np.ptp(strides) < strides.min() / 2 and strides.min() != 1
    return bool(is_even or field_of(re.findall(r"[^\W_]+", f"x {name}")[-1]) in FRACTIONS)


def _to_the_second(table: Table) -> list[str]:
    times = [name for name, kind in table.kinds.items() if kind is CellKind.TIME]
    numeric = [name for name in table.columns if is_numeric_clock(table, name)]
    hours = [n for n in times if _TIME_OF_DAY.fullmatch(table.sample(n)[0]) or is_dotted(table, n)]
    # Of several, the clock is one that moves: in every row, unless the table may be a long one.
    # One in UTC is spared daylight saving.
    is_wide = CellKind.TEXT not in table.kinds.values()
    dates = sorted(
        (name for name in times if name not in hours),
        key=lambda name: (
            len(set(table.sample(name, spread=True))) == 1,
            is_wide and len(set(cells := table.sample(name))) < 0.9 * len(cells),
            "utc" not in name.casefold(),
        ),
    )
    if dates and any(map(_PAST_MIDNIGHT.search, table.sample(dates[0]))):
        return dates[:1]
    fields = {
        field_of(n): n for n in reversed(table.columns) if table.kinds[n] is not CellKind.EMPTY
    }

    def run_of(*wanted: str) -> list[str]:
        return [fields[field] for field in takewhile(fields.__contains__, wanted)]

    parts = [run_of(*form) for form in map(str.split, _DATES_IN_PARTS) if fields.keys() >= {*form}]
    # A day with decimals holds the time too, and a lone "day" above 31 counts the days.
    least = {tuple(run_of("day")): 31}
    parts = [p for p in parts if max(table.whole_numbers(p[-1]) or [0]) > least.get(tuple(p), 0)]
    named = [n for n in table.columns if "dat" in n.casefold() and n in numeric]
    # A spreadsheet also saves a time as the fraction of a day.
    if hours or (numeric and all(re.match(r"0(\D|$)", x) for x in table.sample(numeric[0], True))):
        named += [name for name in table.columns if _is_day(table, name)]
    days = dates[:1] or named[:1] or next(iter(parts), [])
    counted = [name for name in numeric if name not in days]
    within = hours[:1] or counted[:1] or run_of("hour", "minute", "second")
    if days and hours:
        within += [n for n in table.columns if {*table.sample(n)} in ({"AM"}, {"PM"}, {"AM", "PM"})]
    is_dated = days and (within or len(days) > 1 or days not in parts)
    return [*days, *within] if is_dated else (hours or numeric)[:1]


def field_of(name: str) -> str | None:
    """The part of a date or a time that a column of this name holds, if any."""
    word = re.sub(r"^\W+|\s*[(\[].*", "", name)
    return next((f for f, form in _FIELDS.items() if re.fullmatch(form, word, re.IGNORECASE)), None)


def is_dotted(table: Table, name: str) -> bool:
    """10.05.24 is a date, unless a date stands before it or some row has no month there."""
    found = [_DOTTED_TIME.fullmatch(cell) for cell in table.sample(name, spread=True)]
    first = next((other for other, kind in table.kinds.items() if kind is CellKind.TIME), None)
    has_no_month = any(cell and not 1 <= int(cell[2]) <= 12 for cell in found)
    return all(found) and (has_no_month or (name != first and "dat" not in name.casefold()))


def _is_day(table: Table, name: str) -> bool:
    if table.kinds[name] is CellKind.TEXT:
        return "dat" in name.casefold() and bool(read_day(table.sample(name)[0], ""))
    is_hinted = re.search(r"(?i)day|\btag|jour|serial|column_1$", name) or CLOCK_NAME.search(name)
    steps = np.sign(np.diff(table.whole_numbers(name) if is_hinted else []))
    # Unlike a sensor's counts, the days move one way.
    return bool(is_hinted) and is_excels_day(table, name) and abs(steps.sum()) >= steps @ steps / 2


def is_excels_day(table: Table, name: str) -> bool:
    """From 1968 to 2105. A date such as 050324 has a zero in front, or moves in great strides."""
    days = table.whole_numbers(name)
    is_in_range = bool(days) and 25_000 < min(days) <= max(days) < min(75_000, min(days) + 10_000)
    return is_in_range and not table.sample(name)[0].startswith("0")


def is_numeric_clock(table: Table, name: str) -> bool:
    is_named = _NUMERIC_CLOCK.fullmatch(name)
    has_hint = CLOCK_NAME.search(name) or re.fullmatch(
        r"(?i)(ts?|elapsed|millis|sec(ond)?s)(\W.*)?", name
    )
    is_first = name == next(iter(table.columns))
    if not (is_named or has_hint or is_first) or table.kinds[name] is not CellKind.NUMBER:
        return False
    values = np.array([n for n in map(level, table.sample(name)) if isinstance(n, float)] or [0])
    is_epoch = values.min() > _EPOCH_SECONDS_IN_1990
    if is_named or (has_hint and is_epoch):
        return True
    steps = np.diff(values)[np.diff(values) != 0]  # a long table repeats each time
    if len(steps) < 2 or not (usual := np.median(steps)):
        return False
    # Without a telling name, only even steps set a clock apart from a meter's total.
    is_calendar = is_epoch or (3e4 < values.min() < 6e4 and abs(usual) < 1)
    is_even = np.mean(np.abs(steps / usual - 1) < 0.2) > 0.8
    return bool(is_even and (is_calendar or (has_hint and is_first)))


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
