"""From a column's cells to numbers.

In the result, NaN means that nothing was logged, and infinity that what was logged is no good.
The difference matters for a tag that is logged only on change, whose last value holds until then.
"""

import re
from collections.abc import Iterable
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedgc.core.arrays import Indices, Matrix, Vector
from fedgc.core.messages import quoted
from fedgc.reading.formats import cells
from fedgc.reading.formats.arrow import as_floats, distinct, matches, to_numpy
from fedgc.reading.formats.table import Table
from fedgc.reading.names import folded
from fedgc.reading.notes import DataSource

BAD = np.inf
# What leaves no doubt under each decimal mark. An exponent shows that a point is a decimal one.
_PLAIN = {
    None: r"-?\d+(\.\d+e[-+]?\d+)?",
    ".": r"-?(\d+(\.\d*)?|[1-9]\d{0,2},\d{3}\.\d+)([eE][-+]?\d+)?",
    ",": r"-?(\d+(,\d*)?|[1-9]\d{0,2}\.\d{3},\d+|\d+\.\d+e\d+)([eE][-+]?\d+)?",
}
_UNIT = re.compile(rf"\d({cells.UNIT})$")
_PREFIXES = {"": 1, "n": 1e-9, "µ": 1e-6, "u": 1e-6, "m": 1e-3, "k": 1e3, "M": 1e6, "G": 1e9}
# What starts as a number does and is none was mistyped, and is no word for a hole.
_MISTYPED = re.compile(r"[-+]?[.,]?\d")


def read_numbers(table: Table, name: str, unit: str = "") -> Vector | None:
    """The column's values, or None if it holds text. Cells may be in multiples of `unit`."""
    column = table.columns[name]
    values = to_numpy(column, np.float64, np.nan) if column.type == pa.float64() else None
    if (values := _parse(table, name, unit) if column.type == pa.string() else values) is not None:
        codes = [cells.level(word) for word in table.source.settings.missing_values]
        values[np.isin(values, [code for code in codes if isinstance(code, float)])] = BAD
    return values


def common_unit(tables: Iterable[Table], name: str, source: DataSource) -> str:
    """The unit into which the column's cells are brought, if they have one."""
    found = (_UNIT.search(cell) for table in tables for cell in table.sample(name, spread=True))
    return _base_unit([cell[1].strip() for cell in found if cell], name, source)


def in_one_unit(table: Table, name: str, units: pa.ChunkedArray, tag: str) -> pa.ChunkedArray:
    """A tag's column in one of its `units`, which a long table gives row by row."""
    words, codes = distinct(pc.utf8_trim_whitespace(units))
    multiples = _multiples(_base_unit(words, tag, table.source))
    factors = np.array([multiples.get(word, 1) for word in words])[codes]
    if (factors == 1).all() or (values := read_numbers(table, name)) is None:
        return table.columns[name]
    return pa.chunked_array([values * factors])


def _base_unit(units: list[str], tag: str, source: DataSource) -> str:
    """That of earlier files, or else of W and kW the one without a prefix."""
    if not (own := min(filter(None, units), key=lambda u: (len(u), u.casefold()), default="")):
        return ""
    first: str = source.recall("units", folded(tag)) or source.remember("units", folded(tag), own)
    if own in _multiples(first):
        return first
    source.warn(
        f"{tag} is in {own}, and earlier files have it in {first}. The numbers were taken as they "
        "are: if the units differ, export both in one."
    )
    return own


def _parse(table: Table, name: str, unit: str) -> Vector | None:
    """Arrow reads the plain numbers, and each of the other spellings is read once."""
    text, given = table.columns[name], cells.DECIMAL_MARKS.get(table.source.settings.decimal_mark)
    mark = given or table.decimal_mark
    if (text := as_floats(text, mark)).type == pa.float64():
        return to_numpy(text, float, np.nan)
    text = pc.utf8_trim_whitespace(text)
    is_plain = matches(text, _PLAIN[mark])
    # Only the last mark is a decimal one.
    digits = pc.replace_substring_regex(text.filter(is_plain), r"[.,](\d{3}[.,])", r"\1")
    values: Vector = np.full(len(text), np.nan)
    values[is_plain] = to_numpy(pc.replace_substring(digits, ",", "."), float)
    words, codes = distinct(pc.if_else(is_plain, "", text))
    # Beside a bare number, a unit is no longer the column's, but a slip.
    units = _multiples(unit) if unit and not values[is_plain].any() else {}
    missing = set(map(folded, table.source.settings.missing_values))
    readings: Matrix = np.array([_cell(word, units, missing) for word in words])[codes]
    by_point, by_comma, state = readings.T
    by_point[is_plain] = by_comma[is_plain] = values[is_plain]
    values = np.where(np.isnan(by_point), by_comma, by_point)
    # OFF among temperatures is not a temperature of 0.
    if np.isin(values[np.isfinite(values)], (0, 1)).all():
        values = np.fmin(values, state)
    if not _words_to_holes(table, name, values, words, codes):
        return None
    if (in_doubt := (by_point < by_comma) | (by_point > by_comma)).any():
        proven = {".": np.isnan(by_comma), ",": np.isnan(by_point)}
        marks = [m for m, rows in proven.items() if (rows & np.isfinite(values)).any()]
        if not (mark := given or _likely_mark(table, name, marks, values[~in_doubt])):
            doubt = "whose mark could be for decimals or for thousands."
            table.refuse(name, in_doubt, f"{doubt} Set reading.decimal_mark to point or comma.")
        # With both marks in use, each is the decimal one, which gives the smaller number.
        takes_comma = np.abs(by_comma) < np.abs(by_point) if mark == "both" else mark == ","
        values = np.where(in_doubt & takes_comma, by_comma, values)
    return values


def _words_to_holes(
    table: Table, name: str, values: Vector, words: list[str], codes: Indices
) -> bool:
    """Make the `values` bad where a word stands. False if the column is text, not numbers."""
    is_word = (
        np.isnan(values) & np.array([folded(w) not in cells.BLANK_WORDS for w in words])[codes]
    )
    is_unknown = is_word & np.array([not cells.is_bad_word(folded(w)) for w in words])[codes]
    # A later column is known to be a sensor's, however long that has been down.
    if is_unknown.sum() > np.isfinite(values).sum() and not table.source.is_later:
        return False
    is_mistyped = (
        is_unknown & np.array([bool(_MISTYPED.match(cells.bare(w))) for w in words])[codes]
    )
    table.refuse(
        name, is_mistyped, "not a number. Fix the cell, or add it to reading.missing_values."
    )
    if is_word.any():
        first = f"{quoted(words[codes[is_word.argmax()]])} in {table.place(is_word.argmax())}"
        table.source.notes.words.append(f"{name} ({is_word.sum():,}, such as {first})")
    values[is_word] = BAD
    return True


def _cell(word: str, units: dict[str, float], missing: set[str]) -> tuple[float, float, float]:
    """The value with a decimal point, with a decimal comma, and as a state; NaN for none."""
    text, factor = word, 1.0
    if (found := _UNIT.search(text)) and found[1].strip() in units:
        text, factor = text[: found.start(1)], units[found[1].strip()]
    # A quality column has put infinity in place of the values that it marks.
    if (plain := folded(word)) in missing or plain == "inf":
        return BAD, BAD, np.nan
    point, comma = (factor * cells.number(cells.bare(text), mark) for mark in ".,")
    return point, comma, cells.STATES.get(plain, np.nan)


def _multiples(unit: str) -> dict[str, float]:
    """Each multiple of the unit, with the factor that brings it there."""
    return {
        other + unit.removeprefix(own): _PREFIXES[other] / _PREFIXES[own]
        for own, other in product(reversed(_PREFIXES), _PREFIXES)
        if unit.startswith(own) and unit != own
    }


def _likely_mark(table: Table, name: str, proven: list[str], sure: Vector) -> str | None:
    """The decimal mark of cells such as 1,234, from the marks that the column's others prove."""
    sure = np.abs(sure[np.isfinite(sure) & (sure != 0)])
    if len(proven) == 2:
        return "both"
    if mark := next(iter(proven), table.decimal_mark):
        # A lone 1,234 among 1.2 and 1.3 is more likely a slip than a thousand.
        is_grouped = matches(table.columns[name], rf".*\d[^\d{mark}]\d{{3}}\s*").any()
        return None if is_grouped and (sure % 1).any() and sure.max() < 100 else mark
    # If every number has the mark, the readings differ by a factor that normalising undoes.
    return None if len(sure) else "both"
