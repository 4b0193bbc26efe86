"""Telling formats apart by their content, unpacking, and refusing what is not a table."""

import bz2
import gzip
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from fedgc.core.messages import FedGCError, did_you_mean
from fedgc.reading import limits
from fedgc.reading.formats.delimited import read_delimited
from fedgc.reading.formats.parquet import read_parquet
from fedgc.reading.formats.table import Table
from fedgc.reading.formats.workbook import read_workbook
from fedgc.reading.notes import DataSource

_COMPRESSIONS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_OLD_WORKBOOK = b"\xd0\xcf\x11\xe0"
_ENCRYPTED, _ZIP_METHODS = 1, (0, 8, 12, 14)  # stored, deflate, bzip2 and LZMA
# Enough for a compressed file in a zip. An archive can also hold itself without end.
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


def read_tables(path: Path, reading: DataSource) -> list[Table]:
    if path.is_dir():
        raise FedGCError(f'{path} is a folder. List its files, with a pattern such as "*.csv".')
    if not path.is_file():
        beside = [other.name for other in path.parent.glob("*")]
        raise FedGCError(
            f'No file matches "{path}".{did_you_mean(path.name, beside)} '
            f"Paths are relative to the working folder, {Path.cwd()}."
        )
    limits.UNPACKED.check(path, path.stat().st_size)
    try:
        with path.open("rb") as file:
            return list(_tables(reading.called(path), file, depth=0))
    except (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        # gzip and bz2 report bad data as an OSError, but one without the system's number.
        if getattr(error, "errno", None):
            raise
        raise FedGCError(
            f"{path} is an archive that is cut off or damaged ({error}). Download or copy it again."
        ) from None


def _tables(source: DataSource, file: IO[bytes], depth: int) -> Iterator[Table]:
    """Those of the file, or of each one that is packed in it."""
    if depth > _DEEPEST_NESTING:
        raise FedGCError(f"{source} is an archive within archives. Unpack it first.")
    start = file.read(_START_BYTES)
    members = _members(source, file) if start.startswith((b"PK\x03\x04", b"PK\x05\x06")) else []
    file.seek(0)
    if opener := next((f for magic, f in _COMPRESSIONS.items() if start.startswith(magic)), None):
        yield from _tables(source, opener(file), depth + 1)
    elif start.startswith(b"PAR1"):
        yield read_parquet(source, file)
    elif start.startswith(_OLD_WORKBOOK) or {"[Content_Types].xml", "mimetype"} & set(members):
        yield from read_workbook(source, file)
    elif members:
        for name in members:
            with zipfile.ZipFile(file).open(name) as member:
                yield from _tables(source.called(f"{source}/{name}"), member, depth + 1)
    else:
        _refuse_other_content(source, start)
        yield read_delimited(source, file)


def _members(source: DataSource, file: IO[bytes]) -> list[str]:
    """The names of an archive's files, without documents and hidden files."""
    entries = [entry for entry in zipfile.ZipFile(file).infolist() if not entry.is_dir()]
    if any(entry.header_offset < 0 for entry in entries):
        raise zipfile.BadZipFile("a part is missing")
    limits.UNPACKED.check(source, sum(entry.file_size for entry in entries))
    entries = [entry for entry in entries if not _NOT_DATA.search(entry.filename)]
    if any(e.flag_bits & _ENCRYPTED or e.compress_type not in _ZIP_METHODS for e in entries):
        raise FedGCError(f"{source} has a password or an unusual compression. Unpack it first.")
    if not entries:
        raise FedGCError(f"{source} is a zip archive with no data in it. Check the export.")
    return sorted({entry.filename for entry in entries})


def _refuse_other_content(source: DataSource, start: bytes) -> None:
    if not start:
        raise FedGCError(f"{source} is empty. Export or download it again.")
    for pattern, complaint in _REFUSALS.items():
        if re.match(pattern, start.removeprefix(b"\xef\xbb\xbf").lstrip()):
            raise FedGCError(f"{source} {complaint}")
