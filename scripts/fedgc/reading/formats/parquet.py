"""Parquet files."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fedgc.core.errors import FedGCError
from fedgc.reading import limits
from fedgc.reading.formats.layout import distinct_names
from fedgc.reading.formats.table import Table
from fedgc.reading.notes import Notes
from fedgc.reading.settings import ReadingSettings


def read_parquet(
    source: str, file: IO[bytes], settings: ReadingSettings, notes: Notes, preview: bool
) -> Iterator[Table]:
    try:
        stored = pq.ParquetFile(file, pre_buffer=False)
        _check_size(source, stored.metadata)
        batches = islice(stored.iter_batches(use_threads=False), 1 if preview else None)
        cells = pa.Table.from_batches(batches, stored.schema_arrow)
    except (pa.ArrowException, OSError) as error:
        raise FedGCError(
            f"{source} is a Parquet file that is cut off or damaged ({error}). "
            "Download or copy it again."
        ) from None
    names = distinct_names(source, cells.column_names, notes)
    columns = dict(zip(names, map(_plain, cells.columns), strict=True))
    yield Table(source, columns, np.arange(len(cells)) + 1, about={"format": "Parquet"})


def _check_size(source: str, metadata: pq.FileMetaData) -> None:
    limits.check_columns(source, metadata.num_columns)
    limits.check_cells(source, metadata.num_rows, metadata.num_columns, "Export a shorter period.")
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    limits.check_unpacked(source, sum(group.total_byte_size for group in groups))


def _plain(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Timestamps, numbers or text. Lists and the like become an empty column."""
    kind = column.type
    if pa.types.is_timestamp(kind):
        return column
    if pa.types.is_duration(kind):
        seconds = [None if span is None else span.total_seconds() for span in column.to_pylist()]
        return pa.chunked_array([seconds], pa.float64())
    numeric = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    if any(test(kind) for test in numeric):
        return column.cast(pa.float64(), safe=False)
    with suppress(pa.ArrowException):
        return column.cast(pa.string())
    return pa.chunked_array([pa.nulls(len(column), pa.float64())])
