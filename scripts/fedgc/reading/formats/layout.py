"""Finding the header among a file's first rows, under titles and above units."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, zip_longest

from fedgc.core.errors import FedGCError
from fedgc.reading import limits
from fedgc.reading.formats.cells import Kind, kind_of
from fedgc.reading.names import tidy
from fedgc.reading.notes import Notes, listing, quoted

HEAD_ROWS = 1000
CLOCK_NAME = re.compile(r"(?i)time|date|stamp|epoch|unix|zeit|datum|fecha|hora|heure|\b(gmt|utc)\b")
_BODY_ROWS = 20
_FRACTION = re.compile(r"[.,]\d*[1-9]")
_UNITS = re.compile(
    r"(?i)[\[(].*[\])]|.*[%°].*|\S{1,4}/\S{1,3}|m?bar[ag]?|psi[ag]?|[km]?(pa|wh?)|kv|[mc]m|kg|rpm|hz"
    r"|deg ?[cf]|ppm|units?"
)


@dataclass(frozen=True)
class Layout:
    """Rows are counted from 0.

    Attributes
    ----------
    names : one for each column, all different
    kinds : what each column's cells mostly are
    header : the row of the names, if there is one
    first_row : where the data begins
    body : a few rows from well within the data
    """

    names: list[str]
    kinds: list[Kind]
    header: int | None
    first_row: int
    body: list[Sequence[str]]

    @property
    def anchor(self) -> int:
        """The column that best tells a row of data from a remark: the clock, or else a number."""
        return self.kinds.index(Kind.TIME if Kind.TIME in self.kinds else Kind.NUMBER)


def find_layout(source: str, head: Sequence[Sequence[str]], notes: Notes) -> Layout:
    limits.check_columns(source, max(map(len, head), default=0))
    with_values = (row for row in reversed(head) if any(map(_is_value, row)))
    body = list(islice(with_values, _BODY_ROWS))
    kinds = [_usual_kind(cells) for cells in zip_longest(*body, fillvalue="")]
    if not {Kind.NUMBER, Kind.TIME} & set(kinds):
        raise FedGCError(
            f"{source} has no rows of numbers in its first {HEAD_ROWS:,} lines. "
            "It needs a row for each time and a column for each tag, or rows of time, tag, value."
        )
    header, first_row = _find_header(head, kinds)
    names = [] if header is None else _aligned(head[header], kinds, body)
    if header is not None:
        _check_width(source, header, names, body)
    if skipped := [row + 1 for row in range(first_row) if row != header and any(head[row])]:
        notes.decisions.append(
            f"{source}: lines {listing(skipped)} were skipped as title or units."
        )
    width = max(len(names), len(kinds))
    names += [""] * (width - len(names))
    kinds += [Kind.EMPTY] * (width - len(kinds))
    return Layout(distinct_names(source, names, notes), kinds, header, first_row, body)


def distinct_names(source: str, names: Sequence[str], notes: Notes) -> list[str]:
    """Tidy names. A column without one is called by its number, and a repeated one is counted."""
    result: dict[str, None] = {}
    for number, cell in enumerate(names, 1):
        name = first = tidy(cell) or f"column_{number}"
        count = 1
        while name in result:
            count += 1
            name = f"{first} ({count})"
        if count == 2 and not CLOCK_NAME.search(first):
            notes.warnings.append(
                f"{source} has more than one column {quoted(first)}; the second is {quoted(name)}."
            )
        result[name] = None
    return list(result)


def _is_value(cell: str) -> bool:
    return kind_of(cell) in (Kind.NUMBER, Kind.TIME)


def _usual_kind(cells: Sequence[str]) -> Kind:
    counts = Counter(kind for kind in map(kind_of, cells) if kind is not Kind.EMPTY)
    if counts[Kind.NUMBER] > counts[Kind.TEXT]:
        del counts[Kind.WORD]
    return max(counts, key=lambda kind: (counts[kind], _is_data_kind(kind)), default=Kind.EMPTY)


def _is_data_kind(kind: Kind) -> bool:
    return kind in (Kind.NUMBER, Kind.TIME)


def _find_header(head: Sequence[Sequence[str]], kinds: list[Kind]) -> tuple[int | None, int]:
    """The header's row and the first row of data."""
    filled = [column for column, kind in enumerate(kinds) if kind is not Kind.EMPTY]
    candidates: list[int] = []
    early_data: list[int] = []
    for number, row in enumerate(head):
        own = [*map(kind_of, row), *[Kind.EMPTY] * len(kinds)]
        is_full = 2 * sum(own[column] is not Kind.EMPTY for column in filled) >= len(filled)
        if _numbers_columns(row, head[-1]) and not early_data and not candidates:
            candidates.append(number)
        elif _is_data(own, kinds) and (candidates or not _names_numbered_tags(row, own)):
            if candidates:
                return _best_header(head, candidates, kinds), number
            # A title can look like data, but not for several rows on end.
            early_data += [number] * is_full
            if len(early_data) > 3:
                break
        elif is_full and Kind.TEXT in own:
            candidates.append(number)
    return None, min(early_data, default=0)


def _numbers_columns(row: Sequence[str], later_row: Sequence[str]) -> bool:
    """A header such as 0, 1, 2, or such as 101, 102, 201 above values with decimals."""
    cells = [cell.strip() for cell in row if cell.strip()]
    if len(cells) < 3 or not all(cell.isdecimal() and len(cell) < 10 for cell in cells):
        return False
    numbers = list(map(int, cells))
    has_decimals = 2 * sum(bool(_FRACTION.search(cell)) for cell in later_row) > len(cells)
    return numbers == list(range(len(cells))) or (numbers == sorted(set(numbers)) and has_decimals)


def _is_data(own: list[Kind], kinds: list[Kind]) -> bool:
    numeric = [own[column] for column, kind in enumerate(kinds) if kind is Kind.NUMBER]
    if Kind.TIME in kinds:
        return own[kinds.index(Kind.TIME)] is Kind.TIME
    return numeric.count(Kind.NUMBER) > numeric.count(Kind.TEXT)


def _names_numbered_tags(row: Sequence[str], own: list[Kind]) -> bool:
    """A header such as: time, 101, 102."""
    return own[0] is Kind.TEXT and bool(CLOCK_NAME.search(row[0]))


def _best_header(head: Sequence[Sequence[str]], candidates: list[int], kinds: list[Kind]) -> int:
    """Names differ from each other, where stages, units and limits repeat or are not words."""
    clocks = {column for column, kind in enumerate(kinds) if kind is Kind.TIME}

    def variety(number: int) -> float:
        cells = {c.strip() for column, c in enumerate(head[number]) if column not in clocks} - {""}
        return sum(0.5 if _is_value(c) or _UNITS.fullmatch(c) else 1 for c in cells)

    def promise(number: int) -> tuple[bool, bool, bool, int]:
        row = head[number]
        names_clock = any(CLOCK_NAME.search(row[column]) for column in clocks if column < len(row))
        is_set_off = any(not any(below) for below in head[number : candidates[-1]])
        return not is_set_off, names_clock, not any(map(_is_value, row)), -number

    most = max(map(variety, candidates))
    return max((number for number in candidates if variety(number) >= 0.8 * most), key=promise)


def _aligned(header: Sequence[str], kinds: list[Kind], body: list[Sequence[str]]) -> list[str]:
    """The names over their columns."""
    # NumPy writes the header as a comment.
    names = [header[0].removeprefix("#"), *header[1:]]
    if header[0] == "#" and len(names) > len(kinds):
        del names[0]
    if len(names) == len(kinds) - 1 and kinds[-1] is not Kind.EMPTY:
        if kinds[:2] == [Kind.TIME, Kind.TIME]:
            return [names[0], "", *names[1:]]
        if _has_row_names(names, kinds, body):
            return ["", *names]
    return names


def _has_row_names(names: list[str], kinds: list[Kind], body: list[Sequence[str]]) -> bool:
    """R writes no name, and no separator, over the rows' own names."""
    if kinds[0] is Kind.TIME:
        return not CLOCK_NAME.search(names[0])
    first = [row[0].strip() for row in body]
    return all(map(str.isdecimal, first)) and int(first[0]) - int(first[-1]) == len(first) - 1


def _check_width(source: str, header: int, names: list[str], body: list[Sequence[str]]) -> None:
    if all(any(map(str.strip, row[len(names) :])) for row in body):
        raise FedGCError(
            f"{source}, line {header + 1}: the header has {len(names)} names, but the rows have "
            f"{len(body[0])} cells. Name every column. If commas are both the separator and the "
            "decimal mark, export with semicolons or with quotes."
        )
