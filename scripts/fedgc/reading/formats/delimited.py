"""Text files. Arrow splits the blocks that hold only full rows, and the others go row by row."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from fedgc.reading import limits
from fedgc.reading.formats.arrow import matches
from fedgc.reading.formats.cells import CellKind
from fedgc.reading.formats.layout import HEAD_ROWS
from fedgc.reading.formats.rows import TableBuilder, lies_sideways, table_from_rows
from fedgc.reading.formats.separators import SEPARATORS, find_separator, single_spaced, split_lines
from fedgc.reading.formats.table import Table
from fedgc.reading.formats.text import measure, text_blocks
from fedgc.reading.notes import DataSource

# A spreadsheet that took each line for one cell saves it in quotes.
_WRAPPED = re.compile(r'(?m)^"(?=.*[,;\t].*[,;\t])((?:[^"\n]++|"")*+)"[ \t]*$')
_ANCHORS = {
    CellKind.TIME: r"\s*\d+[-/.:]\w+[-/.: ].*",
    CellKind.NUMBER: r"\s*[-+]?[\d.,][-+\d.,eE]*\s*",
}


def read_delimited(source: DataSource, file: IO[bytes]) -> Table:
    size, encoding = measure(source, file)
    blocks = text_blocks(source, file, size, encoding)
    _, start = next(blocks, (0, ""))
    lines = start.split("\n", HEAD_ROWS)[:HEAD_ROWS]
    is_wrapped = all(_WRAPPED.fullmatch(line) for line in lines if line.strip())
    lines = list(map(_unwrapped, lines)) if is_wrapped else lines
    written = SEPARATORS.get(source.settings.separator or "") or find_separator(lines)
    names = {separator: name for name, separator in SEPARATORS.items()}
    about = {"format": "text", "encoding": encoding, "separator": names.get(written[0], written)}
    top, separator = single_spaced("\n".join(lines), written)
    head = list(split_lines(source, top, separator))

    def tidied() -> Iterator[tuple[int, str]]:
        for before, block in chain([(0, start)], () if source.preview else blocks):
            yield before, single_spaced(_unwrapped(block) if is_wrapped else block, written)[0]

    if lies_sideways(source, head):
        rows = (row for n, block in tidied() for row in split_lines(source, block, separator, n))
        return table_from_rows(source, rows, about)
    builder = TableBuilder(source, head, about)
    for before, block in tidied():
        if not before:
            before, block = builder.lines_above, block.split("\n", builder.lines_above)[-1]
        # Columns that have held only numbers so far are read faster as such.
        attempts = (_full_rows(block, before, separator, builder, typed) for typed in (True, False))
        if part := next(filter(None, attempts), None):
            builder.add(part)
        else:
            builder.add_rows(split_lines(source, block, separator, before))
    # Where commas separate the cells, a decimal comma would need quotes.
    has_quotes = any('"' in line for line in lines[len(lines) // 2 :])
    return builder.table("." if separator == "," and not has_quotes else None)


def _unwrapped(text: str) -> str:
    return _WRAPPED.sub(lambda line: line[1].replace('""', '"'), text)


def _full_rows(
    block: str, before: int, separator: str, builder: TableBuilder, typed: bool
) -> Table | None:
    """The block's cells, if each of its lines is empty or a full row of data."""
    content, layout, mark = block.encode(), builder.layout, builder.mark or "."
    types = dict.fromkeys(layout.names, pa.string())
    if typed and builder.parts:
        types = {name: column.type for name, column in builder.parts[-1].columns.items()}
    types[layout.names[layout.anchor]] = pa.string()
    blanks = {"null_values": [""], "strings_can_be_null": True}
    options = (
        arrow_csv.ReadOptions(
            use_threads=False, block_size=len(content) + 1, column_names=layout.names
        ),
        arrow_csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
        arrow_csv.ConvertOptions(column_types=types, decimal_point=mark, **blanks),
    )
    try:
        # NumPy can reuse what the system's allocator gets back.
        cells = arrow_csv.read_csv(pa.BufferReader(content), *options, pa.system_memory_pool())
    except pa.ArrowInvalid:
        return None
    anchor = cells.column(layout.anchor)
    # Totals, remarks and stray quotes pass the parser.
    has_remarks = not matches(anchor.drop_null(), _ANCHORS[layout.kinds[layout.anchor]]).all()
    has_odd_quotes = '"' in block and (f'{separator} "' in block or len(cells) < block.count("\n"))
    texts = (column for column in cells.columns if column.type == pa.string())
    longest = max(pc.max(pc.binary_length(column)).as_py() or 0 for column in texts)
    if has_remarks or has_odd_quotes or longest > limits.CELL_CHARACTERS:
        return None
    columns = dict(zip(layout.names, cells.columns, strict=True))
    table = Table(builder.source, columns, before + 1 + np.arange(len(cells)))
    return table.take(np.flatnonzero(table.filled_rows())) if anchor.null_count else table
