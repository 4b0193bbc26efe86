"""A file's cells under their column names, before any meaning is given to them."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa

from fedgc.core.arrays import Indices, Mask
from fedgc.core.messages import FedGCError, quoted
from fedgc.reading.formats.arrow import distinct, from_numpy
from fedgc.reading.formats.cells import CellKind, level, usual_kind
from fedgc.reading.names import required
from fedgc.reading.notes import DataSource

# Enough to outvote a few odd cells, and still quick for thousands of columns.
_SAMPLE_CELLS = 50


@dataclass(frozen=True)
class Table:
    """One text file, sheet or Parquet file.

    Attributes
    ----------
    columns : each of float64, of text or of timestamps; an empty cell is null
    lines : (rows,) where each row stands in the file, counted from 1
    decimal_mark : the one that the file's first rows prove, if any
    about : how it was read, for the data card
    """

    source: DataSource
    columns: dict[str, pa.ChunkedArray]
    lines: Indices
    decimal_mark: str | None = None
    about: dict[str, Any] = field(default_factory=dict)

    def place(self, row: int | np.integer[Any]) -> str:
        unit = "line" if "separator" in self.about else "row"
        return f"{self.source}, {unit} {self.lines[row]}"

    def refuse(self, name: str, rows: Mask, complaint: str) -> None:
        """Raise an error at the first of these rows, if there is any."""
        if rows.any():
            cell = quoted(self.columns[name][row := rows.argmax()])
            raise FedGCError(f"{self.place(row)}: {name} is {cell}, {complaint}")

    def sample(self, name: str, spread: bool = False) -> list[str]:
        """The column's first cells that are not empty, or cells from all over it."""
        cells = self.columns[name].drop_null()
        step = 1 + len(cells) // _SAMPLE_CELLS if spread else 1
        rows = np.arange(0, len(cells), step)[:_SAMPLE_CELLS]
        return [str(cell).strip() for cell in cells.take(from_numpy(rows)).to_pylist()]

    @cached_property
    def kinds(self) -> dict[str, CellKind]:
        """What each column's cells mostly are."""
        return {name: usual_kind(self.sample(name, spread=True)) for name in self.columns}

    def whole_numbers(self, name: str, spread: bool = True) -> list[float]:
        """A sample of the column if it holds only whole numbers, and otherwise nothing."""
        levels = [level(cell) for cell in self.sample(name, spread)]
        whole = [n for n in levels if isinstance(n, float) and n.is_integer()]
        return whole if len(whole) == len(levels) else []

    def levels(self, name: str) -> tuple[list[float | str], Indices]:
        """The distinct cells of a column of codes or labels, and each row's place among them."""
        words, codes = distinct(self.columns[name])
        return list(map(level, words)), codes

    def named(self, key: str) -> list[str]:
        """The columns that a setting lists, each of which must exist."""
        names, patterns = list(self.columns), getattr(self.source.settings, key) or ()
        return [hit for p in patterns for hit in required(p, names, self.source, f"reading.{key}")]

    def filled_rows(self) -> Mask:
        return np.any([np.array(column.is_valid()) for column in self.columns.values()], axis=0)

    def only(self, names: list[str]) -> Self:
        return replace(self, columns={name: self.columns[name] for name in names})

    def take(self, rows: Indices) -> Self:
        columns = {name: column.take(rows) for name, column in self.columns.items()}
        return replace(self, columns=columns, lines=self.lines[rows])
