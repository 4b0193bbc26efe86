"""The careful way from rows of cells to a table, for untidy text and for workbooks."""

import datetime
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa

from fedgc.core.errors import FedGCError
from fedgc.reading import limits
from fedgc.reading.formats.cells import Kind, kind_of, shown_decimal_mark
from fedgc.reading.formats.layout import HEAD_ROWS, Layout, find_layout
from fedgc.reading.formats.table import Table
from fedgc.reading.names import folded
from fedgc.reading.notes import Notes, listing

# A row's place in the file, and its cells: text, or in a workbook also numbers and times.
Row = tuple[int, list[Any]]

_BATCH_CELLS = 200_000
_SUMMARY = re.compile(
    r"(?i)(grand |sub)?(totals?|sum|summe|average|avg|mean|median|min|max|minimum|maximum|count"
    r"|std ?(dev)?|gesamt|mittelwert)\W*"
)


def table_from_rows(
    source: str, rows: Iterator[Row], about: dict[str, Any], notes: Notes, preview: bool
) -> Table:
    head = list(islice(rows, HEAD_ROWS))
    if lies_sideways([as_text(cells) for _, cells in head[:1]], len(head)):
        rows = _turned([*head, *rows])
        head = list(islice(rows, HEAD_ROWS))
        notes.warnings.append(
            f"{source} is far wider than long, so each of its lines was read as one tag."
        )
    text = [as_text(cells) for _, cells in head]
    layout = find_layout(source, text, notes)
    sieve = _Sieve(source, layout, text[: layout.first_row], about)
    data = sieve.data_rows(chain(head[layout.first_row :], () if preview else rows))
    lines: list[int] = []
    chunks: list[list[pa.Array]] = [[] for _ in layout.names]
    while batch := list(islice(data, 1 + _BATCH_CELLS // len(layout.names))):
        lines += [line for line, _ in batch]
        limits.check_cells(source, len(lines), len(chunks), "Export a shorter period.")
        for column, cells in zip(chunks, zip(*(c for _, c in batch), strict=True), strict=True):
            column.append(_as_array(cells))
    sieve.report(notes)
    written = (cell for _, cells in head[layout.first_row :][-100:] for cell in cells)
    return Table(
        source,
        dict(zip(layout.names, map(_joined, chunks), strict=True)),
        np.array(lines, dtype=np.int64),
        shown_decimal_mark(cell for cell in written if isinstance(cell, str)),
        {**about, "header_line": None if layout.header is None else head[layout.header][0]},
    )


def lies_sideways(head: Sequence[Sequence[str]], rows: int) -> bool:
    """Whether time runs along the lines: the first holds only times, or only measurements."""
    if not head or len(head[0]) < max(2 * rows, limits.FEWEST_ROWS) or rows == HEAD_ROWS:
        return False
    kinds = {kind_of(cell) for cell in head[0][1:100]}
    return kinds == {Kind.TIME} or (kinds == {Kind.NUMBER} and kind_of(head[0][0]) is Kind.NUMBER)


def as_text(cells: Iterable[Any]) -> list[str]:
    return [str(int(c) if type(c) is float and c.is_integer() else c) for c in cells]


def _turned(rows: list[Row]) -> Iterator[Row]:
    filled = [cells for _, cells in rows if any(cell != "" for cell in cells)]
    for column in range(max(map(len, filled))):
        yield column + 1, [cells[column] if column < len(cells) else "" for cells in filled]


class _Sieve:
    """Lets rows of data through at the header's width, and keeps count of the others."""

    def __init__(
        self, source: str, layout: Layout, above: list[list[str]], about: dict[str, Any]
    ) -> None:
        self.source, self.layout = source, layout
        self.is_spaced = about.get("separator") == "spaces"
        self.above = {_key(row) for row in above}
        self.header = () if layout.header is None else _key(above[layout.header])
        self.skipped: list[int] = []
        self.short: list[int] = []
        self.cut: int | None = None

    def data_rows(self, rows: Iterable[Row]) -> Iterator[Row]:
        width, anchor = len(self.layout.names), self.layout.anchor
        needed = max(c for c, kind in enumerate(self.layout.kinds) if kind is not Kind.EMPTY) + 1
        held_back: Row | None = None
        for line, cells in rows:
            is_full = len(cells) >= needed and cells[needed - 1] != ""
            is_plain = is_full and str(cells[anchor]).lstrip(" -")[:1].isdigit()
            if not is_plain and not self._is_data(line, as_text(cells)):
                continue
            if held_back:
                self._accept_short(held_back[0])
                yield held_back
                held_back = None
            if len(cells) > width:
                self._check_overhang(line, cells, width)
            row = line, cells if len(cells) == width else (cells + [""] * width)[:width]
            # A short row at the very end was cut off, maybe within a number.
            if len(cells) < needed:
                held_back = row
            else:
                yield row
        self.cut = held_back[0] if held_back else None

    def report(self, notes: Notes) -> None:
        if self.skipped:
            notes.decisions.append(
                f"{self.source}: repeated headers, remarks and totals were skipped, in lines "
                f"{listing(self.skipped)}."
            )
        if self.short:
            notes.warnings.append(
                f"{self.source}: lines {listing(self.short)} have too few cells. "
                "Their last columns were taken as empty."
            )
        if self.cut:
            notes.warnings.append(
                f"{self.source}, line {self.cut}: the last row is cut short and was left out. "
                "Check that the file is complete."
            )

    def _is_data(self, line: int, cells: list[str]) -> bool:
        filled = [cell.strip() for cell in cells if cell.strip()]
        if not filled:
            return False
        anchor = self.layout.anchor
        own_kind = kind_of(cells[anchor]) if anchor < len(cells) else Kind.EMPTY
        is_summary = own_kind is not Kind.TIME and _SUMMARY.fullmatch(filled[0])
        if own_kind is self.layout.kinds[anchor] and not is_summary:
            return True
        key = _key(cells)
        if key not in self.above and len(set(key) & set(self.header) - {""}) > 1:
            raise FedGCError(
                f"{self.source}, line {line}: a second header has other columns than the first, "
                "or another order. Split the file there, and list both parts under files."
            )
        is_remark = kind_of(filled[0]) is Kind.TEXT and (
            filled[0].startswith(("#", "//"))
            or is_summary
            or not any(kind_of(cell) is Kind.NUMBER for cell in filled)
            or (not any(map(str.isdigit, filled[0])) and len(filled) == 2 < len(self.layout.names))
        )
        if key in self.above or is_remark:
            self.skipped.append(line)
            return False
        return True

    def _accept_short(self, line: int) -> None:
        if self.is_spaced:
            raise FedGCError(
                f"{self.source}, line {line} has too few cells, and spaces do not show which are "
                "missing. Write NaN for a missing value, or export as CSV."
            )
        self.short.append(line)

    def _check_overhang(self, line: int, cells: list[Any], width: int) -> None:
        if any(str(cell).strip() for cell in cells[width:]):
            raise FedGCError(
                f"{self.source}, line {line} has {len(cells)} cells, and the other rows {width}. "
                "Put quotes around a cell that holds the separator, or remove the line."
            )


def _key(cells: Sequence[str]) -> tuple[str, ...]:
    words = [folded(cell) for cell in cells]
    while words and not words[-1]:
        words.pop()
    return tuple(words)


def _as_array(cells: Sequence[Any]) -> pa.Array:
    kinds = set(map(type, cells))
    present = [None if cell == "" else cell for cell in cells] if str in kinds else cells
    if kinds == {str}:
        return pa.array(present, pa.string())
    if set(map(type, present)) <= {float, int, type(None)}:
        return pa.array(present, pa.float64())
    return pa.array(map(_spelled, present), pa.string())


def _spelled(cell: Any) -> str | None:
    """A workbook's cell as text. An exponent shows that the point in 1.234 is a decimal one."""
    if isinstance(cell, datetime.timedelta):
        cell = datetime.datetime.min + cell
        return f"{24 * (cell.toordinal() - 1) + cell.hour}:{cell:%M:%S.%f}"
    if isinstance(cell, float) and not cell.is_integer():
        return f"{cell:.17e}"
    return None if cell is None else as_text([cell])[0]


def _joined(chunks: list[pa.Array]) -> pa.ChunkedArray:
    """One column of numbers, unless some batch holds text."""
    if all(chunk.type == pa.float64() or chunk.null_count == len(chunk) for chunk in chunks):
        return pa.chunked_array([chunk.cast(pa.float64()) for chunk in chunks], pa.float64())
    return pa.chunked_array(
        chunk if chunk.type == pa.string() else pa.array(map(_spelled, chunk.to_pylist()), "string")
        for chunk in chunks
    )
