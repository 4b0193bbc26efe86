"""Finding the columns that hold a table's clock."""

import re
from itertools import takewhile

import numpy as np

from fedgc.reading.formats.cells import Kind
from fedgc.reading.formats.layout import CLOCK_NAME
from fedgc.reading.formats.table import Table

_NUMERIC_CLOCK = re.compile(
    r"(?i)[\W_]*((unix|excel|utc|elapsed|sample|event)[\W_]*)?"
    r"(time[\W_]*(stamp)?|date[\W_]*(time)?|epoch|unix|zeit(stempel)?|datum|ts)"
    r"([\W_]+(utc|unix|epoch|excel|serial|[mun]?s|sec(ond)?s?|min(ute)?s?|h|hours?|days?))*\W*"
)
_TIME_OF_DAY = re.compile(r"(?i)\d+:[\d:.,]+\s*([ap]\.?m\.?)?")
_PAST_MIDNIGHT = re.compile(r"[1-9]\d?:\d\d|:0?[1-9]")
_CALENDAR_FIELDS = ("year", "month", "day", "hour", "minute", "second")
_EPOCH_SECONDS_IN_1990 = 6.3e8


def find_clock(table: Table) -> list[str]:
    """One column; a date and a time of day; year, month, day and so on; or none."""
    times = [name for name in table.columns if table.kind(name) is Kind.TIME]
    numeric = [name for name in table.columns if _is_numeric_clock(table, name)]
    samples = {name: [str(c).strip() for c in table.sample(name)] for name in (*times, *numeric)}
    hours = [name for name in times if _TIME_OF_DAY.fullmatch(samples[name][0])]
    # Of several, the clock is the one that moves; one in UTC is spared daylight saving.
    dates = sorted(
        (name for name in times if name not in hours),
        key=lambda name: (len(set(samples[name])) == 1, "utc" not in name.casefold()),
    )
    if dates and any(map(_PAST_MIDNIGHT.search, samples[dates[0]])):
        return dates[:1]
    days = dates[:1] or [name for name in numeric if "dat" in name.casefold()][:1]
    rest = hours or [name for name in numeric if name not in days]
    rest = rest or [name for name in table.columns if name.casefold() == "hour"]
    if days and rest:
        return [days[0], rest[0]]
    by_field = {name.casefold(): name for name in table.columns}
    fields = [by_field[field] for field in takewhile(by_field.__contains__, _CALENDAR_FIELDS)]
    return days or (fields if len(fields) >= 3 else (hours or numeric)[:1])


def _is_numeric_clock(table: Table, name: str) -> bool:
    is_named = _NUMERIC_CLOCK.fullmatch(name) and name.casefold() != "ts"
    has_hint = CLOCK_NAME.search(name) or re.fullmatch(r"(?i)ts?(\W.*)?", name)
    is_first = name == next(iter(table.columns))
    if not (is_named or has_hint or is_first) or table.kind(name) is not Kind.NUMBER:
        return False
    if is_named:
        return True
    try:
        values = np.array([float(str(cell).replace(",", ".")) for cell in table.sample(name)])
    except ValueError:
        return False
    if has_hint and values.min() > _EPOCH_SECONDS_IN_1990:
        return True
    steps = np.diff(values)
    steps = steps[steps != 0]  # a long table repeats each time
    if len(steps) < 2 or not (usual := np.median(steps)):
        return False
    # Without a telling name, only even steps set a clock apart from a meter's total.
    is_even = np.mean(np.abs(steps / usual - 1) < 0.2) > 0.8
    is_calendar = values.min() > _EPOCH_SECONDS_IN_1990 or (
        3e4 < values.min() < 6e4 and abs(usual) < 1
    )
    return bool(is_even and (is_calendar or (has_hint and is_first)))
