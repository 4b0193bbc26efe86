"""Which columns of a table are its clock and its labels, and whether it is a long table."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from fedgc.core.arrays import Indices
from fedgc.reading.cleaning.labels import is_label
from fedgc.reading.clocks.finding import find_clock
from fedgc.reading.formats.arrow import distinct
from fedgc.reading.formats.cells import Kind
from fedgc.reading.formats.table import Table
from fedgc.reading.names import required
from fedgc.reading.settings import ReadingSettings

_TAG = re.compile(
    r"(?i)_?(tag|variable|var|sensor|signal|point|item|parameter|channel|metric|field|name|id"
    r"|device|asset|equipment|machine)[\W_]*(name|id|index|path)?"
)
_VALUE = re.compile(r"(?i)_?(tag|var|num(eric)?)?[\W_]*(v|val|value|reading|wert|valeur|valor)")
_QUALITY = re.compile(r"(?i).*(quality|status)")


@dataclass(frozen=True)
class Roles:
    """The columns that are not sensors.

    Attributes
    ----------
    clock : none, one, or a date and a time
    labels : those that are obeyed
    spare : other times, and labels that the settings turn off
    tag, values : a long table's; with several values, the tag names a piece of equipment
    quality : a column of values → the column that says whether they are good
    """

    clock: list[str]
    labels: list[str]
    spare: list[str]
    tag: str | None
    values: list[str]
    quality: dict[str, str]


def find_roles(table: Table, settings: ReadingSettings) -> Roles:
    if settings.clock_columns is None:
        clock = find_clock(table)
    else:
        clock = _named(table, settings.clock_columns, "reading.clock_columns")
    labels = found = [name for name in table.columns if name not in clock and is_label(table, name)]
    if settings.label_columns is not None:
        labels = _named(table, settings.label_columns, "reading.label_columns")
    others = [name for name in table.columns if name not in (*clock, *labels)]
    spare = [name for name in others if name in found or table.kind(name) is Kind.TIME]
    rest = [name for name in others if name not in spare]
    tag, values = _long_columns(table, clock, rest) if clock else (None, [])
    if tag:
        quality = dict(zip(values, filter(_QUALITY.fullmatch, rest), strict=False))
    else:
        quality = {value: name for value, name in pairwise(rest) if _is_quality(table, name)}
    return Roles(clock, labels, spare, tag, values, quality)


def split_by_clocks(table: Table, settings: ReadingSettings) -> list[Table]:
    """Some trend exports give every tag its own clock: time, value, time, value."""
    names = [name for name, column in table.columns.items() if column.null_count < len(column)]
    starts = [number for number, name in enumerate(names) if table.kind(name) is Kind.TIME]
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


def _is_quality(table: Table, name: str) -> bool:
    """In a wide table a status may be a pump's, and a quality a product's, so the cells decide."""
    cells = table.sample(name) if _QUALITY.fullmatch(name) else []
    return (
        any(str(cell).strip().casefold() in ("good", "192", "192.0") for cell in cells)
        and len(set(cells)) < 5
    )


def _long_columns(table: Table, clock: list[str], names: list[str]) -> tuple[str | None, list[str]]:
    """A long table's tags and values: by their names, or as the text that tells rows apart."""
    kinds = {name: table.kind(name) for name in names if not _QUALITY.fullmatch(name)}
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
