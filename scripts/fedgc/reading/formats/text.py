"""From a file's bytes to its text, in blocks of whole lines."""

import codecs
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
    """Unicode shows itself. One code page cannot be told from another, so that is a setting."""
    given, shown = source.settings.encoding, json.detect_encoding(start)
    try:
        "".encode(given or shown)
    except (LookupError, ValueError):
        cure = "Give one such as cp1251, gbk or shift_jis."
        raise FedGCError(
            f"reading.encoding: there is no encoding {quoted(given)}. {cure}"
        ) from None
    # The sample may end within a character.
    if shown == "utf-8" and "\ufffd" in sample.decode(shown, "replace")[:-1]:
        if not given and re.search(rb"([\x80-\xff][@-~]?){4}", sample):
            source.warn(f"it was read as {_USUAL_CODE_PAGE}, which may garble its names. {_CURE}")
        return given or _USUAL_CODE_PAGE
    is_plain = shown == "utf-8" and sample.isascii()
    if given and not is_plain and not codecs.lookup(given).name.startswith("utf"):
        source.warn(
            f"it was read as {shown}, which it is written in, not as reading.encoding says."
        )
    return shown.removesuffix("-sig")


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
