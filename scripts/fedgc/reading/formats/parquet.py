"""Parquet files."""

import re
from contextlib import suppress
from itertools import islice
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fedgc.core.messages import FedGCError
from fedgc.reading import limits
from fedgc.reading.formats.layout import distinct_names
from fedgc.reading.formats.table import Table
from fedgc.reading.notes import DataSource


def read_parquet(source: DataSource, file: IO[bytes]) -> Table:
    try:
        stored = pq.ParquetFile(file, pre_buffer=False)
        sizes = stored.metadata
        limits.FILE_COLUMNS.check(source, sizes.num_columns)
        limits.CELLS.check(source, sizes.num_rows * sizes.num_columns)
        groups = map(sizes.row_group, range(sizes.num_row_groups))
        limits.UNPACKED.check(source, sum(group.total_byte_size for group in groups))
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
