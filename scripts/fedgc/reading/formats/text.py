"""From a file's bytes to its text, in blocks of whole lines."""

import io
import json
import re
from collections.abc import Iterator
from typing import IO

from fedgc.core.errors import FedGCError
from fedgc.core.progress import progress
from fedgc.reading import limits
from fedgc.reading.notes import Source, quoted

Block = tuple[int, str]

_USUAL_CODE_PAGE = "windows-1252"
_CURE = "Set reading.encoding to the file's own, such as cp1251, gbk or shift_jis."
_SAMPLE_BYTES = 1 << 16
_BLOCK_CHARACTERS = 1 << 22
_CONTROL = re.compile(r"[\x01-\x08\x0e-\x1f]")


def measure(source: Source, file: IO[bytes]) -> tuple[int, str]:
    """The size, unpacked, and the encoding, which shows first where the text leaves ASCII."""
    start = sample = b""
    size = 0
    while not (source.preview and size) and (piece := file.read(_SAMPLE_BYTES)):
        limits.UNPACKED.check(source, size := size + len(piece))
        start = start or piece
        if sample.isascii():
            sample = piece
    file.seek(0)
    encoding = _encoding(source, start, sample)
    text = start.decode(encoding, "replace")
    # Any bytes at all pass for UTF-16, but then hold nothing that a table has.
    is_noise = b"\0" in start and not re.search(r"[0-9\r\n,;\t]", text)
    if is_noise or len(_CONTROL.findall(text)) > len(start) / 50:
        raise FedGCError(f"{source} is a binary file. Export the data as CSV, xlsx or Parquet.")
    return size, encoding


def _encoding(source: Source, start: bytes, sample: bytes) -> str:
    """One code page cannot be told from another, so that is a setting."""
    codec = (given := source.settings.encoding) or json.detect_encoding(start).removesuffix("-sig")
    try:
        # The sample may end within a character.
        is_broken = "\ufffd" in sample.decode(codec, "replace")[:-1]
    except (LookupError, ValueError):
        raise FedGCError(f"There is no encoding {quoted(codec)}. {_CURE}") from None
    if given or codec != "utf-8" or not is_broken:
        return codec
    if re.search(rb"([\x80-\xff][@-~]?){4}", sample):
        source.warn(f"it was read as {_USUAL_CODE_PAGE}, which may garble its names. {_CURE}")
    return _USUAL_CODE_PAGE


def text_blocks(source: Source, file: IO[bytes], size: int, codec: str) -> Iterator[Block]:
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
