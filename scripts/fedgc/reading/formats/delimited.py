"""Text files. Tidy ones go through Arrow's parser, and any doubt sends them the careful way."""

import codecs
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from fedgc.core.progress import progress
from fedgc.reading import limits
from fedgc.reading.formats.arrow import matches
from fedgc.reading.formats.cells import DECIMAL_MARKS, Kind, shown_decimal_mark
from fedgc.reading.formats.layout import HEAD_ROWS, Layout, find_layout
from fedgc.reading.formats.rows import lies_sideways, table_from_rows
from fedgc.reading.formats.separators import SEPARATOR_NAMES, find_separator, split_lines
from fedgc.reading.formats.stream import Stream
from fedgc.reading.formats.table import Table
from fedgc.reading.notes import Notes
from fedgc.reading.settings import ReadingSettings

_BLOCK_BYTES = 1 << 21
_LINE_END = re.compile(rb"\r\n|\r|\n")
# A spreadsheet that took each line for one cell saves it in quotes.
_WRAPPED = re.compile(r'"(?=.*[,;\t].*[,;\t])(?:[^"]++|"")*+"\s*')
_STARTS_AS_TIME = r"\s*\d+[-/.:]\w+[-/.:].*"


def read_delimited(stream: Stream, settings: ReadingSettings, notes: Notes, preview: bool) -> Table:
    encoding = stream.encoding()
    lines = _first_lines(stream, encoding)
    is_wrapped = all(_WRAPPED.fullmatch(line) for line in lines if line.strip())
    lines = list(map(_unwrapped, lines)) if is_wrapped else lines
    separator = find_separator(lines)
    about = {
        "format": "text",
        "encoding": encoding,
        "separator": SEPARATOR_NAMES.get(separator, separator),
    }
    size = None if preview else stream.checked_size()
    with progress(None, f"reading {stream.name}", total=size, unit="B", unit_scale=True) as bar:

        def blocks(skipped_lines: int) -> Iterator[bytes]:
            return islice(_blocks(stream, skipped_lines, bar), 1 if preview else None)

        table = None
        if encoding in ("utf-8", "windows-1252") and separator.strip(" ") and not is_wrapped:
            table = _read_even(stream.name, lines, blocks, separator, settings, notes)
        if table is None:
            text = _counted(stream.lines(encoding), bar)
            rows = split_lines(
                stream.name, map(_unwrapped, text) if is_wrapped else text, separator
            )
            table = table_from_rows(stream.name, rows, about, notes, preview)
    mark = table.decimal_mark or _implied_mark(lines, separator)
    return replace(table, decimal_mark=mark, about=about | table.about)


def _first_lines(stream: Stream, encoding: str) -> list[str]:
    lines, characters = [], 0
    for line in islice(stream.lines(encoding), HEAD_ROWS):
        lines.append(line)
        if (characters := characters + len(line)) > limits.LINE_CHARACTERS:
            break
    return lines


def _unwrapped(line: str) -> str:
    return line.strip()[1:-1].replace('""', '"') + "\n" if _WRAPPED.fullmatch(line) else line


def _implied_mark(lines: list[str], separator: str) -> str | None:
    """Where commas separate the cells, a decimal comma would need quotes."""
    has_quotes = any('"' in line for line in lines[len(lines) // 2 :])
    return "." if separator == "," and not has_quotes else None


def _counted(lines: Iterator[str], bar: Any) -> Iterator[str]:
    bar.update(-bar.n)
    for line in lines:
        bar.update(len(line))
        yield line


def _blocks(stream: Stream, skipped_lines: int, bar: Any) -> Iterator[bytes]:
    """The file in pieces of whole lines."""
    bar.update(-bar.n)
    with stream.open() as file:
        block = file.read(_BLOCK_BYTES).removeprefix(codecs.BOM_UTF8)
        if skipped_lines:
            *above, block = _LINE_END.split(block, maxsplit=skipped_lines)
            if len(above) < skipped_lines or not block:
                raise pa.ArrowInvalid("the header does not fit a block")
        while block:
            rest = file.readline(_BLOCK_BYTES)
            if len(rest) == _BLOCK_BYTES:
                raise pa.ArrowInvalid("a line does not fit a block")
            bar.update(len(block) + len(rest))
            yield block + rest
            block = file.read(_BLOCK_BYTES)


def _read_even(
    source: str,
    lines: list[str],
    blocks: Callable[[int], Iterator[bytes]],
    separator: str,
    settings: ReadingSettings,
    notes: Notes,
) -> Table | None:
    """The table, if every row holds data and is as wide as the header."""
    rows = list(split_lines(source, lines, separator))
    head = [cells for _, cells in rows]
    if lies_sideways(head, len(head)):
        return None
    own_notes = Notes()
    layout = find_layout(source, head, own_notes)
    mark = (
        DECIMAL_MARKS.get(settings.decimal_mark)
        or shown_decimal_mark(cell for row in layout.body for cell in row)
        or _implied_mark(lines, separator)
    )
    skipped = rows[layout.first_row - 1][0] if layout.first_row else 0
    # Numbers are parsed at once if all are plain, and otherwise kept as text for a closer look.
    for attempt in dict.fromkeys([mark, None]):
        with suppress(pa.ArrowInvalid):
            cells = _parse(source, blocks(skipped), layout, separator, attempt)
            break
    else:
        return None
    table = Table(
        source,
        dict(zip(layout.names, cells.columns, strict=True)),
        np.arange(len(cells)) + skipped + 1,
        mark,
        {"header_line": None if layout.header is None else rows[layout.header][0]},
    )
    if cells.column(layout.anchor).null_count:
        table = table.take(np.flatnonzero(table.filled_rows()))
    if not _holds_only_data(table, layout):
        return None
    notes.decisions += own_notes.decisions
    notes.warnings += own_notes.warnings
    return table


def _parse(
    source: str, blocks: Iterator[bytes], layout: Layout, separator: str, mark: str | None
) -> pa.Table:
    types = [pa.float64() if mark and kind is Kind.NUMBER else pa.string() for kind in layout.kinds]
    options = (
        csv.ReadOptions(use_threads=False, block_size=2 * _BLOCK_BYTES, column_names=layout.names),
        csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
        csv.ConvertOptions(
            column_types=dict(zip(layout.names, types, strict=True)),
            null_values=[""],
            strings_can_be_null=True,
            decimal_point=mark or ".",
        ),
    )
    parts = []
    for block in blocks:
        if b"\0" in block:
            raise pa.ArrowInvalid("padding with zeros")
        # NumPy can reuse what the system's allocator gets back, and Arrow's own is slower here.
        parts.append(csv.read_csv(pa.BufferReader(block), *options, pa.system_memory_pool()))
        limits.check_cells(source, sum(map(len, parts)), len(types), "Export a shorter period.")
    return pa.concat_tables(parts)


def _holds_only_data(table: Table, layout: Layout) -> bool:
    """Totals, remarks and stray quotes pass the parser, in the columns that it leaves as text."""
    for number, column in enumerate(table.columns.values()):
        if column.type != pa.string():
            continue
        if number == layout.anchor and layout.kinds[number] is Kind.TIME:
            is_fine = matches(column, _STARTS_AS_TIME).sum() == len(column) - column.null_count
        elif number in (0, layout.anchor) and Kind.TIME not in layout.kinds:
            is_fine = False
        else:
            longest = pc.max(pc.binary_length(column)).as_py() or 0
            text = b"".join(chunk.buffers()[2] or b"" for chunk in column.chunks)
            is_fine = longest <= limits.CELL_CHARACTERS and b'"' not in text and b"\n" not in text
        if not is_fine:
            return False
    return True
