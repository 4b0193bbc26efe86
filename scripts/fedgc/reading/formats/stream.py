"""The bytes of a file or of an archive's member, and the text in them."""

import codecs
import io
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import IO

from fedgc.core.errors import FedGCError
from fedgc.reading import limits

_START_BYTES = 65_536
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1f]")
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


# The first byte that is not UTF-8 may come anywhere, so the choice is made byte by byte.
codecs.register_error("fedgc-windows-1252", _as_windows_1252)


@dataclass(frozen=True)
class Stream:
    """`size` is in unpacked bytes, and None where only unpacking tells."""

    name: str
    open: Callable[[], AbstractContextManager[IO[bytes]]]
    size: int | None

    def start(self) -> bytes:
        with self.open() as file:
            return file.read(_START_BYTES)

    def checked_size(self) -> int:
        """The size, found if need be by unpacking without keeping anything."""
        if self.size is not None:
            return self.size
        size = 0
        with self.open() as file:
            while block := file.read(1 << 20):
                size += len(block)
                limits.check_unpacked(self.name, size)
        return size

    def encoding(self) -> str:
        start = self.start()
        for mark, encoding in _MARKS.items():
            if start.startswith(mark):
                return encoding
        even, odd = start[0::2].count(0), start[1::2].count(0)
        if max(even, odd) > len(start) / 4 > 10 * min(even, odd):
            return "utf-16-le" if odd > even else "utf-16-be"
        if len(_CONTROL.findall(start.rstrip(b"\0"))) > len(start) / 50 or not start.strip(b"\0"):
            raise FedGCError(
                f"{self.name} is a binary file of an unknown kind. "
                "Export the data as CSV, xlsx or Parquet."
            )
        try:
            codecs.getincrementaldecoder("utf-8")().decode(start)
        except UnicodeDecodeError:
            return "windows-1252"
        return "utf-8"

    def lines(self, encoding: str) -> Iterator[str]:
        """The lines, each ending in a line feed unless the file ends without one."""
        codec = encoding if encoding.startswith(("utf-16", "utf-32")) else "utf-8"
        with self.open() as file, io.TextIOWrapper(file, codec, "fedgc-windows-1252") as text:
            for number, line in enumerate(iter(lambda: text.readline(limits.LINE_CHARACTERS), "")):
                if len(line) == limits.LINE_CHARACTERS:
                    raise FedGCError(
                        f"{self.name}, line {number + 1} is longer than the limit of "
                        f"{limits.LINE_CHARACTERS:,} characters. Export one row for each time."
                    )
                # Joined files keep their marks in the middle, and loggers pad with zeros.
                yield line.strip("\ufeff\x1a").replace("\0", "")
