"""A file's cells under their column names, before any meaning is given to them."""

import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fedgc.core.arrays import Indices
from fedgc.reading.formats.arrow import to_mask
from fedgc.reading.formats.cells import Kind, usual_kind
from fedgc.reading.names import required
from fedgc.reading.settings import ReadingSettings

_SAMPLE_CELLS = 50
_WHOLE = re.compile(r"(-?\d+)([.,]0*)?")


@dataclass(frozen=True)
class Table:
    """One text file, sheet or Parquet file.

    Attributes
    ----------
    source : what messages call it
    columns : each of float64, of text or of timestamps; an empty cell is null
    lines : (rows,) where each row stands in the file, counted from 1
    decimal_mark : the one that the file's first rows prove, if any
    about : how it was read, for the data card
    """

    source: str
    columns: dict[str, pa.ChunkedArray]
    lines: Indices
    decimal_mark: str | None = None
    about: dict[str, Any] = field(default_factory=dict)

    def place(self, row: int | np.integer[Any]) -> str:
        unit = "line" if "separator" in self.about else "row"
        return f"{self.source}, {unit} {self.lines[row]}"

    def sample(self, name: str, spread: bool = False) -> list[str]:
        """The column's first cells that are not empty, or cells from all over it."""
        cells = self.columns[name].drop_null()
        step = 1 + len(cells) // _SAMPLE_CELLS if spread else 1
        return [str(cells[row]).strip() for row in range(0, len(cells), step)[:_SAMPLE_CELLS]]

    @cached_property
    def kinds(self) -> dict[str, Kind]:
        """What each column's cells mostly are."""
        return {name: usual_kind(self.sample(name, spread=True)) for name in self.columns}

    def whole_numbers(self, name: str, spread: bool = True) -> list[float]:
        """A sample of the column if it holds only whole numbers, and otherwise nothing."""
        found = [_WHOLE.fullmatch(cell) for cell in self.sample(name, spread)]
        return [float(cell[1]) for cell in found if cell] if all(found) else []

    def named(self, settings: ReadingSettings, key: str) -> list[str]:
        """The columns that a setting lists, each of which must exist."""
        names, patterns = list(self.columns), getattr(settings, key) or ()
        return [hit for p in patterns for hit in required(p, names, self.source, f"reading.{key}")]

    def filled_rows(self) -> NDArray[np.bool_]:
        return np.any([to_mask(column.is_valid()) for column in self.columns.values()], axis=0)

    def only(self, names: list[str]) -> Self:
        return replace(self, columns={name: self.columns[name] for name in names})

    def take(self, rows: Indices) -> Self:
        columns = {name: column.take(rows) for name, column in self.columns.items()}
        return replace(self, columns=columns, lines=self.lines[rows])
