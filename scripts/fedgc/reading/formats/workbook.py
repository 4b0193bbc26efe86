"""Workbooks, read with calamine."""

import re
import zipfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

import python_calamine as calamine
from python_calamine import CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from fedgc.core.messages import FedGCError, listing, progress, quoted
from fedgc.reading import limits
from fedgc.reading.formats.cells import CellKind, kind_of
from fedgc.reading.formats.layout import HEAD_ROWS
from fedgc.reading.formats.rows import as_text, table_from_rows
from fedgc.reading.formats.table import Table
from fedgc.reading.names import required, selected
from fedgc.reading.notes import DataSource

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
    fewest = 1 if len(names) == 1 else 2 if wanted else limits.FEWEST_ROWS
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
        limits.CELLS.check(source, int(corner[2]) * columns, cure)
    while more := sheet.read(_PIECE_BYTES):
        if source.preview and b"</row>" in piece:
            piece = piece.rpartition(b"</row>")[0] + b"</row></sheetData></worksheet>"
            break
        whole_tags, end, rest = piece.rpartition(b">")
        yield whole_tags.replace(*_ERROR_AS_TEXT) + end
        piece = rest + more
    yield piece.replace(*_ERROR_AS_TEXT)
