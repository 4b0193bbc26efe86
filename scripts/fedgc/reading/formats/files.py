"""Telling formats apart by their content, unpacking, and refusing what is not a table."""

import bz2
import gzip
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

from fedgc.core.errors import FedGCError, did_you_mean
from fedgc.reading import limits
from fedgc.reading.formats.delimited import read_delimited
from fedgc.reading.formats.parquet import read_parquet
from fedgc.reading.formats.stream import Stream
from fedgc.reading.formats.table import Table
from fedgc.reading.formats.workbook import read_workbook
from fedgc.reading.notes import Notes
from fedgc.reading.settings import ReadingSettings

_COMPRESSIONS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_OLD_WORKBOOK = b"\xd0\xcf\x11\xe0"
_DEEPEST_NESTING = 3
_NOT_DATA = re.compile(r"(?i)(^|/)(__MACOSX/|\.|readme|licen[cs]e|notice)|\.(md|pdf|png|jpg|docx)$")
_EXPORT = "Export the data as CSV, xlsx or Parquet."
_REFUSALS = {
    rb"version https://git-lfs": "is a Git LFS pointer, not the data. Fetch it with git lfs pull.",
    rb"(?is)<(!doctype html|html|head|body|table|!--)|<\?xml.*<html": (
        "is a web page, not data. A sign-in or preview page may have been saved in its place: "
        "download the raw file."
    ),
    rb"<\?xml": f"is XML. {_EXPORT}",
    rb'\{\s*"|\[\s*[\[{]': f"is JSON. {_EXPORT}",
    rb"%PDF": f"is a PDF. {_EXPORT}",
    rb"(?s)7z\xbc\xaf|Rar!|\x28\xb5\x2f\xfd|.{257}ustar": (
        "is an archive of a kind that is not read. Unpack it, and list the files in it."
    ),
}


def read_tables(
    path: Path, settings: ReadingSettings, notes: Notes, *, preview: bool = False
) -> list[Table]:
    """The tables in a file. A `preview` holds only the first rows, and comes at once."""
    if path.is_dir():
        raise FedGCError(f'{path} is a folder. List its files, with a pattern such as "*.csv".')
    if not path.is_file():
        beside = [other.name for other in path.parent.glob("*")]
        raise FedGCError(
            f'No file matches "{path}".{did_you_mean(path.name, beside)} '
            f"Paths are relative to the working folder, {Path.cwd()}."
        )
    stream = Stream(str(path), lambda: path.open("rb"), path.stat().st_size)
    try:
        return list(_tables_in(stream, settings, notes, preview, depth=0))
    except (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        # gzip and bz2 report bad data as an OSError, but one without the system's number.
        if getattr(error, "errno", None):
            raise
        raise FedGCError(
            f"{path} is an archive that is cut off or damaged ({error}). Download or copy it again."
        ) from None


def _tables_in(
    stream: Stream, settings: ReadingSettings, notes: Notes, preview: bool, depth: int
) -> Iterator[Table]:
    if depth > _DEEPEST_NESTING:
        raise FedGCError(f"{stream.name} is an archive within archives. Unpack it first.")
    limits.check_unpacked(stream.name, stream.size or 0)
    start = stream.start()
    opener = next((f for magic, f in _COMPRESSIONS.items() if start.startswith(magic)), None)
    members = _members(stream) if start.startswith((b"PK\x03\x04", b"PK\x05\x06")) else None
    if opener:
        inner = Stream(stream.name, partial(_opened, stream, opener), None)
        yield from _tables_in(inner, settings, notes, preview, depth + 1)
    elif start.startswith(b"PAR1"):
        yield read_parquet(stream, notes, preview)
    elif start.startswith(_OLD_WORKBOOK) or {"[Content_Types].xml", "mimetype"} & {
        *(members or ())
    }:
        yield from read_workbook(stream, settings, notes, preview)
    elif members is not None:
        for name, size in members.items():
            label = f"{stream.name}/{PurePosixPath(name)}"
            inner = Stream(label, partial(_opened, stream, partial(_member, name)), size)
            yield from _tables_in(inner, settings, notes, preview, depth + 1)
    else:
        _refuse_other_content(stream.name, start)
        yield read_delimited(stream, settings, notes, preview)


@contextmanager
def _opened(outer: Stream, opener: Callable[[IO[bytes]], Any]) -> Iterator[IO[bytes]]:
    with outer.open() as packed, opener(packed) as file:
        yield file


def _member(name: str, packed: IO[bytes]) -> IO[bytes]:
    try:
        return zipfile.ZipFile(packed).open(name)
    except (RuntimeError, NotImplementedError):
        raise FedGCError(
            f"{name} is in a zip archive with a password or an unusual method. Unpack it first."
        ) from None


def _members(stream: Stream) -> dict[str, int]:
    """The sizes of an archive's files by name, without documents and hidden files."""
    with stream.open() as file, zipfile.ZipFile(file) as archive:
        entries = [entry for entry in archive.infolist() if not entry.is_dir()]
    if any(entry.header_offset < 0 for entry in entries):
        raise zipfile.BadZipFile("a part is missing")
    limits.check_unpacked(stream.name, sum(entry.file_size for entry in entries))
    sizes = {e.filename: e.file_size for e in entries if not _NOT_DATA.search(e.filename)}
    if not sizes:
        raise FedGCError(f"{stream.name} is a zip archive with no data in it. Check the export.")
    return dict(sorted(sizes.items()))


def _refuse_other_content(source: str, start: bytes) -> None:
    if not start:
        raise FedGCError(f"{source} is empty. Export or download it again.")
    for pattern, complaint in _REFUSALS.items():
        if re.match(pattern, start.removeprefix(b"\xef\xbb\xbf").lstrip()):
            raise FedGCError(f"{source} {complaint}")
