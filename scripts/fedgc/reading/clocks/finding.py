"""Finding the columns that hold a table's clock."""

import re
from itertools import pairwise, takewhile

import numpy as np

from fedgc.core.time_axis import SECOND
from fedgc.reading.clocks.dates import read_day
from fedgc.reading.formats.cells import CellKind, level
from fedgc.reading.formats.layout import CLOCK_NAME
from fedgc.reading.formats.table import Table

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
