"""Reading a workbook of SWaT's size: ``python -m benchmarks.read_workbook``, in tests/."""

import tempfile
import zipfile
from pathlib import Path

from tqdm import tqdm

from benchmarks.read_csv import cost_of, reading
from support.swat import STAGES, swat_lines, write_workbook

ROWS = 495_000
XMLNS = 'xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"'
LETTERS = [first + chr(second) for first in ("", "A", "B") for second in range(65, 91)][:53]


def write_large_workbook(path):
    """Invented values, with shared strings as Excel saves them. A library would take minutes."""
    strings = {}

    def cell(place, value):
        if isinstance(value, str):
            return f'<c r="{place}" t="s"><v>{strings.setdefault(value, len(strings))}</v></c>'
        return f'<c r="{place}"><v>{value}</v></c>'

    sheet_name = "xl/worksheets/sheet1.xml"
    frame = write_workbook(path.with_name("empty.xlsx"), [])
    with (
        zipfile.ZipFile(frame) as empty,
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as book,
    ):
        for name in set(empty.namelist()) - {sheet_name}:
            book.writestr(name, empty.read(name))
        with book.open(sheet_name, "w", force_zip64=True) as sheet:
            corner = f"{LETTERS[-1]}{ROWS + 2}"
            sheet.write(f'<worksheet {XMLNS}><dimension ref="A1:{corner}"/><sheetData>'.encode())
            for row, line in enumerate(tqdm(swat_lines(ROWS), "writing", ROWS, mininterval=5), 1):
                cells = map(cell, (f"{letter}{row}" for letter in LETTERS), line)
                sheet.write(f'<row r="{row}">{"".join(cells)}</row>'.encode())
            sheet.write(b"</sheetData></worksheet>")
        items = "".join(f'<si><t xml:space="preserve">{text}</t></si>' for text in strings)
        book.writestr("xl/sharedStrings.xml", f"<sst {XMLNS}>{items}</sst>")


def main():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "invented.xlsx")
        write_large_workbook(path)
        print(f"{ROWS:,} × {len(LETTERS)}, {path.stat().st_size / 1e6:.0f} MB")
        stages = {stage: tags.split() for stage, tags in STAGES.items()}
        print("Read and normalised:", cost_of(*reading(path, stages), repeats=1))
        imports, call = reading(path, {"P1": ["LIT10l"]})
        refusal = f"import contextlib\nwith contextlib.suppress(ValueError): {call}"
        print("Refused for a misspelt column:", cost_of(imports, refusal, repeats=1))


if __name__ == "__main__":
    main()
