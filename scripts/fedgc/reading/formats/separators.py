"""Finding what separates the cells of a text file, and splitting its lines."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence

from fedgc.core.errors import FedGCError
from fedgc.reading import limits
from fedgc.reading.formats.cells import Kind, kind_of
from fedgc.reading.formats.rows import Row

SPACES, WIDE_SPACES = " ", "  "
SEPARATOR_NAMES = {
    "\t": "tab",
    ";": "semicolon",
    "|": "bar",
    ",": "comma",
    SPACES: "spaces",
    WIDE_SPACES: "spaces",
}
_DECLARATION = re.compile(r'"?sep=(.)"?\W*', re.IGNORECASE)
_SAMPLE_LINES = 12
_SAMPLE_CHARACTERS = 1000


def find_separator(head: Sequence[str]) -> str:
    """The one that Excel's sep= line declares, or the one that leaves the least odd text."""
    if head and (declared := _DECLARATION.fullmatch(head[0])):
        return declared[1]
    lines = [line[:_SAMPLE_CHARACTERS] for line in head if line.strip()]
    sample = lines[len(lines) // 2 :][:_SAMPLE_LINES]
    scores = {separator: _share_of_values(sample, separator) for separator in "\t;|,"}
    best = max(scores, key=scores.__getitem__)
    # Spaces also stand in times and around other separators, and commas also stand in numbers.
    is_delimited = scores[best] > 0 and (best != "," or _share_of_values(sample, SPACES) < 0.95)
    if is_delimited or scores[best] >= _share_of_values(sample, SPACES):
        return best if scores[best] else ","
    if any(re.search(r",\s|,\S*,", line) for line in sample) and scores[","] > 0.9:
        return ","
    widths = {len(cells) for _, cells in split_lines("", [*lines[:1], *sample], WIDE_SPACES)}
    is_aligned = len(widths) == 1 and _share_of_values(sample, WIDE_SPACES) > 0.9
    return WIDE_SPACES if is_aligned else SPACES


def split_lines(source: str, lines: Iterable[str], separator: str) -> Iterator[Row]:
    """Each row with the number of its last line."""
    if separator in (SPACES, WIDE_SPACES):
        gap = re.compile(r"[ \t]+" if separator == SPACES else r"[ \t]{2,}|\t")
        separator = " " if separator == SPACES else "\t"
        lines = (gap.sub(separator, line.strip()) for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ")
    line = 0
    try:
        for cells in reader:
            if reader.line_num > line + 1:
                _check_quotes(source, line + 1, cells, separator)
            line = reader.line_num
            yield line, [] if line == 1 and cells and cells[0].lower().startswith("sep=") else cells
    except csv.Error:
        raise FedGCError(
            f"{source}, line {line + 1}: a cell is longer than the limit of "
            f"{limits.CELL_CHARACTERS:,} characters. Close its quote, or remove the cell."
        ) from None


def _check_quotes(source: str, line: int, cells: list[str], separator: str) -> None:
    """A cell may hold line breaks, but one that holds rows began with a stray quote."""
    row_within = re.compile(rf"\n[-\d][^\n]*{re.escape(separator)}\s*-?\d")
    if source and any(map(row_within.search, cells)):
        raise FedGCError(
            f"{source}, line {line}: a quote is not closed, and swallows the rows after it. "
            "Close it or remove it."
        )


def _share_of_values(lines: Sequence[str], separator: str) -> float:
    rows = [cells for line in lines for _, cells in split_lines("", [line], separator)]
    if 2 * sum(len(cells) > 1 for cells in rows) <= len(rows):
        return 0.0
    kinds = [kind_of(cell) for cells in rows if len(cells) > 1 for cell in cells]
    return 1 - kinds.count(Kind.TEXT) / len(kinds)
