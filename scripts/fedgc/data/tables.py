"""Reading one file into a table."""

import csv
import gzip
from itertools import islice
from pathlib import Path

import pandas as pd


def read_file(path: Path) -> pd.DataFrame:
    """A workbook's first sheet or a delimited text file, with its names stripped."""
    with path.open("rb") as file:
        magic = file.read(2)
    if magic == b"PK":
        cells = pd.read_excel(path, engine="calamine", header=None)
        header = int(cells.head(10).notna().sum(axis=1).argmax())
        table = cells.iloc[header + 1 :].set_axis(cells.iloc[header], axis=1).infer_objects()
    else:
        packed = magic == b"\x1f\x8b"
        with (gzip.open if packed else open)(path, "rt", encoding="utf-8-sig") as text:
            lines = list(islice(text, 10))
        separator = max(",;\t", key=lines[0].count)
        filled = [sum(map(bool, row)) for row in csv.reader(lines, delimiter=separator)]
        table = pd.read_csv(
            path,
            sep=separator,
            skiprows=filled.index(max(filled)),
            compression="gzip" if packed else None,
        )
    return table.rename(columns=lambda name: str(name).strip()).reset_index(drop=True)
