"""Columns that say whether a value can be trusted, in the conventions of historians and loggers."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedgc.core.arrays import Mask
from fedgc.core.messages import listing, quoted
from fedgc.reading.formats.cells import STATES, is_bad_word, level
from fedgc.reading.formats.table import Table
from fedgc.reading.names import folded

NAME = re.compile(
    r"(?i)(is|opc|data)?[\W_]*(quality|qualität|status|integrity|(in)?valid(ity)?|questionable"
    r"|good|(?<![a-z])(q[acf]?|flags?)(?![a-z]))[\W_]*(code|flag|detail)?"
)
_GOOD = re.compile(r"good|gut\b|ok\b|valid|normal|no[ _]?(error|fault|alarm)")
_OPC_GOOD, _OPC_UNCERTAIN, _OPC_UA_UNCERTAIN = 192, 64, 1 << 30
# A column with more levels is a measurement, whatever its name.
_MOST_CODES = 20
# Most readings are good, so an unknown code is taken for good only with a clear majority.
_USUAL_SHARE = 2 / 3


def find_quality(table: Table, names: Sequence[str], is_long: bool) -> dict[str, list[str]]:
    """Each quality column among the `names`, with those that it speaks for."""
    is_given = table.source.settings.quality_columns is not None
    marks = table.named("quality_columns") if is_given else list(filter(NAME.search, names))
    sensors = [name for name in names if name not in marks]
    by_stem = {_stem(name): name for name in sensors}
    found = {}
    for mark in marks:
        stem = _stem(NAME.sub("", mark))
        before = [name for name in names[: names.index(mark)] if name in sensors][-1:]
        levels = set(table.levels(mark)[0])
        # A status may be a pump's, and a quality a product's, so the cells have a say.
        is_mostly_on = levels <= {0, 1} and np.mean(table.whole_numbers(mark) or 0) > 0.5
        is_switch = is_mostly_on and "status" in folded(mark)
        is_paired = (stem in by_stem or (not stem and len(marks) > 1)) and not is_switch
        is_plain = is_long or "valid" in folded(mark) or any(map(_GOOD.match, map(str, levels)))
        is_likely = is_paired or (is_plain and not stem)
        is_sure = levels & {"good", _OPC_GOOD} and not re.fullmatch(r"(?i)q\d*", mark)
        is_read = is_sure or (is_likely and _verdicts(table, mark))
        if is_given or (is_read and len(levels) <= _MOST_CODES):
            is_general = not stem and (is_long or len(marks) == 1)
            found[mark] = sensors if is_general else [by_stem[stem]] if stem in by_stem else before
    return found


def without_bad_values(table: Table, quality: dict[str, list[str]]) -> Table:
    columns = dict(table.columns)
    for mark, names in quality.items():
        is_bad, guess = _verdicts(table, mark) or (np.False_, None)
        if guess is not None:
            table.source.remember("good_quality", mark, guess)
        if not is_bad.any():
            continue
        fact = f"{mark} marks {is_bad.sum():,} values of {listing(names)} as bad"
        if guess is None:
            table.source.note(f"{fact}.")
        else:
            table.source.warn_of_loss(
                f"{fact}, as it is not the usual {quoted(str(guess).removesuffix('.0'))} there. "
                "List the good codes in reading.good_quality, or set reading.quality_columns to []."
            )
        for name in names:
            bad = pa.scalar(np.inf).cast(columns[name].type)
            columns[name] = pc.if_else(is_bad, bad, columns[name])
    return replace(table, columns=columns)


def _stem(name: str) -> str:
    return re.sub(r" \(\d+\)$|[\W_]|(value|val|pv)$", "", folded(name))


def _verdicts(table: Table, name: str) -> tuple[Mask, float | str | None] | None:
    """The bad rows, and the good code if that is a guess; None if no convention fits."""
    levels, codes = table.levels(name)
    counts = np.bincount(codes)
    numbers = [abs(code) for code in levels if not isinstance(code, str)]
    words = [code for code in levels if isinstance(code, str) and len(code) > 1]
    states = [STATES.get(str(code), code) for code in levels]
    guess, known = None, table.source.recall("good_quality", name)
    if good := table.source.settings.good_quality:
        is_bad = [code not in ("", *map(level, good)) for code in levels]
    elif re.search("(?i)valid|good|question", name) and set(states) <= {0, 1, ""}:
        is_bad = [state == bool(re.search("(?i)invalid|question", name)) for state in states]
    elif any(_GOOD.match(word) or is_bad_word(word) for word in words):
        is_bad = [w in words and is_bad_word(str(w)) and not _GOOD.match(str(w)) for w in levels]
    elif _OPC_GOOD in numbers:
        is_bad = [code in range(_OPC_UNCERTAIN) for code in levels]
    elif max(numbers, default=0) >= _OPC_UA_UNCERTAIN:
        is_bad = [not isinstance(n, str) and abs(n) >= _OPC_UA_UNCERTAIN for n in levels]
    elif not words and (known is not None or counts.max() >= _USUAL_SHARE * len(codes)):
        guess = levels[counts.argmax()] if known is None else known
        is_bad = [code not in (guess, "") for code in levels]
    else:
        return None
    return np.array(is_bad, dtype=bool)[codes], guess
