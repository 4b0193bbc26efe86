"""A file's cells under their column names, before any meaning is given to them."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fedgc.core.arrays import Indices
from fedgc.reading.formats.arrow import from_numpy, to_mask
from fedgc.reading.formats.cells import Kind, kind_of

_SAMPLE_CELLS = 50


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

    def sample(self, name: str) -> list[Any]:
        """The column's first cells that are not empty."""
        column = self.columns[name]
        return (column.drop_null() if column.null_count else column)[:_SAMPLE_CELLS].to_pylist()

    def kind(self, name: str) -> Kind:
        """What the column's first cells mostly are."""
        column = self.columns[name]
        if column.null_count == len(column):
            return Kind.EMPTY
        if column.type != pa.string():
            return Kind.NUMBER if column.type == pa.float64() else Kind.TIME
        kinds = [kind_of(cell) for cell in self.sample(name)]
        return max(Kind, key=kinds.count)

    def filled_rows(self) -> NDArray[np.bool_]:
        return np.any([to_mask(column.is_valid()) for column in self.columns.values()], axis=0)

    def only(self, names: list[str]) -> Self:
        return replace(self, columns={name: self.columns[name] for name in names})

    def take(self, rows: Indices) -> Self:
        columns = {name: column.take(from_numpy(rows)) for name, column in self.columns.items()}
        return replace(self, columns=columns, lines=self.lines[rows])
