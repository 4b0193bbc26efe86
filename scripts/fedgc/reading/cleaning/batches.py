"""Columns that number batches or runs. They are no sensors, and no lag spans two batches."""

import re

import numpy as np

from fedgc.core.arrays import Indices, Mask
from fedgc.core.time_axis import NO_TIME
from fedgc.reading.formats.cells import CellKind
from fedgc.reading.formats.table import Table

_NUMBER = r"(id|n[or]\.?|num(ber|mer)?|index|code|name|#)"
_WORDS = r"(.*([\W_]|(?-i:[a-z](?=[A-Z]))))?"
_SURE_NAME = re.compile(
    rf"(?i){_WORDS}((batch|lote?|los|work.?order)[\W_]*({_NUMBER}|count(er)?|ref)?"
    rf"|(run|cycle|chargen?|heat|order|job|experiment|trial|test|session|campaign)[\W_]*{_NUMBER})"
)
# A pump runs, and a battery has a charge.
_LIKELY_NAME = re.compile(
    rf"(?i)cycle|charge|{_WORDS}(run|experiment|trial|session|campaign|episode)"
)
# In rows, on average. A column that changes more often would break the record into scraps.
_SHORTEST_BATCH = 5


def is_batch(table: Table, name: str, time: Indices) -> bool:
    """Such a column stays at a level for many rows, and mostly moves on to a new one."""
    is_sure = _SURE_NAME.fullmatch(name)
    if not (is_sure or _LIKELY_NAME.fullmatch(name)):
        return False
    if table.kinds[name] is not CellKind.TEXT and not table.whole_numbers(name):
        return False
    levels, codes = table.levels(name)
    if not is_sure and set(levels) <= {0, 1, ""}:
        return False
    blocks = 1 + len(_changes(table, name, time))
    return blocks <= len(codes) / _SHORTEST_BATCH and (bool(is_sure) or blocks < 2 * len(levels))


def new_batches(table: Table, name: str, time: Indices) -> Mask:
    """The rows at whose time a batch begins."""
    if len(starts := _changes(table, name, time)):
        table.source.note(f"{name} changes {len(starts):,} times, and no lag spans two batches.")
    return np.isin(time, time[starts])


def _changes(table: Table, name: str, time: Indices) -> Indices:
    """A report may name a batch only in its first row."""
    levels, codes = table.levels(name)
    rows = np.flatnonzero((time != NO_TIME) & np.array([level != "" for level in levels])[codes])
    rows = rows[np.argsort(time[rows], kind="stable")]
    return rows[1:][np.diff(codes[rows]) != 0]
