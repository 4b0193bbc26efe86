"""Finding what separates the cells of a text file, and splitting its lines."""

import csv
import io
import re
from collections.abc import Iterator, Sequence

from fedgc.core.messages import FedGCError
from fedgc.reading import limits
from fedgc.reading.formats.cells import CellKind, kind_of
from fedgc.reading.formats.rows import Row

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
            f"{limits.CELL_CHARACTERS:,} characters. Close its quote, or remove the cell."
        ) from None


def _cells(line: str, separator: str) -> list[str]:
    return [cell for _, row in split_lines("", *single_spaced(line, separator)) for cell in row]


def _share_of_values(lines: Sequence[str], separator: str) -> float:
    rows = [cells for line in lines if len(cells := _cells(line, separator)) > 1]
    kinds = [kind_of(cell) for cells in rows for cell in cells]
    return 1 - kinds.count(CellKind.TEXT) / len(kinds) if 2 * len(rows) > len(lines) else 0.0
