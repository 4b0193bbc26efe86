"""Angles in degrees, which jump where they wrap around though nothing has happened.

Numbers such as -7999 that a logger writes when it has no reading.

Columns that say whether a value can be trusted, in the conventions of historians and loggers.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedgc.core.arrays import Mask, Vector
from fedgc.core.messages import listing, quoted
from fedgc.reading.cells import STATES, Table, is_bad_word, level
from fedgc.reading.names import folded

_TURN = 360
# An arc of this size that the normal rows never enter has room for the jump.
_FREE_ARC = 90


def centre_of(degrees: Vector) -> int | None:
    """Roughly the middle of the arc that the angle keeps to, or None if it goes right round."""
    levels = np.unique(degrees % _TURN)
    arcs = np.diff(levels, append=levels[0] + _TURN)
    if arcs.max() < _FREE_ARC:
        return None
    return int(round(levels[arcs.argmax()] + arcs.max() / 2 + _TURN / 2, -1)) % _TURN


def parts_of(name: str, centres: Mapping[str, int | None]) -> list[str]:
    """The columns that stand for this one."""
    return [f"{name} (sin)", f"{name} (cos)"] if centres.get(name, 0) is None else [name]


def without_wraps(
    values: Mapping[str, Vector], centres: Mapping[str, int | None]
) -> dict[str, Vector]:
    """Each angle within half a turn of its centre, or if it has none as its sine and cosine."""
    result: dict[str, Vector] = {}
    for name, column in values.items():
        parts = [column]
        if (centre := centres.get(name)) is not None:
            # Rounding keeps the number of decimals that the file shows.
            parts = [(column - _TURN * np.rint((column - centre) / _TURN)).round(10)]
        elif name in centres:
            parts = [np.sin(np.radians(column)), np.cos(np.radians(column))]
        result |= dict(zip(parts_of(name, centres), parts, strict=True))
    return result


def seems_to_wrap(column: Vector) -> bool:
    """Whether it spans one turn, and jumps from end to end more often than halfway."""
    low, high = column.min(), column.max()
    if not (0 <= low <= high <= _TURN or -_TURN / 2 <= low <= high <= _TURN / 2):
        return False
    jumps = np.abs(np.diff(column)) / _TURN
    return bool(jumps.max() > 0.9 and (jumps > 0.75).sum() > (np.abs(jumps - 0.5) < 0.25).sum())


# A logger may have two codes on either side.
_CODES_A_SIDE = 2
# Generous, since a real excursion that is taken for a code would be lost.
_RANGES_AWAY = 5
# No sensor reads this many times its other values, even once.
_ABSURD = 1e5
# Codes lie among the outermost levels, so only values out there need to be counted in full.
_SAMPLE, _OUTER = 2000, 20
# These need not repeat, nor lie as far out.
_USUAL_CODES = (-999, -999.25, -9999, -32768, -99999, -999999)
# Codes lie at the end of a register or a display, or just short of it, and may have been scaled.
_ENDS = np.sort([2**15, 2**16, 2**23, 2**24, 2**31, 2**32, 9999, 99_999, 999_999])
_SCALES, _CODES_AT_AN_END = np.array([1, 10, 100, 1000]), 8


def placeholders_in(values: Vector) -> list[float]:
    """The values that repeat exactly, far outside the others.

    Equipment rests or saturates between -9 and 100, so of those values only -1 can be one.
    """
    # Sorting all values is slow, and of those in the middle a few will do.
    known = values[np.isfinite(values)]
    sample = np.unique(known[:: 1 + len(known) // _SAMPLE])
    if len(middle := sample[_OUTER:-_OUTER]):
        known = np.append(known[(known < middle[0]) | (known > middle[-1])], middle)
    levels, counts = np.unique(known, return_counts=True)
    is_at_an_end = _is_at_an_end(levels)
    if len(levels) < 3 or not len(others := levels[~is_at_an_end]):
        return []
    aside = min(_CODES_A_SIDE, (len(others) - 1) // 2)
    low, high = others[aside], others[-1 - aside]
    # A few levels are a set point's or a state's, whose range says little.
    reach = high - low if len(levels) >= 10 else 20 * max(abs(low), abs(high), 1)
    below = low - (reach / 2 if low > 0 and len(levels) >= 10 else _RANGES_AWAY * reach)
    above = max(high + _RANGES_AWAY * reach, 2 * high, 100)
    is_far = ((levels < below) & ((levels == -1) | (levels <= -9))) | (levels > above)
    # A machine may well spend much of its time at full speed.
    is_usual = (counts > len(values) / 5) & (levels > 0) & (levels < 9999)
    is_code = np.isin(levels, _USUAL_CODES) & (levels < low - reach / 10)
    # A register's readings may fill much of its range.
    is_far |= is_at_an_end & (levels > max(high + reach / 2, 1000))
    is_absurd = np.abs(levels) > _ABSURD * max(abs(low), abs(high), reach)
    is_odd = (counts > 1) | is_at_an_end | is_absurd | (np.abs(levels) % 1000 == 999)
    return levels[is_code | (is_far & is_odd & ~is_usual)].tolist()


def _is_at_an_end(levels: Vector) -> Mask:
    digits = np.abs(levels).clip(max=1e12)[:, None] * _SCALES
    short = _ENDS[np.searchsorted(_ENDS[:-1], digits - 0.5)] - digits
    return np.any(np.isin(short.round(3), range(_CODES_AT_AN_END)), axis=1)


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
