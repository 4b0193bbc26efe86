"""Finding the header among a file's first rows, under titles and above units.

From rows of cells to a table, without the rows that hold no data.
"""

import datetime
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice, zip_longest
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedgc.core.messages import FedGCError, listing, quoted
from fedgc.reading.cells import (
    DECIMAL_MARKS,
    CellKind,
    Table,
    kind_of,
    shown_decimal_mark,
    usual_kind,
)
from fedgc.reading.names import folded, tidy
from fedgc.reading.notes import CELL_LIMIT, COLUMN_LIMIT, FEWEST_ROWS, DataSource
from fedgc.reading.record import as_floats, matches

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
    COLUMN_LIMIT.check(source, max(map(len, head), default=0))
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


# A row's place in the file, and its cells: text, or in a workbook also numbers and times.
Row = tuple[int, list[Any]]

# As Python objects, cells take many times the memory that they do in an array.
_BATCH_CELLS = 200_000
_SUMMARY = re.compile(
    r"(?i)(grand |sub)?(totals?|sum|summe|average|avg|mean|median|min|max|minimum|maximum|count"
    r"|std ?(dev)?|gesamt|mittelwert)\W*"
)


def table_from_rows(source: DataSource, rows: Iterator[Row], about: dict[str, Any]) -> Table:
    head = list(islice(rows, HEAD_ROWS))
    if lies_sideways(source, head):
        filled = [cells for _, cells in chain(head, rows) if any(cell != "" for cell in cells)]
        rows = enumerate(map(list, zip_longest(*filled, fillvalue="")), 1)
        head = list(islice(rows, HEAD_ROWS))
        source.warn("it is far wider than long, so each of its lines was read as one tag.")
    builder = TableBuilder(source, head, about)
    builder.add_rows(chain(head[builder.layout.first_row :], rows))
    return builder.table()


def lies_sideways(source: DataSource, head: Sequence[Row]) -> bool:
    """Whether time runs along the lines: the first holds only times, or only measurements."""
    if not 0 < len(head) < HEAD_ROWS or source.settings.header_line is not None:
        return False
    # A few later rows are as wide as the normal ones were.
    if len(first := head[0][1]) == len(source.known.get("columns", ())):
        return False
    kinds = [kind_of(cell) for cell in as_text(first[:100])]
    is_uniform = set(kinds[1:]) == {CellKind.TIME} or set(kinds) == {CellKind.NUMBER}
    return is_uniform and len(first) >= max(2 * len(head), FEWEST_ROWS)


def as_text(cells: Iterable[Any]) -> list[str]:
    return [str(int(c) if type(c) is float and c.is_integer() else c) for c in cells]


class TableBuilder:
    """Finds the layout in the `head`, and then gathers the rows of data."""

    def __init__(self, source: DataSource, head: Sequence[Row], about: dict[str, Any]) -> None:
        text = {line: as_text(cells) for line, cells in head}
        self.source, self.layout = source, (layout := find_layout(source, text))
        above = list(text)[: layout.first_row]
        self.lines_above = max(above, default=0)
        self.above = {_key(text[line]) for line in above}
        self.header = _key(text[layout.header_line]) if layout.header_line else ()
        self.about = {**about, "header_line": layout.header_line}
        written = (cell for _, cells in head[layout.first_row :][-100:] for cell in cells)
        given = DECIMAL_MARKS.get(source.settings.decimal_mark)
        self.mark = given or shown_decimal_mark(cell for cell in written if isinstance(cell, str))
        self.parts: list[Table] = []
        self.skipped: list[int] = []
        self.short: list[int] = []

    def add(self, part: Table) -> None:
        # Measurements become numbers at once, to spare memory. Codes and counts stay as written.
        for name, cells in part.columns.items() if self.mark else ():
            if cells.type == pa.string() and matches(cells[:100], rf".*\{self.mark}.*").any():
                part.columns[name] = as_floats(cells, self.mark)
        self.parts.append(part)
        CELL_LIMIT.check(self.source, sum(len(p.lines) for p in self.parts) * len(part.columns))

    def add_rows(self, rows: Iterable[Row]) -> None:
        names, data = self.layout.names, self._data_rows(rows)
        while batch := dict(islice(data, 1 + _BATCH_CELLS // len(names))):
            arrays = map(_as_array, zip(*batch.values(), strict=True))
            self.add(Table(self.source, dict(zip(names, arrays, strict=True)), np.array([*batch])))

    def table(self, implied_mark: str | None = None) -> Table:
        lines = np.concatenate([np.empty(0, np.int64), *(part.lines for part in self.parts)])
        # A short row at the very end was cut off, maybe within a number.
        if self.short and self.short[-1] == lines[-1]:
            lines, cut = lines[:-1], self.short.pop()
            self.source.warn_of_loss(f"line {cut}: the last row is cut short and was left out.")
        if self.short and self.about.get("separator") == "spaces":
            raise FedGCError(
                f"{self.source}, line {self.short[0]} has too few cells, and spaces do not show "
                "which are missing. Write NaN for a missing value, or export as CSV."
            )
        if short := listing(self.short):
            self.source.warn(f"lines {short} have too few cells. The last were taken as empty.")
        if skipped := listing(self.skipped):
            self.source.note(f"lines {skipped} were skipped as headers, remarks or totals.")
        names = self.layout.names
        columns = {n: _joined([p.columns[n] for p in self.parts])[: len(lines)] for n in names}
        form = self.about.get("separator", "workbook")
        if mark := self.mark or implied_mark or self.source.recall("decimal_mark", form):
            self.source.remember("decimal_mark", form, mark)
        return Table(self.source, columns, lines, mark, self.about)

    def _data_rows(self, rows: Iterable[Row]) -> Iterator[Row]:
        """At the header's width."""
        width, anchor = len(self.layout.names), self.layout.anchor
        needed = (
            max(c for c, kind in enumerate(self.layout.kinds) if kind is not CellKind.EMPTY) + 1
        )
        for line, cells in rows:
            is_full = len(cells) >= needed and cells[needed - 1] != ""
            is_plain = is_full and str(cells[anchor]).lstrip(" -")[:1].isdigit()
            if not is_plain and not self._is_data(line, as_text(cells)):
                continue
            if len(cells) > width and any(str(cell).strip() for cell in cells[width:]):
                raise FedGCError(
                    f"{self.source}, line {line} has {len(cells)} cells, and the other rows "
                    f"{width}. Put quotes around a cell that holds the separator, or remove it."
                )
            if len(cells) < needed:
                self.short.append(line)
            yield line, cells if len(cells) == width else (cells + [""] * width)[:width]

    def _is_data(self, line: int, cells: list[str]) -> bool:
        filled = [cell.strip() for cell in cells if cell.strip()]
        if not filled:
            return False
        anchor = self.layout.anchor
        own_kind = kind_of(cells[anchor]) if anchor < len(cells) else CellKind.EMPTY
        is_summary = own_kind is not CellKind.TIME and _SUMMARY.fullmatch(filled[0])
        if own_kind is self.layout.kinds[anchor] and not is_summary:
            return True
        key = _key(cells)
        if key not in self.above and len(set(key) & set(self.header) - {""}) > 1:
            raise FedGCError(
                f"{self.source}, line {line}: a second header has other columns than the first, "
                "or another order. Split the file there, and list both parts under files."
            )
        is_remark = kind_of(filled[0]) is CellKind.TEXT and (
            filled[0].startswith(("#", "//"))
            or is_summary
            or not any(kind_of(cell) is CellKind.NUMBER for cell in filled)
            or (not any(map(str.isdigit, filled[0])) and len(filled) == 2 < len(self.layout.names))
        )
        if key in self.above or is_remark:
            self.skipped.append(line)
            return False
        return True


def _key(cells: Sequence[str]) -> tuple[str, ...]:
    return tuple("\n".join(map(folded, cells)).rstrip("\n").split("\n"))


def _as_array(cells: Sequence[Any]) -> pa.ChunkedArray:
    present = [None if cell == "" else cell for cell in cells]
    kinds = set(map(type, present)) - {type(None)}
    if kinds and kinds <= {float, int}:
        return pa.chunked_array([present], pa.float64())
    return pa.chunked_array([present if kinds <= {str} else map(_spelled, present)], pa.string())


def _spelled(cell: Any) -> str | None:
    """A workbook's cell as text. An exponent shows that the point in 1.234 is a decimal one."""
    if isinstance(cell, datetime.timedelta):
        cell = datetime.datetime.min + cell
        return f"{24 * (cell.toordinal() - 1) + cell.hour}:{cell:%M:%S.%f}"
    if isinstance(cell, float) and not cell.is_integer():
        return f"{cell:.17e}"
    return None if cell is None else as_text([cell])[0]


def _joined(parts: list[pa.ChunkedArray]) -> pa.ChunkedArray:
    """One column of numbers, unless some batch holds text."""
    chunks = [chunk for part in parts for chunk in part.chunks]
    if all(chunk.type == pa.float64() or chunk.null_count == len(chunk) for chunk in chunks):
        return pa.chunked_array([chunk.cast(pa.float64()) for chunk in chunks], pa.float64())
    spelled = partial(pc.replace_substring_regex, pattern=r"^(.*\.\d+)$", replacement=r"\1e0")
    return pa.chunked_array(c if c.type == "string" else spelled(c.cast("string")) for c in chunks)
