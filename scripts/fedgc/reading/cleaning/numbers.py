"""From a column's cells to numbers.

In the result, NaN means that nothing was logged, and infinity that what was logged is no good.
The difference matters for a tag that is logged only on change, whose last value holds until then.
"""

import re
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fedgc.core.arrays import Indices, Vector
from fedgc.core.errors import FedGCError
from fedgc.reading.formats import cells
from fedgc.reading.formats.arrow import distinct, from_numpy, matches, to_mask, to_numpy
from fedgc.reading.formats.table import Table
from fedgc.reading.names import folded
from fedgc.reading.notes import quoted
from fedgc.reading.settings import ReadingSettings

BAD = np.inf
_TWO_READINGS = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"
# As spreadsheets, ledgers and word processors write signs, and keep numbers as text.
_RESPELLINGS = {
    r"""^(?:'|=?")([^"]*)"?$""": r"\1",
    r"^[−–]": "-",
    r"^\(([\d.,].*)\)$|^([\d.,].*)-$": r"-\1\2",
    r"^(-?)[€$£]\s*": r"\1",
}


def read_numbers(table: Table, name: str, settings: ReadingSettings) -> Vector | None:
    """The column's values, or None if it is a column of text."""
    column = table.columns[name]
    if pa.types.is_timestamp(column.type):
        return None
    if column.type == pa.float64():
        values = to_numpy(column, np.float64, np.nan)
    elif (parsed := _parse(table, name, settings)) is not None:
        values = parsed
    else:
        return None
    for word in settings.missing_values:
        with suppress(ValueError):
            values[values == float(word.replace(",", "."))] = BAD
    return values


def _parse(table: Table, name: str, settings: ReadingSettings) -> Vector | None:
    text = pc.utf8_trim_whitespace(table.columns[name])
    if (cells.DECIMAL_MARKS.get(settings.decimal_mark) or table.decimal_mark) == ".":
        with suppress(pa.ArrowInvalid):
            return to_numpy(text.cast(pa.float64()), np.float64, np.nan)
    point, comma = matches(text, cells.POINT_NUMBER), matches(text, cells.COMMA_NUMBER)
    values = np.full(len(text), np.nan)
    others = np.flatnonzero(~(point | comma) & to_mask(text.is_valid()))
    unread = _read_words(text, others, values, settings)
    states = np.flatnonzero(np.isfinite(values))
    # OFF among temperatures is not a temperature of 0.
    if len(states) and ((point | comma) & ~matches(text, r"[01]([.,]0*)?")).any():
        unread, values[states] = np.union1d(unread, states), np.nan
    if len(unread):
        text = _respelled(text, unread, plain=int((point | comma).sum()))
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
        digits = text.take(from_numpy(np.flatnonzero(rows)))
        digits = pc.replace_substring_regex(digits, f"{thousands}|{cells.GROUPING_SPACE}", "")
        values[rows] = to_numpy(pc.replace_substring(digits, ",", ".").cast(pa.float64()), float)
    return values


def _read_words(
    text: pa.ChunkedArray, rows: Indices, values: Vector, settings: ReadingSettings
) -> Indices:
    """Fill in the states and the missing values among these rows, and return the other rows."""
    meanings = {
        **cells.STATES,
        **dict.fromkeys(cells.BLANK_WORDS, np.nan),
        **dict.fromkeys([*cells.BAD_WORDS, *map(folded, settings.missing_values)], BAD),
    }
    words, codes = distinct(text.take(from_numpy(rows)))
    words = [folded(word) for word in words]
    values[rows] = np.array([meanings.get(word, np.nan) for word in words])[codes]
    return rows[np.array([word not in meanings for word in words], dtype=bool)[codes]]


def _respelled(text: pa.ChunkedArray, unread: Indices, plain: int) -> pa.ChunkedArray:
    """Without decorations. A unit goes only if all numbers have it, as kW and MW differ."""
    unit = re.search(rf"\d({cells.UNIT})$", text[unread[0]].as_py())
    if unit and not plain:
        text = pc.replace_substring_regex(text, rf"(\d)\s*\Q{unit[1].strip()}\E$", r"\1")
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
