"""From a file's bytes to its text, in blocks of whole lines."""

import io
import re
from collections.abc import Iterator
from typing import IO

from charset_normalizer import from_bytes

from fedgc.core.messages import FedGCError, progress, quoted
from fedgc.reading import limits
from fedgc.reading.notes import DataSource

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
        limits.UNPACKED.check(source, size := size + len(piece))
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
            rest, line = text.readline(limits.LINE.most), before + block.count("\n") + 1
            limits.LINE.check(f"{source}, line {line}", len(block) - block.rfind("\n") + len(rest))
            # A cell in quotes may go on in the next lines.
            quotes = block.count('"') if '"' in block else 0
            while (quotes + rest.count('"')) % 2 and len(rest) < limits.CELL_CHARACTERS:
                if not (more := text.readline(limits.LINE.most)):
                    break
                rest += more
            # Joined files keep their marks in the middle, and loggers pad with zeros.
            block = (block + rest).replace("\ufeff", "").replace("\0", "").replace("\x1a", "")
            if "\ufffd" in block:
                source.warn(f"some characters are not {codec}, and were replaced. {_CURE}")
            bar.update(file.tell() - bar.n)
            yield before, block
            before = line - 1 + rest.count("\n")
