"""Finding what separates the cells of a text file, and splitting its lines.

From a file's bytes to its text, in blocks of whole lines.

Text files. Arrow splits the blocks that hold only full rows, and the others go row by row.
"""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from charset_normalizer import from_bytes
from pyarrow import csv as arrow_csv

from fedgc.core.messages import FedGCError, progress, quoted
from fedgc.reading.cells import CellKind, Table, kind_of
from fedgc.reading.header import HEAD_ROWS, Row, TableBuilder, lies_sideways, table_from_rows
from fedgc.reading.notes import CELL_CHARACTERS, LINE_LIMIT, UNPACKED_LIMIT, DataSource
from fedgc.reading.record import matches

SPACES, WIDE_SPACES = " ", "  "
SEPARATORS = {"tab": "\t", "semicolon": ";", "bar": "|", "comma": ",", "spaces": SPACES}
_DECLARATION = re.compile(r'"?sep=(.)"?\W*', re.IGNORECASE)
# Single spaces separate the values after a time, though two stand in front of it.
_RUNS_ON = re.compile(r":\d\d\S* ([AP]M )?[-+]?\d+([.,]\d| [-+]?\d)")
# Every separator is tried on the sample, so it stays small even where the lines are very long.
_SAMPLE_LINES = 12
_SAMPLE_CHARACTERS = 1000


def find_separator(head: Sequence[str]) -> str:
    """The one that Excel's sep= line declares, or the one that leaves the most values.

    csv.Sniffer only counts characters, so it falls for decimal commas and for OPC's ns=2;s=Tag.
    """
    if declared := _DECLARATION.fullmatch(head[0]):
        return declared[1]
    lines = [line[:_SAMPLE_CHARACTERS] for line in head if line.strip()]
    sample = lines[len(lines) // 2 :][:_SAMPLE_LINES]
    scores = {s: _share_of_values(sample, s) for s in (*SEPARATORS.values(), WIDE_SPACES)}
    best = max("\t;|,", key=scores.__getitem__)
    # Spaces also stand in times and around other separators, and commas also stand in numbers.
    is_listed = scores[","] > 0.9 and any(re.search(r",\s|,\S*,", line) for line in sample)
    if scores[best] and (best != "," or is_listed or scores[SPACES] <= max(0.95, scores[best])):
        return best
    widths = {len(_cells(line, WIDE_SPACES)) for line in (*lines[:1], *sample)}
    if len(widths) == 1 and scores[WIDE_SPACES] > 0.9 and not any(map(_RUNS_ON.search, sample)):
        return WIDE_SPACES
    return SPACES if scores[SPACES] else ","


def single_spaced(text: str, separator: str) -> tuple[str, str]:
    """The text with one character between its cells, and that character."""
    if separator.strip(" "):
        return text, separator
    # A lone minus may stand for no value, but not where plus signs are padded too.
    if "+ " in text and len(re.findall(r"(?<!\S)\+ +\d", text)) > text.count("\n") / 10:
        text = re.sub(r"(?<!\S)([-+]) +(?=\d)", r"\1", text)
    gap, single = (r"[ \t]+", " ") if separator == SPACES else (r"[ \t]{2,}|\t", "\t")
    return re.sub(gap, single, "\n".join(map(str.strip, text.split("\n")))), single


def split_lines(source: object, text: str, separator: str, before: int = 0) -> Iterator[Row]:
    """Each row with the number of its last line, where `before` lines precede the text."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=separator != " ")
    # A cell may hold line breaks, but one that holds rows began with a stray quote.
    row_within = re.compile(rf"\n[-\d][^\n]*{re.escape(separator)}\s*-?\d")
    line = before
    try:
        for cells in reader:
            if before + reader.line_num > line + 1 and any(map(row_within.search, cells)):
                raise FedGCError(
                    f"{source}, line {line + 1}: a quote is not closed, and swallows the rows "
                    "after it. Close it or remove it."
                )
            line = before + reader.line_num
            yield line, [] if line == 1 and cells and cells[0].lower().startswith("sep=") else cells
    except csv.Error:
        raise FedGCError(
            f"{source}, line {line + 1}: a cell is longer than the limit of "
            f"{CELL_CHARACTERS:,} characters. Close its quote, or remove the cell."
        ) from None


def _cells(line: str, separator: str) -> list[str]:
    return [cell for _, row in split_lines("", *single_spaced(line, separator)) for cell in row]


def _share_of_values(lines: Sequence[str], separator: str) -> float:
    rows = [cells for line in lines if len(cells := _cells(line, separator)) > 1]
    kinds = [kind_of(cell) for cells in rows for cell in cells]
    return 1 - kinds.count(CellKind.TEXT) / len(kinds) if 2 * len(rows) > len(lines) else 0.0


Block = tuple[int, str]

_CODE_PAGES = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "latin_1"]
_NOT_WESTERN = re.compile(rb"([\x80-\xff][@-~]?){4}")
_CURE = "Set reading.encoding to the file's own, such as cp1251, gbk or shift_jis."
_SAMPLE_BYTES = 1 << 16
# Large enough that the parser's start-up does not count, without holding a whole file's text.
_BLOCK_CHARACTERS = 1 << 22
_CONTROL = re.compile(r"[\x01-\x08\x0e-\x1f]")


def measure(source: DataSource, file: IO[bytes]) -> tuple[int, str]:
    """The size, unpacked, and the encoding, which shows first where the text leaves ASCII."""
    size, sample = 0, b""
    while not (source.preview and size) and (piece := file.read(_SAMPLE_BYTES)):
        # No character may be cut in two.
        while piece[-1] > 0x7F and len(piece) < 2 * _SAMPLE_BYTES and (more := file.read(4)):
            piece += more
        UNPACKED_LIMIT.check(source, size := size + len(piece))
        if not sample or (sample.isascii() and not piece.isascii()):
            sample = piece
    file.seek(0)
    if given := source.settings.encoding:
        try:
            b"0".decode(given, "replace")
        except (LookupError, ValueError):
            raise FedGCError(f"There is no encoding {quoted(given)}. {_CURE}") from None
        return size, given
    # A table of numbers is nothing like prose, so no reading is too odd to be considered.
    matches = from_bytes(sample, cp_isolation=_CODE_PAGES, threshold=100)
    # Typographic minus signs look odder to the library than the garble that they would make.
    match = min(matches, key=lambda x: x.encoding != "utf_8" or sample.isascii(), default=None)
    if not match or len(_CONTROL.findall(str(match))) > len(sample) / 50 or not any(sample):
        raise FedGCError(f"{source} is a binary file. Export the data as CSV, xlsx or Parquet.")
    encoding = match.encoding.replace("_", "-").replace("cp", "windows-")
    if not encoding.startswith(("utf", "ascii")) and _NOT_WESTERN.search(sample):
        source.warn(f"it was read as {encoding}, which may garble its names. {_CURE}")
    return size, encoding


def text_blocks(source: DataSource, file: IO[bytes], size: int, codec: str) -> Iterator[Block]:
    """Each block with the number of lines before it. Lines end in line feeds."""
    text, before = io.TextIOWrapper(file, codec, "replace"), 0
    with text, progress(None, f"reading {source}", total=size, unit="B", unit_scale=True) as bar:
        while block := text.read(_BLOCK_CHARACTERS):
            rest, line = text.readline(LINE_LIMIT.most), before + block.count("\n") + 1
            LINE_LIMIT.check(f"{source}, line {line}", len(block) - block.rfind("\n") + len(rest))
            # A cell in quotes may go on in the next lines.
            quotes = block.count('"') if '"' in block else 0
            while (quotes + rest.count('"')) % 2 and len(rest) < CELL_CHARACTERS:
                if not (more := text.readline(LINE_LIMIT.most)):
                    break
                rest += more
            # Joined files keep their marks in the middle, and loggers pad with zeros.
            block = (block + rest).replace("\ufeff", "").replace("\0", "").replace("\x1a", "")
            if "\ufffd" in block:
                source.warn(f"some characters are not {codec}, and were replaced. {_CURE}")
            bar.update(file.tell() - bar.n)
            yield before, block
            before = line - 1 + rest.count("\n")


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
    if has_remarks or has_odd_quotes or longest > CELL_CHARACTERS:
        return None
    columns = dict(zip(layout.names, cells.columns, strict=True))
    table = Table(builder.source, columns, before + 1 + np.arange(len(cells)))
    return table.take(np.flatnonzero(table.filled_rows())) if anchor.null_count else table
