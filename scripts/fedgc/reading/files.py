"""Parquet files.

Workbooks, read with calamine.

Telling formats apart by their content, unpacking, and refusing what is not a table.
"""

import bz2
import gzip
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import python_calamine as calamine
from python_calamine import CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from fedgc.core.messages import FedGCError, did_you_mean, listing, progress, quoted
from fedgc.reading.cells import CellKind, Table, kind_of
from fedgc.reading.header import HEAD_ROWS, as_text, distinct_names, table_from_rows
from fedgc.reading.names import required, selected
from fedgc.reading.notes import CELL_LIMIT, COLUMN_LIMIT, FEWEST_ROWS, UNPACKED_LIMIT, DataSource
from fedgc.reading.text_files import read_delimited


def read_parquet(source: DataSource, file: IO[bytes]) -> Table:
    try:
        stored = pq.ParquetFile(file, pre_buffer=False)
        sizes = stored.metadata
        COLUMN_LIMIT.check(source, sizes.num_columns)
        CELL_LIMIT.check(source, sizes.num_rows * sizes.num_columns)
        groups = map(sizes.row_group, range(sizes.num_row_groups))
        UNPACKED_LIMIT.check(source, sum(group.total_byte_size for group in groups))
        batches = islice(stored.iter_batches(use_threads=False), 1 if source.preview else None)
        cells = pa.Table.from_batches(batches, stored.schema_arrow)
    except (pa.ArrowException, OSError) as error:
        fact = f"{source} is a Parquet file that is cut off or damaged ({error})."
        raise FedGCError(f"{fact} Download or copy it again.") from None
    names = distinct_names(source, cells.column_names)
    columns = dict(zip(names, map(_plain, cells.columns), strict=True))
    index = (cells.schema.pandas_metadata or {}).get("index_columns", [])
    about = {"format": "Parquet", "index": [name for name in names if name in index]}
    return Table(source, columns, np.arange(len(cells)) + 1, about=about)


def _plain(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Timestamps, numbers or text. Lists and the like become an empty column."""
    if pa.types.is_timestamp(column.type):
        return column
    if pa.types.is_duration(column.type):
        return pa.chunked_array([np.array(column) / np.timedelta64(1, "s")])
    is_number = re.match("u?int|(half)?float|double|decimal|bool", str(column.type))
    with suppress(pa.ArrowException):
        return column.cast(pa.float64(), safe=False) if is_number else column.cast(pa.string())
    return pa.chunked_array([pa.nulls(len(column), pa.float64())])


_PIECE_BYTES = 4_000_000
_ERROR_AS_TEXT = b' t="e"', b' t="str"'
_SHEET = re.compile(r"xl/worksheets/[^/]+\.xml")
_DIMENSION = re.compile(rb'<(?:\w+:)?dimension ref="\w+:([A-Z]+)(\d+)"')


def read_workbook(source: DataSource, file: IO[bytes]) -> Iterator[Table]:
    """The sheets named in the settings, or else the first visible one with a table in it."""
    try:
        with TemporaryDirectory() as folder, _opened(source, file, Path(folder)) as book:
            for sheet in _chosen_sheets(source, book):
                name = f"{source}, sheet {sheet.name}" if len(book.sheet_names) > 1 else source
                rows = islice(sheet.iter_rows(), HEAD_ROWS if source.preview else None)
                about = {"format": "workbook", "sheet": sheet.name}
                with progress(rows, f"reading {name}", total=sheet.height, unit=" rows") as bar:
                    yield table_from_rows(source.called(name), enumerate(bar, 1), about)
    except calamine.CalamineError as error:
        raise FedGCError(
            f"{source} is not a workbook that can be read ({error}). If it has a password, "
            "save it without; otherwise download it again, or export it as CSV."
        ) from None


def _chosen_sheets(source: DataSource, book: CalamineWorkbook) -> Iterator[CalamineSheet]:
    wanted = source.settings.sheets
    grids = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    names = [sheet.name for sheet in grids if wanted or sheet.visible == SheetVisibleEnum.Visible]
    for pattern in wanted:
        required(pattern, names, source, "reading.sheets", "sheet")
    # A sheet that was asked for may be short, such as a day's, but a cover holds no table.
    fewest = 1 if len(names) == 1 else 2 if wanted else FEWEST_ROWS
    sheets = (_loaded(source, book, name) for name in selected(wanted or ["*"], names))
    least = {name: 1 if source.recall("sheets", name) else fewest for name in names}
    tables = (sheet for sheet in sheets if _rows_of_numbers(sheet) >= least[sheet.name])
    if (first := next(tables, None)) is None:
        cure = f"Name the right ones in reading.sheets: {listing(book.sheet_names)}"
        cure = cure if len(book.sheet_names) > 1 else "Export it again"
        raise FedGCError(f"{source}: no sheet has {fewest} or more rows of numbers. {cure}.")
    source.remember("sheets", first.name, True)
    yield first
    if wanted:
        yield from tables
    elif others := [sheet.name for sheet in tables]:
        source.warn_of_loss(
            f"only the sheet {quoted(first.name)} was read. To read {listing(others)} too, list "
            'them in reading.sheets, or set it to "*".'
        )


def _rows_of_numbers(sheet: CalamineSheet) -> int:
    rows = map(as_text, islice(sheet.iter_rows(), HEAD_ROWS)) if sheet.height else ()
    return sum(CellKind.NUMBER in map(kind_of, row) for row in rows)


def _loaded(source: DataSource, workbook: CalamineWorkbook, name: str) -> CalamineSheet:
    """Calamine tells nothing while it loads, so another thread shows the time that passes."""
    waiting = progress(None, f"opening {source}", bar_format="{desc} [{elapsed}]", miniters=0)
    with waiting, ThreadPoolExecutor(1) as pool:
        loading = pool.submit(workbook.get_sheet_by_name, name)
        while wait([loading], timeout=0.5).not_done:
            waiting.update()
    return loading.result()


def _opened(source: DataSource, file: IO[bytes], folder: Path) -> CalamineWorkbook:
    """Calamine loads a sheet whole, and gives #N/A as a blank, so it gets a mended copy."""
    if not zipfile.is_zipfile(file):
        file.seek(0)
        return calamine.load_workbook(file)
    with zipfile.ZipFile(file) as archive, zipfile.ZipFile(folder / "copy", "w") as copy:
        for name in progress(archive.namelist(), f"unpacking {source}", unit=" parts"):
            with archive.open(name) as part, copy.open(name, "w", force_zip64=True) as mended:
                is_sheet = _SHEET.fullmatch(name)
                mended.writelines(_mended(source, part) if is_sheet else [part.read()])
    return calamine.load_workbook(folder / "copy")


def _mended(source: DataSource, sheet: IO[bytes]) -> Iterator[bytes]:
    """A sheet's XML with its errors as text, and for a preview with only its first rows."""
    piece = sheet.read(_PIECE_BYTES)
    # Calamine sets memory aside for every cell up to the farthest one.
    if corner := _DIMENSION.search(piece[:4096]):
        columns = sum((c - 64) * 26**n for n, c in enumerate(reversed(corner[1])))
        cure = "Delete the stray cells far from the table, or export it as CSV."
        CELL_LIMIT.check(source, int(corner[2]) * columns, cure)
    while more := sheet.read(_PIECE_BYTES):
        if source.preview and b"</row>" in piece:
            piece = piece.rpartition(b"</row>")[0] + b"</row></sheetData></worksheet>"
            break
        whole_tags, end, rest = piece.rpartition(b">")
        yield whole_tags.replace(*_ERROR_AS_TEXT) + end
        piece = rest + more
    yield piece.replace(*_ERROR_AS_TEXT)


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
    UNPACKED_LIMIT.check(path, path.stat().st_size)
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
    UNPACKED_LIMIT.check(source, sum(entry.file_size for entry in entries))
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
