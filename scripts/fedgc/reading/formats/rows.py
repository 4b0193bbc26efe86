"""From rows of cells to a table, without the rows that hold no data."""

import datetime
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice, zip_longest
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedgc.core.messages import FedGCError, listing
from fedgc.reading import limits
from fedgc.reading.formats.arrow import as_floats, matches
from fedgc.reading.formats.cells import DECIMAL_MARKS, CellKind, kind_of, shown_decimal_mark
from fedgc.reading.formats.layout import HEAD_ROWS, find_layout
from fedgc.reading.formats.table import Table
from fedgc.reading.names import folded
from fedgc.reading.notes import DataSource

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
    return is_uniform and len(first) >= max(2 * len(head), limits.FEWEST_ROWS)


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
        limits.CELLS.check(self.source, sum(len(p.lines) for p in self.parts) * len(part.columns))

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
