"""Columns that say whether a value can be trusted, in the conventions of historians and loggers."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fedgc.reading.formats.arrow import distinct
from fedgc.reading.formats.cells import STATES, is_bad_word
from fedgc.reading.formats.table import Table
from fedgc.reading.names import folded
from fedgc.reading.notes import Notes, listing, quoted
from fedgc.reading.settings import ReadingSettings

NAME = re.compile(
    r"(?i)(is|opc|data)?[\W_]*(quality|qualität|status|integrity|(in)?valid(ity)?|questionable"
    r"|good|(?<![a-z])(q[acf]?|flags?)(?![a-z]))[\W_]*(code|flag|detail)?"
)
_GOOD = re.compile(r"good|gut\b|ok\b|valid|normal|no[ _]?(error|fault|alarm)")
_OPC_GOOD, _OPC_UNCERTAIN, _OPC_UA_UNCERTAIN = 192, 64, 1 << 30
_MOST_CODES = 20
_USUAL_SHARE = 2 / 3


def find_quality(
    table: Table, names: Sequence[str], is_long: bool, settings: ReadingSettings
) -> dict[str, list[str]]:
    """Each quality column among the `names`, with those that it speaks for."""
    is_given = settings.quality_columns is not None
    marks = (
        table.named(settings, "quality_columns") if is_given else list(filter(NAME.search, names))
    )
    sensors = [name for name in names if name not in marks]
    by_stem = {_stem(name): name for name in sensors}
    found = {}
    for mark in marks:
        stem = _stem(NAME.sub("", mark))
        before = [name for name in names[: names.index(mark)] if name in sensors][-1:]
        is_paired = stem in by_stem or (not stem and len(marks) > 1)
        levels = _levels(table, mark)[0]
        is_worded = any(isinstance(level, str) and _GOOD.match(level) for level in levels)
        # A status may be a pump's, and a quality a product's, so the cells have a say.
        is_sure = "good" in levels or _OPC_GOOD in levels
        is_plain = not stem and (is_worded or "valid" in folded(mark))
        is_likely = is_paired or is_plain or (is_long and not stem)
        is_read = is_sure or (is_likely and _verdicts(table, mark, settings)[0] is not None)
        if is_given or (is_read and len(levels) <= _MOST_CODES):
            is_general = not stem and (is_long or len(marks) == 1)
            found[mark] = sensors if is_general else [by_stem[stem]] if stem in by_stem else before
    return found


def without_bad_values(
    table: Table, quality: dict[str, list[str]], settings: ReadingSettings, notes: Notes
) -> Table:
    columns = dict(table.columns)
    for mark, names in quality.items():
        is_bad, guess = _verdicts(table, mark, settings)
        if is_bad is None or not is_bad.any():
            continue
        fact = f"{table.source}: {mark} marks {is_bad.sum():,} values of {listing(names)} as bad"
        if guess is None:
            notes.decisions.append(f"{fact}.")
        else:
            notes.warnings.append(
                f"{fact}, as it is not the usual {quoted(guess)} there. List the good codes in "
                "reading.good_quality, or set reading.quality_columns to []."
            )
        for name in names:
            columns[name] = pc.if_else(
                is_bad, pa.scalar(np.inf).cast(columns[name].type), columns[name]
            )
    return replace(table, columns=columns)


def _stem(name: str) -> str:
    return re.sub(r" \(\d+\)$|[\W_]|(value|val|pv)$", "", folded(name))


def _levels(table: Table, name: str) -> tuple[list[float | str], NDArray[np.int64]]:
    words, codes = distinct(table.columns[name])
    return list(map(_level, words)), codes


def _level(cell: str) -> float | str:
    word = folded(cell)
    if re.fullmatch(r"0x[\da-f]+", word):
        return int(word, 16)
    whole = re.fullmatch(r"(-?\d+)([.,]0*)?", word)
    return int(whole[1]) if whole else word


def _verdicts(
    table: Table, name: str, settings: ReadingSettings
) -> tuple[NDArray[np.bool_] | None, float | str | None]:
    """The bad rows, or None if no convention fits; and the good code, if that is a guess."""
    levels, codes = _levels(table, name)
    counts = np.bincount(codes)
    numbers = [abs(level) for level in levels if not isinstance(level, str)]
    words = [level for level in levels if isinstance(level, str) and len(level) > 1]
    states = [STATES.get(str(level), level) for level in levels]
    guess = None
    if settings.good_quality:
        is_bad = [level not in ("", *map(_level, settings.good_quality)) for level in levels]
    elif re.search("(?i)valid|good|question", name) and set(states) <= {0, 1, ""}:
        is_bad = [state == bool(re.search("(?i)invalid|question", name)) for state in states]
    elif any(_GOOD.match(word) or is_bad_word(word) for word in words):
        is_bad = [w in words and is_bad_word(str(w)) and not _GOOD.match(str(w)) for w in levels]
    elif _OPC_GOOD in numbers:
        is_bad = [level in range(_OPC_UNCERTAIN) for level in levels]
    elif max(numbers, default=0) >= _OPC_UA_UNCERTAIN:
        is_bad = [not isinstance(n, str) and abs(n) >= _OPC_UA_UNCERTAIN for n in levels]
    elif not words and counts.max() >= _USUAL_SHARE * len(codes):
        guess = levels[counts.argmax()]
        is_bad = [level not in (guess, "") for level in levels]
    else:
        return None, None
    return np.array(is_bad, dtype=bool)[codes], guess
