"""From a column's cells to numbers.

In the result, NaN means that nothing was logged, and infinity that what was logged is no good.
The difference matters for a tag that is logged only on change, whose last value holds until then.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fedgc.core.arrays import Indices, Vector
from fedgc.core.errors import FedGCError
from fedgc.reading.formats import cells
from fedgc.reading.formats.arrow import distinct, matches, to_mask, to_numpy
from fedgc.reading.formats.table import Table
from fedgc.reading.names import folded
from fedgc.reading.notes import quoted
from fedgc.reading.settings import ReadingSettings

BAD = np.inf
_TWO_READINGS = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"
_UNIT = re.compile(rf"\d({cells.UNIT})$")
_PREFIXES = {"": 1, "n": 1e-9, "µ": 1e-6, "u": 1e-6, "m": 1e-3, "k": 1e3, "M": 1e6, "G": 1e9}
# As spreadsheets, ledgers and word processors write signs, and keep numbers as text.
_RESPELLINGS = {
    r"""^(?:'|=?")([^"]*)"?$""": r"\1",
    r"^[−–]": "-",
    r"^\(([\d.,].*)\)$|^([\d.,].*)-$": r"-\1\2",
    r"^(-?)[€$£]\s*": r"\1",
}


def read_numbers(
    table: Table, name: str, settings: ReadingSettings, unit: str = ""
) -> Vector | None:
    """The column's values, or None if it holds text. Cells may be multiples of `unit`."""
    column = table.columns[name]
    values: Vector | None
    if column.type == pa.float64():
        values = to_numpy(column, np.float64, np.nan)
    elif column.type != pa.string() or (values := _parse(table, name, settings, unit)) is None:
        return None
    for word in settings.missing_values:
        with suppress(ValueError):
            values[values == float(word.replace(",", "."))] = BAD
    return values


def common_unit(tables: Iterable[Table], name: str) -> str:
    """The unit in the column's cells, if they have one: of W and kW, the one without a prefix."""
    found = (_UNIT.search(cell) for table in tables for cell in table.sample(name, spread=True))
    return min((cell[1].strip() for cell in found if cell), key=len, default="")


def _parse(table: Table, name: str, settings: ReadingSettings, unit: str) -> Vector | None:
    text = table.columns[name]
    if mark := cells.DECIMAL_MARKS.get(settings.decimal_mark) or table.decimal_mark:
        # Beside decimal commas a point marks thousands, and must fail the quick way.
        plain = (
            text
            if mark == "."
            else pc.replace_substring(pc.replace_substring(text, ".", "?"), ",", ".")
        )
        for trim in (False, True):
            with suppress(pa.ArrowInvalid):
                return to_numpy(pc.utf8_trim_whitespace(plain) if trim else plain, float, np.nan)
    text, factors = _without_unit(pc.utf8_trim_whitespace(text), unit)
    point, comma = matches(text, cells.POINT_NUMBER), matches(text, cells.COMMA_NUMBER)
    values = np.full(len(text), np.nan)
    others = np.flatnonzero(~(point | comma) & to_mask(text.is_valid()))
    unread = _read_words(text, others, values, settings)
    states = np.flatnonzero(np.isfinite(values))
    # OFF among temperatures is not a temperature of 0.
    if len(states) and ((point | comma) & ~matches(text, r"[01]([.,]0*)?")).any():
        unread, values[states] = np.union1d(unread, states), np.nan
    if len(unread):
        text = _respelled(text)
        point, comma = matches(text, cells.POINT_NUMBER), matches(text, cells.COMMA_NUMBER)
        point[np.isinf(values)] = comma[np.isinf(values)] = False
        unread = unread[~(point | comma)[unread]]
    if len(unread) > (point | comma | np.isfinite(values)).sum():
        return None
    if len(unread):
        raise FedGCError(
            f"{table.place(unread[0])}: {name} is {quoted(table.columns[name][unread[0]])}, not a "
            "number. Fix the cell, or add it to reading.missing_values."
        )
    by_comma = _read_by_comma(table, name, text, point, comma, settings)
    for rows, thousands in ((point & ~by_comma, ","), (by_comma, r"\.")):
        digits = text.take(np.flatnonzero(rows))
        digits = pc.replace_substring_regex(digits, f"{thousands}|{cells.GROUPING_SPACE}", "")
        values[rows] = to_numpy(pc.replace_substring(digits, ",", "."), float)
    return values * factors


def _read_words(
    text: pa.ChunkedArray, rows: Indices, values: Vector, settings: ReadingSettings
) -> Indices:
    """Fill in the states and the missing values among these rows, and return the other rows."""
    missing = set(map(folded, settings.missing_values))

    def meaning(word: str) -> float | None:
        usual = np.nan if word in cells.BLANK_WORDS else cells.STATES.get(word)
        return BAD if word in missing or (usual is None and cells.is_bad_word(word)) else usual

    words, codes = distinct(text.take(rows))
    meanings = [meaning(folded(word)) for word in words]
    values[rows] = np.array(meanings, dtype=float)[codes]
    return rows[np.array([meant is None for meant in meanings], dtype=bool)[codes]]


def _without_unit(text: pa.ChunkedArray, unit: str) -> tuple[pa.ChunkedArray, Vector]:
    """The cells' numbers, and what brings each to `unit`. A number among them needs its unit."""
    factors = np.ones(len(text))
    if not unit or (matches(text, r"[-+\d.,]+") & ~matches(text, r"0([.,]0*)?")).any():
        return text, factors
    multiples = {
        other + unit.removeprefix(own): _PREFIXES[other] / _PREFIXES[own]
        for own, other in product(reversed(_PREFIXES), _PREFIXES)
        if unit.startswith(own) and unit != own
    }
    for spelled, factor in multiples.items():
        ending = rf"(\d)\s*\Q{spelled}\E$"
        if (rows := matches(text, f".*{ending}")).any():
            factors[rows], text = factor, pc.replace_substring_regex(text, ending, r"\1")
    return text, factors


def _respelled(text: pa.ChunkedArray) -> pa.ChunkedArray:
    if matches(text, ".*[０-９].*").any():
        text = pc.utf8_normalize(text, "NFKC")
    for pattern, replacement in _RESPELLINGS.items():
        text = pc.replace_substring_regex(text, pattern, replacement)
    return text


def _read_by_comma(
    table: Table,
    name: str,
    text: pa.ChunkedArray,
    point: NDArray[np.bool_],
    comma: NDArray[np.bool_],
    settings: ReadingSettings,
) -> NDArray[np.bool_]:
    """The cells whose decimal mark is a comma. Only those such as 1,234 need a decision."""
    by_comma = comma & ~point
    in_doubt = point & comma & matches(text, _TWO_READINGS)
    if settings.decimal_mark or not in_doubt.any():
        return by_comma | (in_doubt & (settings.decimal_mark == "comma"))
    shown = {".": (point & ~comma).any(), ",": by_comma.any()}
    for mark, other in (".,", ",."):
        rows = in_doubt & to_mask(pc.match_substring(text, mark))
        if not rows.any():
            continue
        is_decimal: bool | None
        if shown[mark]:
            is_decimal = True
        elif shown[other]:
            # A lone 1,234 among 1.2 and 1.3 is more likely a slip than a thousand.
            is_grouped = matches(text, rf".*\d\{mark}\d{{3}}[.,].*").any()
            is_decimal = False if is_grouped or matches(text, r"-?\d{3}([.,].*)?").any() else None
        elif table.decimal_mark:
            is_decimal = table.decimal_mark == mark
        else:
            # If every number has the mark, the readings differ by a factor that normalising undoes.
            is_decimal = None if matches(text, r"[-+]?[1-9]\d*").any() else True
        if is_decimal is None:
            row = rows.argmax()
            raise FedGCError(
                f'{table.place(row)}: {name} is {quoted(text[row])}, in which "{mark}" could mark '
                "decimals or thousands. Set reading.decimal_mark to point or comma."
            )
        by_comma |= rows & (is_decimal == (mark == ","))
    return by_comma
