"""Which columns of a table are its clock and its labels, and whether it is a long table."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa

from fedgc.data.cells import Kind, kind_of
from fedgc.data.formats.layout import CLOCK_NAME
from fedgc.data.formats.table import Table
from fedgc.data.labels import is_label
from fedgc.data.names import required
from fedgc.data.settings import ReadingSettings

_NUMERIC_CLOCK = re.compile(
    r"(?i)[\W_]*((unix|excel|utc|elapsed|sample|event)[\W_]*)?"
    r"(time[\W_]*(stamp)?|date[\W_]*(time)?|epoch|unix|zeit(stempel)?|datum|ts)"
    r"([\W_]+(utc|unix|epoch|excel|serial|[mun]?s|sec(ond)?s?|min(ute)?s?|h|hours?|days?))*\W*"
)
_TAG = re.compile(
    r"(?i)_?(tag|variable|var|sensor|signal|point|item|parameter|channel|metric|field|name)"
    r"[\W_]*(name|id|index|path)?"
)
_VALUE = re.compile(r"(?i)_?(tag|var|num(eric)?)?[\W_]*(v|val|value|reading|wert|valeur|valor)")
_QUALITY = re.compile(r"(?i).*(quality|status)")


@dataclass(frozen=True)
class Roles:
    """`clock` is empty, one column, or a date and a time. A long table has a tag and a value."""

    clock: list[str]
    labels: list[str]
    tag: str | None = None
    value: str | None = None
    quality: str | None = None


def find_roles(table: Table, settings: ReadingSettings) -> Roles:
    if settings.clock_columns is None:
        clock = _find_clock(table)
    else:
        clock = _named(table, settings.clock_columns, "reading.clock_columns")
    rest = [name for name in table.columns if name not in clock]
    tag, value = _tag_and_value(table, rest) if clock else (None, None)
    if settings.label_columns is None:
        labels = [name for name in rest if name != tag and is_label(table, name)]
    else:
        labels = _named(table, settings.label_columns, "reading.label_columns")
    quality = next(filter(_QUALITY.fullmatch, rest), None) if tag else None
    return Roles(clock, labels, tag, value, quality)


def split_by_clocks(table: Table, settings: ReadingSettings) -> list[Table]:
    """Some trend exports give every tag its own clock: time, value, time, value."""
    names = [name for name, column in table.columns.items() if column.null_count < len(column)]
    starts = [number for number, name in enumerate(names) if _kind(table, name) is Kind.TIME]
    widths = {stop - start for start, stop in pairwise([*starts, len(names)])}
    is_regular = len(starts) > 1 and starts[0] == 0 and len(widths) == 1 and widths != {1}
    if not is_regular or settings.clock_columns is not None:
        return [table]
    return [table.only(names[start:stop]) for start, stop in pairwise([*starts, len(names)])]


def is_value_name(name: str) -> bool:
    return bool(_VALUE.fullmatch(name))


def _named(table: Table, patterns: Sequence[str], setting: str) -> list[str]:
    names = list(table.columns)
    return [hit for pattern in patterns for hit in required(pattern, names, table.source, setting)]


def _kind(table: Table, name: str) -> Kind:
    column = table.columns[name]
    if column.null_count == len(column):
        return Kind.EMPTY
    if column.type != pa.string():
        return Kind.NUMBER if column.type == pa.float64() else Kind.TIME
    kinds = [kind_of(cell) for cell in table.sample(name)]
    return max(Kind, key=kinds.count)


def _find_clock(table: Table) -> list[str]:
    times = [name for name in table.columns if _kind(table, name) is Kind.TIME]
    samples = {name: [str(cell).strip() for cell in table.sample(name)] for name in times}
    hours = [n for n in times if re.fullmatch(r"(?i)[\d:.,]+\s*([ap]\.?m\.?)?", samples[n][0])]
    hours = [name for name in hours if ":" in samples[name][0]]
    # Of several, the clock is the one that moves; one in UTC is spared daylight saving.
    dates = sorted(
        (name for name in times if name not in hours),
        key=lambda name: (len(set(samples[name])) == 1, "utc" not in name.casefold()),
    )
    if (
        dates
        and hours
        and not any(re.search(r"[1-9]\d?:\d\d|:0?[1-9]", s) for s in samples[dates[0]])
    ):
        return [dates[0], hours[0]]
    numeric = [name for name in table.columns if _is_numeric_clock(table, name)]
    if dates and numeric and len(set(samples[dates[0]])) == 1:
        return numeric[:1]
    return (dates or hours or numeric)[:1]


def _is_numeric_clock(table: Table, name: str) -> bool:
    is_named = _NUMERIC_CLOCK.fullmatch(name) and name.casefold() != "ts"
    is_first = name == next(iter(table.columns))
    if not (is_named or is_first) or _kind(table, name) is not Kind.NUMBER:
        return False
    if is_named:
        return True
    try:
        values = np.array([float(str(cell).replace(",", ".")) for cell in table.sample(name)])
    except ValueError:
        return False
    steps = np.diff(values)
    if len(steps) < 2 or not (usual := np.median(steps)):
        return False
    # Without a telling name, only even steps set a clock apart from a meter's total.
    is_even = np.mean(np.abs(steps / usual - 1) < 0.2) > 0.8
    is_calendar = values.min() > 6e8 or (3e4 < values.min() < 6e4 and abs(usual) < 1)
    has_hint = CLOCK_NAME.search(name) or re.fullmatch(r"(?i)ts?(\W.*)?", name)
    return bool(is_even and (is_calendar or has_hint))


def _tag_and_value(table: Table, names: list[str]) -> tuple[str | None, str | None]:
    """By their names, or as the one column of text beside the one column of numbers."""
    kinds = {name: _kind(table, name) for name in names if not is_label(table, name)}
    texts = [name for name, kind in kinds.items() if kind is Kind.TEXT]
    numbers = [name for name, kind in kinds.items() if kind is Kind.NUMBER]
    value = next(filter(is_value_name, kinds), numbers[0] if len(numbers) == 1 else None)
    tags = [name for name in (*texts, *numbers) if _TAG.fullmatch(name) and name != value]
    if value is None:
        return None, None
    if tags and (tags[0] in texts or is_value_name(value)):
        return tags[0], value
    full = [name for name in texts if not table.columns[name].null_count]
    counts = {name: len(table.columns[name].unique()) for name in full if not _QUALITY.match(name)}
    tag = max(counts, key=counts.__getitem__, default=None)
    if tag and len(numbers) <= 2 and 1 < counts[tag] <= len(table.lines) / 2:
        return tag, value
    return None, None
