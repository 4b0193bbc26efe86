"""What a single cell looks like.

A file's cells under their column names, before any meaning is given to them.

From a column's cells to numbers.

In the result, NaN means that nothing was logged, and infinity that what was logged is no good.
The difference matters for a tag that is logged only on change, whose last value holds until then.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property, lru_cache
from itertools import product
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedgc.core.arrays import Indices, Mask, Matrix, Vector
from fedgc.core.messages import FedGCError, quoted
from fedgc.reading.names import folded, required
from fedgc.reading.notes import DataSource
from fedgc.reading.record import as_floats, distinct, from_numpy, matches, to_numpy

_GROUPING_SPACE = "[ '’\u00a0\u202f\u2009]"


def _number(decimal: str, thousands: str) -> re.Pattern[str]:
    # One number has one kind of thousands mark. Groups of two are Indian: 12,34,567.
    marks = (thousands, _GROUPING_SPACE)
    grouped = "|".join(rf"[1-9]\d{{0,2}}(?:{mark}\d{{2,3}})*{mark}\d{{3}}" for mark in marks)
    digits = rf"(?:\d+|{grouped})(?:{decimal}\d*)?|{decimal}\d+"
    return re.compile(rf"[-+]?(?:{digits})(?:[eE][-+]?\d+)?", re.ASCII)


DECIMAL_MARKS: dict[str | None, str] = {"point": ".", "comma": ","}
_NUMBERS = {".": _number(r"\.", ","), ",": _number(",", r"\.")}
UNIT = r"\s*[%°€$£][A-Za-z]?|[kM]?Wh?|\s+[A-Za-zµ][A-Za-z/²³]{0,4}(?:3/[a-z]+)?"

BLANK_WORDS = frozenset(["", "nan", "na", "null", "none", "-", "--", "---", "–", "—", "\\n", "."])
# What historians and spreadsheets write in place of a value that they know to be wrong.
_BAD_WORD_LIST = """
    bad, bad input, bad data, bad quality, bad value, i/o timeout, timeout, comm fail, no data,
    no result, no sample, no value, calc failed, scan off, shutdown, pt created, configure,
    not connect, not connected, intf shut, arc off-line, out of serv, over range, under range,
    invalid, error, err, failed, unknown, unavailable, missing, uncertain, n/a, n.a., n/d, k.a.,
    nil, void, ?, ??, ???, inf, -inf, +inf, infinity, -infinity, #n/a, #na, #nv, #value!, #div/0!
    """
_BAD_WORDS = frozenset(word.strip() for word in _BAD_WORD_LIST.split(","))
# No list has them all, but most are made from a few stems, or are a spreadsheet's or C's errors.
_COMPLAINT = re.compile(
    r"\b(bad|err|down)\b|^bad|missing|burn ?out|^n\.?[av]\.?$|fail|fault|error|fehler|schlecht"
    r"|timed? ?out|off-?line|shut|doubt|question|suspect|stale|lost"
    r"|(un|in|dis)(avail|valid|def|known|cert|conn|reach|gültig)|\bnot?[ _-]|^no(data|value)"
    r"|^[-+]?(over|under)|out.*range|^-?(1\.)?#|^[-<(\[]*(nan|null|none|na|empty)\b|^[-+*?]+$"
)
_OFF = "off false no inactive closed close stopped stop disabled aus falsch faux"
_ON = "on true yes active open opened running run enabled ein wahr vrai"
STATES = dict.fromkeys(_OFF.split(), 0.0) | dict.fromkeys(_ON.split(), 1.0)

_ANY_NUMBER = "|".join(number.pattern for number in _NUMBERS.values())
_IS_NUMBER = re.compile(rf"(?:{_ANY_NUMBER})(?:{UNIT})?", re.ASCII)
# As loggers, spreadsheets, ledgers and word processors write signs, and keep numbers as text.
_TO_ASCII = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_TO_ASCII |= dict.fromkeys([*range(0x2010, 0x2016), 0x2212, 0xFE63], ord("-"))
_TO_ASCII |= dict.fromkeys([0x200E, 0x200F], ord(" "))
_TO_ONES = str.maketrans("23456789", "1" * 8)
_WRAPPING = re.compile(r"""^(?:'|=?")|"$|^[€$£]\s*|(?<=^[-+])[€$£\s]+|(?<=\d)\s*\+$""")
_NEGATIVE = re.compile(r"^\(([\d.,][-+\d.,'\seE]*)\)$|^([\d.,].*?)\s*-$")
# Nearly every cell is this, and a wide file has a million to look at.
_PLAIN = re.compile(r"-?\d+(?:\.\d+)?", re.ASCII)
_DATE = (
    r"\d{1,4}[-/]\d{1,2}[-/]\d{1,4}|\d\d?\. ?\d\d?\. ?(?:\d\d){1,2}"
    r"|\d{4}\.\d\d?\.\d\d?|\d{8}[T_ ]\d\d:?\d\d|\d\d[A-Za-z]{3}\d{4}"
    r"|\d\d?\w{0,2}[-/. ]+[^\W\d]{3,9}[-/., ]+\d{2,4}|[^\W\d]{3,9}\.? +\d\d?\w{0,2},? +\d{2,4}"
    r"|\d\d?[-/.](?:\d\d?|[^\W\d]{3})\.?,? +\d\d?:\d\d|\d{4}-\d{3}[T ]\d\d:\d\d"
)
_IS_TIME = re.compile(
    rf"'?(?:[^\W\d]{{2,9}},? )??(?:{_DATE}|\d+:\d\d)"
    r"(?:[-+:./\w \u00a0\u202f()\[\]]|,(?= )|(?<=:\d\d),(?=\d+$))*"
)


class CellKind(Enum):
    EMPTY = auto()
    NUMBER = auto()
    TIME = auto()
    WORD = auto()  # a state such as ON, or a word for a missing value
    TEXT = auto()


@lru_cache(maxsize=16_384)
def kind_of(cell: str) -> CellKind:
    if _PLAIN.fullmatch(cell):
        return CellKind.NUMBER
    cell = cell.strip()
    if not cell:
        return CellKind.EMPTY
    if _IS_TIME.fullmatch(cell):
        return CellKind.TIME
    if _IS_NUMBER.fullmatch(bare(cell)):
        return CellKind.NUMBER
    word = cell.casefold()
    return (
        CellKind.WORD
        if word in STATES or word in _BAD_WORDS or word in BLANK_WORDS
        else CellKind.TEXT
    )


def bare(cell: str) -> str:
    """A number without its wrapping, and with a plain sign right in front of it."""
    return _NEGATIVE.sub(r"-\1\2", _WRAPPING.sub("", cell.translate(_TO_ASCII).strip()))


def usual_kind(cells: Iterable[str]) -> CellKind:
    """What the cells mostly are. Words for a missing value do not outvote numbers."""
    counts = Counter(map(kind_of, cells))
    del counts[CellKind.EMPTY]
    if counts[CellKind.NUMBER] > counts[CellKind.TEXT]:
        del counts[CellKind.WORD]
    return max(CellKind, key=lambda kind: counts[kind])


def is_bad_word(word: str) -> bool:
    """Whether a folded cell, in a place for values, says that there is none to be trusted."""
    return word not in BLANK_WORDS and (word in _BAD_WORDS or bool(_COMPLAINT.search(word)))


def number(cell: str, mark: str) -> float:
    """What the cell says if `mark` is the decimal one, or NaN."""
    if not _NUMBERS[mark].fullmatch(cell):
        return math.nan
    return float(re.sub(rf"[^-+\deE{mark}]", "", cell).replace(",", "."))


def level(cell: str) -> float | str:
    """A code or a label as a number if it is one, and otherwise as a folded word."""
    word = cell if _PLAIN.fullmatch(cell) else folded(cell)
    with suppress(ValueError):
        if math.isfinite(value := float(word.replace(",", "."))):
            return value
    return float.fromhex(word) if re.fullmatch(r"0x[\da-f]{1,16}", word) else word


def shown_decimal_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark that these cells prove, if just one: 0,5 proves it, and 1,234 does not."""
    # Of digits, a mark only tells 0 from the rest, so many cells share one shape.
    shapes = set("\0".join(cells).translate(_TO_ONES).split("\0"))
    numbers = (bare(cell.strip()) for cell in shapes)
    fits = {"".join(m for m in ".," if _NUMBERS[m].fullmatch(c)) for c in numbers}
    return next(iter(proven)) if len(proven := fits & {".", ","}) == 1 else None


# Enough to outvote a few odd cells, and still quick for thousands of columns.
_SAMPLE_CELLS = 50


@dataclass(frozen=True)
class Table:
    """One text file, sheet or Parquet file.

    Attributes
    ----------
    columns : each of float64, of text or of timestamps; an empty cell is null
    lines : (rows,) where each row stands in the file, counted from 1
    decimal_mark : the one that the file's first rows prove, if any
    about : how it was read, for the data card
    """

    source: DataSource
    columns: dict[str, pa.ChunkedArray]
    lines: Indices
    decimal_mark: str | None = None
    about: dict[str, Any] = field(default_factory=dict)

    def place(self, row: int | np.integer[Any]) -> str:
        unit = "line" if "separator" in self.about else "row"
        return f"{self.source}, {unit} {self.lines[row]}"

    def refuse(self, name: str, rows: Mask, complaint: str) -> None:
        """Raise an error at the first of these rows, if there is any."""
        if rows.any():
            cell = quoted(self.columns[name][row := rows.argmax()])
            raise FedGCError(f"{self.place(row)}: {name} is {cell}, {complaint}")

    def sample(self, name: str, spread: bool = False) -> list[str]:
        """The column's first cells that are not empty, or cells from all over it."""
        cells = self.columns[name].drop_null()
        step = 1 + len(cells) // _SAMPLE_CELLS if spread else 1
        rows = np.arange(0, len(cells), step)[:_SAMPLE_CELLS]
        return [str(cell).strip() for cell in cells.take(from_numpy(rows)).to_pylist()]

    @cached_property
    def kinds(self) -> dict[str, CellKind]:
        """What each column's cells mostly are."""
        return {name: usual_kind(self.sample(name, spread=True)) for name in self.columns}

    def whole_numbers(self, name: str, spread: bool = True) -> list[float]:
        """A sample of the column if it holds only whole numbers, and otherwise nothing."""
        levels = [level(cell) for cell in self.sample(name, spread)]
        whole = [n for n in levels if isinstance(n, float) and n.is_integer()]
        return whole if len(whole) == len(levels) else []

    def levels(self, name: str) -> tuple[list[float | str], Indices]:
        """The distinct cells of a column of codes or labels, and each row's place among them."""
        words, codes = distinct(self.columns[name])
        return list(map(level, words)), codes

    def named(self, key: str) -> list[str]:
        """The columns that a setting lists, each of which must exist."""
        names, patterns = list(self.columns), getattr(self.source.settings, key) or ()
        return [hit for p in patterns for hit in required(p, names, self.source, f"reading.{key}")]

    def filled_rows(self) -> Mask:
        return np.any([np.array(column.is_valid()) for column in self.columns.values()], axis=0)

    def only(self, names: list[str]) -> Self:
        return replace(self, columns={name: self.columns[name] for name in names})

    def take(self, rows: Indices) -> Self:
        columns = {name: column.take(rows) for name, column in self.columns.items()}
        return replace(self, columns=columns, lines=self.lines[rows])


BAD = np.inf
# What leaves no doubt under each decimal mark. An exponent shows that a point is a decimal one.
_PLAIN_NUMBER = {
    None: r"-?\d+(\.\d+e[-+]?\d+)?",
    ".": r"-?(\d+(\.\d*)?|[1-9]\d{0,2},\d{3}\.\d+)([eE][-+]?\d+)?",
    ",": r"-?(\d+(,\d*)?|[1-9]\d{0,2}\.\d{3},\d+|\d+\.\d+e\d+)([eE][-+]?\d+)?",
}
_UNIT = re.compile(rf"\d({UNIT})$")
_PREFIXES = {"": 1, "n": 1e-9, "µ": 1e-6, "u": 1e-6, "m": 1e-3, "k": 1e3, "M": 1e6, "G": 1e9}
# What starts as a number does and is none was mistyped, and is no word for a hole.
_MISTYPED = re.compile(r"[-+]?[.,]?\d")


def read_numbers(table: Table, name: str, unit: str = "") -> Vector | None:
    """The column's values, or None if it holds text. Cells may be in multiples of `unit`."""
    column = table.columns[name]
    values = to_numpy(column, np.float64, np.nan) if column.type == pa.float64() else None
    if (values := _parse(table, name, unit) if column.type == pa.string() else values) is not None:
        codes = [level(word) for word in table.source.settings.missing_values]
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
    text, given = table.columns[name], DECIMAL_MARKS.get(table.source.settings.decimal_mark)
    mark = given or table.decimal_mark
    if (text := as_floats(text, mark)).type == pa.float64():
        return to_numpy(text, float, np.nan)
    text = pc.utf8_trim_whitespace(text)
    is_plain = matches(text, _PLAIN_NUMBER[mark])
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
    is_word = np.isnan(values) & np.array([folded(w) not in BLANK_WORDS for w in words])[codes]
    is_unknown = is_word & np.array([not is_bad_word(folded(w)) for w in words])[codes]
    # A later column is known to be a sensor's, however long that has been down.
    if is_unknown.sum() > np.isfinite(values).sum() and not table.source.is_later:
        return False
    is_mistyped = is_unknown & np.array([bool(_MISTYPED.match(bare(w))) for w in words])[codes]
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
    point, comma = (factor * number(bare(text), mark) for mark in ".,")
    return point, comma, STATES.get(plain, np.nan)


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
