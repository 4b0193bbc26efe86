"""Text files. Tidy ones go through Arrow's parser, and any doubt sends them the careful way."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, takewhile
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv

from fedgc.data import limits
from fedgc.data.arrow import matches, to_mask
from fedgc.data.cells import Kind, shown_decimal_mark
from fedgc.data.formats.layout import HEAD_ROWS, Layout, find_layout
from fedgc.data.formats.rows import lies_sideways, table_from_rows
from fedgc.data.formats.separators import SEPARATOR_NAMES, find_separator, split_lines
from fedgc.data.formats.stream import Stream
from fedgc.data.formats.table import Table
from fedgc.data.notes import Notes
from fedgc.data.settings import ReadingSettings
from fedgc.progress import progress

_BLOCK_BYTES = 1 << 21
_LINE_END = re.compile(rb"\r\n|\r|\n")
_STARTS_AS_TIME = r"\s*\d+[-/.:]\w+[-/.:].*"


def read_delimited(stream: Stream, settings: ReadingSettings, notes: Notes, preview: bool) -> Table:
    encoding = stream.encoding()
    lines = _first_lines(stream, encoding)
    separator = find_separator(lines)
    about = {
        "format": "text",
        "encoding": encoding,
        "separator": SEPARATOR_NAMES.get(separator, separator),
    }
    size = None if preview else stream.checked_size()
    with progress(None, f"reading {stream.name}", total=size, unit="B", unit_scale=True) as bar:
        table = None
        if not preview and encoding in ("utf-8", "windows-1252") and separator.strip(" "):
            table = _read_tidy(stream, lines, separator, settings, notes, bar)
        if table is None:
            bar.update(-bar.n)
            rows = split_lines(stream.name, _counted(stream.lines(encoding), bar), separator)
            table = table_from_rows(stream.name, rows, about, notes, preview)
    # Where commas separate the cells, a bare 1.234 cannot be a thousand and more.
    mark = table.decimal_mark or ("." if separator == "," and not _has_quotes(lines) else None)
    return replace(table, decimal_mark=mark, about=about | table.about)


def _first_lines(stream: Stream, encoding: str) -> list[str]:
    room = limits.LINE_CHARACTERS

    def fits(line: str) -> bool:
        nonlocal room
        room -= len(line)
        return room > 0

    return list(takewhile(fits, islice(stream.lines(encoding), HEAD_ROWS)))


def _has_quotes(lines: list[str]) -> bool:
    return any('"' in line for line in lines[len(lines) // 2 :])


def _counted(lines: Iterator[str], bar: Any) -> Iterator[str]:
    for line in lines:
        bar.update(len(line))
        yield line


def _read_tidy(
    stream: Stream,
    lines: list[str],
    separator: str,
    settings: ReadingSettings,
    notes: Notes,
    bar: Any,
) -> Table | None:
    """The table, if every row is as wide as the header and every number is plain."""
    rows = list(split_lines(stream.name, lines, separator))
    head = [cells for _, cells in rows]
    if lies_sideways(head, len(head)):
        return None
    own_notes = Notes()
    layout = find_layout(stream.name, head, own_notes)
    shown = shown_decimal_mark(cell for row in layout.body for cell in row)
    mark = {"point": ".", "comma": ",", None: shown}[settings.decimal_mark]
    if mark is None and (separator != "," or _has_quotes(lines)):
        return None
    skipped = rows[layout.first_row - 1][0] if layout.first_row else 0
    parts = []
    try:
        for block in _blocks(stream, skipped, bar):
            parts.append(_parse(block, layout, separator, mark or "."))
        cells = pa.concat_tables(parts)
    except pa.ArrowInvalid:
        return None
    header_line = None if layout.header is None else rows[layout.header][0]
    table = Table(
        stream.name,
        dict(zip(layout.names, cells.columns, strict=True)),
        np.arange(len(cells)) + skipped + 1,
        mark,
        {"header_line": header_line},
    )
    if cells.column(layout.anchor).null_count:
        filled = np.any([to_mask(column.is_valid()) for column in cells.columns], axis=0)
        table = table.take(np.flatnonzero(filled))
    if not _holds_only_data(table, layout):
        return None
    notes.decisions += own_notes.decisions
    notes.warnings += own_notes.warnings
    return table


def _blocks(stream: Stream, skipped_lines: int, bar: Any) -> Iterator[bytes]:
    """The file in pieces of whole lines."""
    with stream.open() as file:
        block = file.read(_BLOCK_BYTES).removeprefix(b"\xef\xbb\xbf")
        if skipped_lines:
            *above, block = _LINE_END.split(block, maxsplit=skipped_lines)
            if len(above) < skipped_lines:
                raise pa.ArrowInvalid("the header does not fit a block")
        while block:
            rest = file.readline(_BLOCK_BYTES)
            if len(rest) == _BLOCK_BYTES:
                raise pa.ArrowInvalid("a line does not fit a block")
            bar.update(len(block) + len(rest))
            yield block + rest
            block = file.read(_BLOCK_BYTES)


def _parse(block: bytes, layout: Layout, separator: str, mark: str) -> pa.Table:
    types = [pa.float64() if kind is Kind.NUMBER else pa.string() for kind in layout.kinds]
    return csv.read_csv(
        pa.BufferReader(block),
        csv.ReadOptions(use_threads=False, block_size=len(block) + 1, column_names=layout.names),
        csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
        csv.ConvertOptions(
            column_types=dict(zip(layout.names, types, strict=True)),
            null_values=[""],
            strings_can_be_null=True,
            decimal_point=mark,
        ),
    )


def _holds_only_data(table: Table, layout: Layout) -> bool:
    """Totals, remarks and open quotes can pass the parser, in the columns that it left as text."""
    for number, column in enumerate(table.columns.values()):
        if column.type != pa.string():
            continue
        if number == layout.anchor:
            is_fine = matches(column, _STARTS_AS_TIME).sum() == len(column) - column.null_count
        else:
            is_first = number == 0 and layout.kinds[layout.anchor] is Kind.NUMBER
            is_fine = not is_first and not matches(column, r"(?s).*\n.*|.{1000}.*").any()
        if not is_fine:
            return False
    return True
