"""Workbooks, read with calamine."""

import io
import re
import zipfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import islice

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from fedgc.core.errors import FedGCError
from fedgc.core.progress import progress
from fedgc.reading import limits
from fedgc.reading.formats.cells import Kind, kind_of
from fedgc.reading.formats.layout import HEAD_ROWS
from fedgc.reading.formats.rows import as_text, table_from_rows
from fedgc.reading.formats.stream import Stream
from fedgc.reading.formats.table import Table
from fedgc.reading.names import selected
from fedgc.reading.notes import Notes, listing, quoted
from fedgc.reading.settings import ReadingSettings

_PREVIEW_BYTES = 4_000_000
_SHEET = re.compile(r"xl/worksheets/[^/]+\.xml")
_DIMENSION = re.compile(rb'<(?:\w+:)?dimension ref="\w+:([A-Z]+)(\d+)"')


def read_workbook(
    stream: Stream, settings: ReadingSettings, notes: Notes, preview: bool
) -> Iterator[Table]:
    """The sheets named in the settings, or else the first visible one with a table in it."""
    stream.checked_size()
    with stream.open() as file:
        content = io.BytesIO(file.read())
    if zipfile.is_zipfile(content):
        _check_dimensions(stream.name, content)
        content = _shortened(content) if preview else content
    content.seek(0)
    try:
        with CalamineWorkbook.from_filelike(content) as workbook:
            del content
            for sheet in _chosen_sheets(stream.name, workbook, settings, notes):
                yield _read_sheet(stream.name, sheet, len(workbook.sheet_names), notes, preview)
    except CalamineError as error:
        raise FedGCError(
            f"{stream.name} is not a workbook that can be read ({error}). If it has a password, "
            "save it without; otherwise download it again, or export it as CSV."
        ) from None


def _chosen_sheets(
    source: str, workbook: CalamineWorkbook, settings: ReadingSettings, notes: Notes
) -> Iterator[CalamineSheet]:
    if settings.sheets:
        for pattern in settings.sheets:
            if not selected([pattern], workbook.sheet_names):
                raise FedGCError(
                    f"{source}: no sheet matches {quoted(pattern)} in reading.sheets. "
                    f"Choose from {listing(workbook.sheet_names)}."
                )
        for name in selected(settings.sheets, workbook.sheet_names):
            yield _loaded(source, workbook, name)
        return
    visible = [s.name for s in workbook.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
    sheets = (_loaded(source, workbook, name) for name in visible)
    tables = filter(_holds_table, sheets) if len(visible) > 1 else sheets
    if (first := next(tables, None)) is None:
        raise FedGCError(
            f"{source}: no sheet has {limits.FEWEST_ROWS} rows of numbers. "
            f"Name the right one in reading.sheets: {listing(workbook.sheet_names)}."
        )
    yield first
    if others := [sheet.name for sheet in tables]:
        notes.warnings.append(
            f"{source}: only the sheet {quoted(first.name)} was read. To read {listing(others)} "
            'too, list them in reading.sheets, or set it to "*".'
        )


def _holds_table(sheet: CalamineSheet) -> bool:
    if sheet.height < limits.FEWEST_ROWS:
        return False
    rows = map(as_text, islice(sheet.iter_rows(), HEAD_ROWS))
    return sum(Kind.NUMBER in map(kind_of, row) for row in rows) >= limits.FEWEST_ROWS


def _loaded(source: str, workbook: CalamineWorkbook, name: str) -> CalamineSheet:
    """Calamine tells nothing while it loads, so another thread shows the time that passes."""
    waiting = progress(None, f"opening {source}", bar_format="{desc} [{elapsed}]", miniters=0)
    with waiting, ThreadPoolExecutor(1) as pool:
        loading = pool.submit(workbook.get_sheet_by_name, name)
        while wait([loading], timeout=0.5).not_done:
            waiting.update()
    return loading.result()


def _read_sheet(
    source: str, sheet: CalamineSheet, sheets: int, notes: Notes, preview: bool
) -> Table:
    source = f"{source}, sheet {sheet.name}" if sheets > 1 else source
    cells = sheet.iter_rows() if sheet.height else iter(())
    with progress(cells, f"reading {source}", total=sheet.total_height + 1, unit=" rows") as bar:
        about = {"format": "workbook", "sheet": sheet.name}
        return table_from_rows(source, enumerate(bar, 1), about, notes, preview)


def _check_dimensions(source: str, content: io.BytesIO) -> None:
    """Calamine sets memory aside for every cell up to the farthest one."""
    with zipfile.ZipFile(content) as archive:
        for name in filter(_SHEET.fullmatch, archive.namelist()):
            with archive.open(name) as sheet:
                corner = _DIMENSION.search(sheet.read(4096))
            if corner:
                columns = sum((c - 64) * 26**n for n, c in enumerate(reversed(corner[1])))
                cure = "Delete the stray cells far from the table, or export it as CSV."
                limits.check_cells(source, int(corner[2]), columns, cure)


def _shortened(content: io.BytesIO) -> io.BytesIO:
    """The workbook with only the first rows of each sheet, as calamine loads all or nothing."""
    short = io.BytesIO()
    with zipfile.ZipFile(content) as archive, zipfile.ZipFile(short, "w") as copy:
        for name in archive.namelist():
            with archive.open(name) as member:
                part = member.read(_PREVIEW_BYTES if _SHEET.fullmatch(name) else -1)
                if member.read(1):
                    rows, end, _ = part.rpartition(b"</row>")
                    part = rows + end + b"</sheetData></worksheet>" if end else archive.read(name)
            copy.writestr(name, part)
    return short
