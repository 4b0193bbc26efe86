"""Telling formats apart by their content, unpacking, and refusing what is not a table."""

import bz2
import gzip
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO, Any

from fedgc.core.errors import FedGCError, did_you_mean
from fedgc.reading import limits
from fedgc.reading.formats.delimited import read_delimited
from fedgc.reading.formats.parquet import read_parquet
from fedgc.reading.formats.table import Table
from fedgc.reading.formats.workbook import read_workbook
from fedgc.reading.notes import Notes
from fedgc.reading.settings import ReadingSettings

_Reader = Callable[[str, IO[bytes], ReadingSettings, Notes, bool], Iterator[Table]]
_COMPRESSIONS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_OLD_WORKBOOK = b"\xd0\xcf\x11\xe0"
_DEEPEST_NESTING = 3
_START_BYTES = 4096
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
    limits.check_unpacked(str(path), path.stat().st_size)
    try:
        with path.open("rb") as whole:
            return [
                table
                for source, file, read in _contents(str(path), whole, depth=0)
                for table in read(source, file, settings, notes, preview)
            ]
    except (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        # gzip and bz2 report bad data as an OSError, but one without the system's number.
        if getattr(error, "errno", None):
            raise
        raise FedGCError(
            f"{path} is an archive that is cut off or damaged ({error}). Download or copy it again."
        ) from None


def _contents(source: str, file: IO[bytes], depth: int) -> Iterator[tuple[str, IO[bytes], _Reader]]:
    """The file, or each one that is packed in it, with the function that reads it."""
    if depth > _DEEPEST_NESTING:
        raise FedGCError(f"{source} is an archive within archives. Unpack it first.")
    start = file.read(_START_BYTES)
    members = _members(source, file) if start.startswith((b"PK\x03\x04", b"PK\x05\x06")) else []
    file.seek(0)
    if opener := next((f for magic, f in _COMPRESSIONS.items() if start.startswith(magic)), None):
        yield from _contents(source, opener(file), depth + 1)
    elif start.startswith(b"PAR1"):
        yield source, file, read_parquet
    elif start.startswith(_OLD_WORKBOOK) or {"[Content_Types].xml", "mimetype"} & set(members):
        yield source, file, read_workbook
    elif members:
        for name in members:
            yield from _contents(f"{source}/{PurePosixPath(name)}", _member(file, name), depth + 1)
    else:
        _refuse_other_content(source, start)
        yield source, file, read_delimited


def _member(packed: IO[bytes], name: str) -> IO[bytes]:
    try:
        return zipfile.ZipFile(packed).open(name)
    except (RuntimeError, NotImplementedError):
        raise FedGCError(
            f"{name} is in a zip archive with a password or an unusual method. Unpack it first."
        ) from None


def _members(source: str, file: IO[bytes]) -> list[str]:
    """The names of an archive's files, without documents and hidden files."""
    entries = [entry for entry in zipfile.ZipFile(file).infolist() if not entry.is_dir()]
    if any(entry.header_offset < 0 for entry in entries):
        raise zipfile.BadZipFile("a part is missing")
    limits.check_unpacked(source, sum(entry.file_size for entry in entries))
    if names := sorted({e.filename for e in entries if not _NOT_DATA.search(e.filename)}):
        return names
    raise FedGCError(f"{source} is a zip archive with no data in it. Check the export.")


def _refuse_other_content(source: str, start: bytes) -> None:
    if not start:
        raise FedGCError(f"{source} is empty. Export or download it again.")
    for pattern, complaint in _REFUSALS.items():
        if re.match(pattern, start.removeprefix(b"\xef\xbb\xbf").lstrip()):
            raise FedGCError(f"{source} {complaint}")
