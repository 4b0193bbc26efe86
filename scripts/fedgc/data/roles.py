"""Which columns of a table are its clock and its labels, and whether it is a long table."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa

from fedgc.arrays import Indices
from fedgc.data.arrow import distinct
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
    r"(?i)_?(tag|variable|var|sensor|signal|point|item|parameter|channel|metric|field|name|id"
    r"|device|asset|equipment|machine)[\W_]*(name|id|index|path)?"
)
_VALUE = re.compile(r"(?i)_?(tag|var|num(eric)?)?[\W_]*(v|val|value|reading|wert|valeur|valor)")
_EPOCH_SECONDS_IN_1990 = 6.3e8
_QUALITY = re.compile(r"(?i).*(quality|status)")


@dataclass(frozen=True)
class Roles:
    """The columns that are not sensors.

    Attributes
    ----------
    clock : none, one, or a date and a time
    labels : those that are obeyed; `unused_labels` were turned off in the settings
    tag, values, quality : a long table's; with several values, the tag names a piece of equipment
    """

    clock: list[str]
    labels: list[str]
    unused_labels: list[str]
    tag: str | None
    values: list[str]
    quality: str | None


def find_roles(table: Table, settings: ReadingSettings) -> Roles:
    if settings.clock_columns is None:
        clock = _find_clock(table)
    else:
        clock = _named(table, settings.clock_columns, "reading.clock_columns")
    labels = found = [name for name in table.columns if name not in clock and is_label(table, name)]
    if settings.label_columns is not None:
        labels = _named(table, settings.label_columns, "reading.label_columns")
    rest = [name for name in table.columns if name not in (*clock, *labels, *found)]
    tag, values = _long_columns(table, clock, rest) if clock else (None, [])
    quality = next(filter(_QUALITY.fullmatch, rest), None) if len(values) == 1 else None
    return Roles(
        clock, labels, [name for name in found if name not in labels], tag, values, quality
    )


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
    has_hint = CLOCK_NAME.search(name) or re.fullmatch(r"(?i)ts?(\W.*)?", name)
    is_first = name == next(iter(table.columns))
    if not (is_named or has_hint or is_first) or _kind(table, name) is not Kind.NUMBER:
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
    if len(steps) < 2 or not (usual := np.median(steps)):
        return False
    # Without a telling name, only even steps set a clock apart from a meter's total.
    is_even = np.mean(np.abs(steps / usual - 1) < 0.2) > 0.8
    is_calendar = values.min() > _EPOCH_SECONDS_IN_1990 or (
        3e4 < values.min() < 6e4 and abs(usual) < 1
    )
    return bool(is_even and (is_calendar or (has_hint and is_first)))


def _long_columns(table: Table, clock: list[str], names: list[str]) -> tuple[str | None, list[str]]:
    """A long table's tags and values: by their names, or as the text that tells rows apart."""
    kinds = {name: _kind(table, name) for name in names if not _QUALITY.fullmatch(name)}
    texts = [name for name, kind in kinds.items() if kind is Kind.TEXT]
    numbers = [name for name, kind in kinds.items() if kind in (Kind.NUMBER, Kind.WORD)]
    # A number called "id" counts rows more often than it names tags.
    coded = [name for name in numbers if name.casefold() != "id"]
    named_tags = [name for name in (*texts, *coded) if _TAG.fullmatch(name)]
    named_values = list(filter(is_value_name, kinds))[:1]
    if named_tags and named_values:
        return named_tags[0], named_values
    if not texts:
        return None, []
    instants = np.zeros(len(table.lines), dtype=np.int64)
    for name in clock:
        instants = np.unique(instants * len(instants) + _codes(table, name), return_inverse=True)[1]

    def rows_per_instant(name: str) -> float:
        codes = _codes(table, name)
        if not 0 < codes.max() < len(codes) / 2:
            return 1
        # Tags that are logged at instants of their own show themselves by taking turns.
        takes_turns = np.mean(codes[1:] != codes[:-1]) > 0.5
        if takes_turns and (name in named_tags or len(numbers) == 1):
            return codes.max() + 1
        return len(np.unique(instants * len(codes) + codes)) / (instants.max() + 1)

    tag = max(texts, key=rows_per_instant)
    return (tag, named_values or numbers) if rows_per_instant(tag) > 1.5 else (None, [])


def _codes(table: Table, name: str) -> Indices:
    return distinct(table.columns[name])[1].astype(np.int64)
