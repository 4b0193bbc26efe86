"""Finding the header among a file's first rows, under titles and above units."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, zip_longest

from fedgc.core.messages import FedGCError, listing, quoted
from fedgc.reading import limits
from fedgc.reading.formats.cells import CellKind, kind_of, usual_kind
from fedgc.reading.names import tidy
from fedgc.reading.notes import DataSource

# Room for a preamble that has a line for each tag.
HEAD_ROWS = 1000
CLOCK_NAME = re.compile(
    r"(?i)time|date|stamp|epoch|unix|zeit|datum|fecha|hora|heure|\b(gmt|utc|clock)\b"
)
# Enough that a few odd cells do not decide a column's kind.
_BODY_ROWS = 20
_FRACTION = re.compile(r"[.,]\d*[1-9]")
_UNITS = re.compile(
    r"(?i)[\[(].*[\])]|.*[%°].*|\S{1,4}/\S{1,3}|m?bar[ag]?|psi[ag]?|[km]?(pa|wh?)|kv|[mc]m|kg|rpm|hz"
    r"|deg ?[cf]|ppm|units?"
)


@dataclass(frozen=True)
class Layout:
    """`names` all differ, `kinds` are the columns', and `first_row` is an index into the head."""

    names: list[str]
    kinds: list[CellKind]
    header_line: int | None
    first_row: int

    @property
    def anchor(self) -> int:
        """The column that best tells a row of data from a remark: the clock, or else a number."""
        return self.kinds.index(CellKind.TIME if CellKind.TIME in self.kinds else CellKind.NUMBER)


def find_layout(source: DataSource, rows: Mapping[int, list[str]]) -> Layout:
    """`rows` are the first ones, by their line."""
    lines, head, settings = list(rows), list(rows.values()), source.settings
    limits.FILE_COLUMNS.check(source, max(map(len, head), default=0))
    with_values = (row for row in reversed(head) if any(map(_is_value, row)))
    body = list(islice(with_values, _BODY_ROWS))
    kinds = [usual_kind(cells) for cells in zip_longest(*body, fillvalue="")]
    if not {CellKind.NUMBER, CellKind.TIME} & set(kinds):
        raise FedGCError(
            f"{source} has no rows of numbers in its first {HEAD_ROWS:,} lines. "
            "It needs a row for each time and a column for each tag, or rows of time, tag, value."
        )
    if settings.header_line is None:
        header, first_row = _find_header(head, kinds)
    elif settings.header_line in (0, *lines):
        header = lines.index(settings.header_line) if settings.header_line else None
        below = range(0 if header is None else header + 1, len(head))
        first_row = next((row for row in below if _is_data(head[row], kinds)), len(head))
    else:
        raise FedGCError(f"{source}: reading.header_line must be 0 or from 1 to {lines[-1]}.")
    line = None if header is None else lines[header]
    names = list(settings.column_names) or (_aligned(rows[line], kinds, body) if line else [])
    # A second header with more columns is refused where it stands.
    has_one_header = sum(row[:2] == rows[line][:2] for row in head) == 1 if line else True
    if names and has_one_header and all(any(map(str.strip, row[len(names) :])) for row in body):
        given = "reading.column_names" if settings.column_names else "the header"
        raise FedGCError(
            f"{source}, line {line or 1}: {given} has {len(names)} names, but the rows have "
            f"{len(body[0])} cells. Name every column. If commas are both the separator and the "
            "decimal mark, export with semicolons or with quotes."
        )
    if skipped := [n for n in lines[:first_row] if n != line and any(rows[n])]:
        source.note(f"lines {listing(skipped)} were skipped as title or units.")
    width = max(len(names), len(kinds))
    names += [""] * (width - len(names))
    kinds += [CellKind.EMPTY] * (width - len(kinds))
    return Layout(distinct_names(source, names), kinds, line, first_row)


def distinct_names(source: DataSource, names: Sequence[str]) -> list[str]:
    """Tidy names. A column without one is called by its number, and a repeated one is counted."""
    result: dict[str, None] = {}
    for number, cell in enumerate(names, 1):
        name = first = tidy(cell) or f"column_{number}"
        count = 1
        while name in result:
            count += 1
            name = f"{first} ({count})"
        if count == 2 and not CLOCK_NAME.search(first):
            source.warn(f"more than one column is {quoted(first)}; the second is {quoted(name)}.")
        result[name] = None
    return list(result)


def _is_value(cell: str) -> bool:
    return kind_of(cell) in (CellKind.NUMBER, CellKind.TIME)


def _find_header(head: Sequence[Sequence[str]], kinds: list[CellKind]) -> tuple[int | None, int]:
    """The header's row and the first row of data."""
    filled = [column for column, kind in enumerate(kinds) if kind is not CellKind.EMPTY]
    candidates: list[int] = []
    early_data: list[int] = []
    for number, row in enumerate(head):
        own = [*map(kind_of, row), *[CellKind.EMPTY] * len(kinds)]
        is_full = 2 * sum(own[column] is not CellKind.EMPTY for column in filled) >= len(filled)
        if _numbers_columns(row, head[-1]) and not early_data and not candidates:
            candidates.append(number)
        elif _is_data(row, kinds):
            if candidates:
                return _best_header(head, candidates, kinds), number
            # A title can look like data, but not for several rows on end.
            early_data += [number] * is_full
            if len(early_data) > 3:
                break
        elif is_full and CellKind.TEXT in own:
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


def _is_data(row: Sequence[str], kinds: list[CellKind]) -> bool:
    own = [*map(kind_of, row), *[CellKind.EMPTY] * len(kinds)]
    numeric = [own[column] for column, kind in enumerate(kinds) if kind is CellKind.NUMBER]
    has_numbers = numeric.count(CellKind.NUMBER) > numeric.count(CellKind.TEXT)
    # A word in front makes an annotation of numbers or times, or a header such as: time, 101, 102.
    is_titled = own[0] is CellKind.TEXT and (
        kinds[0] is not CellKind.TEXT or CLOCK_NAME.search(row[0])
    )
    if CellKind.TIME in kinds:
        return own[kinds.index(CellKind.TIME)] is CellKind.TIME and (has_numbers or not is_titled)
    return has_numbers and not is_titled


def _best_header(
    head: Sequence[Sequence[str]], candidates: list[int], kinds: list[CellKind]
) -> int:
    """Names differ from each other, where stages, units and limits repeat or are not words."""
    clocks = {column for column, kind in enumerate(kinds) if kind is CellKind.TIME}

    def variety(number: int) -> float:
        under = zip(head[number], kinds, strict=False)
        cells = {c.strip() for c, kind in under if kind not in (CellKind.TIME, CellKind.EMPTY)} - {
            ""
        }
        return sum(0.5 if _is_value(c) or _UNITS.fullmatch(c) else 1 for c in cells)

    def promise(number: int) -> tuple[int, ...]:
        row = head[number]
        names_clock = any(CLOCK_NAME.search(row[column]) for column in clocks if column < len(row))
        is_set_off = any(not any(below[1:]) for below in head[number + 1 : candidates[-1]])
        is_comment = row[0].startswith("#") and len(set(row)) < len(row)
        # Names above a line of values describe the site, not the columns.
        has_values = any(map(_is_value, [*row, *head[min(number + 1, candidates[-1])]]))
        return not is_set_off, names_clock, not is_comment, not has_values, -number

    most = max(map(variety, candidates))
    return max((number for number in candidates if variety(number) >= 0.8 * most), key=promise)


def _aligned(header: Sequence[str], kinds: list[CellKind], body: list[list[str]]) -> list[str]:
    """The names over their columns."""
    # NumPy writes the header as a comment.
    names = [header[0].removeprefix("#"), *header[1:]]
    if header[0] == "#" and len(names) > len(kinds):
        del names[0]
    if len(names) != len(kinds) - 1 or kinds[-1] is CellKind.EMPTY:
        return names
    if kinds[:2] == [CellKind.TIME, CellKind.TIME]:
        return [names[0], "", *names[1:]]
    # R writes no name, and no separator, over the rows' own times or numbers.
    first = [row[0].strip() for row in body]
    counts = all(map(str.isdecimal, first)) and int(first[0]) - int(first[-1]) == len(first) - 1
    is_unnamed_clock = kinds[0] is CellKind.TIME and not CLOCK_NAME.search(names[0])
    return ["", *names] if counts or is_unnamed_clock else names
