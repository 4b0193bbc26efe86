"""Arrow to NumPy and back. Arrow's own conversions import pandas, which takes a second."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray


def to_numpy(column: pa.ChunkedArray | pa.Array, dtype: Any, null: Any = 0) -> NDArray[Any]:
    """A copy of a column whose values are laid out as `dtype`, with `null` in its holes."""
    result = np.empty(len(column), dtype)
    start = 0
    for chunk in filter(len, getattr(column, "chunks", [column])):
        part = result[start : start + len(chunk)]
        part[:] = np.frombuffer(chunk.buffers()[1], dtype, len(chunk), chunk.offset * part.itemsize)
        if chunk.null_count:
            part[to_mask(chunk.is_null())] = null
        start += len(chunk)
    return result


def to_mask(column: pa.ChunkedArray | pa.Array) -> NDArray[np.bool_]:
    """A Boolean column, in which a null is false."""
    return to_numpy(column.cast(pa.uint8()), np.uint8).view(bool)


def from_numpy(values: NDArray[Any]) -> pa.Array:
    """Numbers or times as an Arrow array."""
    data = pa.py_buffer(np.ascontiguousarray(values).view(np.uint8))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, data])


def matches(text: pa.ChunkedArray, pattern: str) -> NDArray[np.bool_]:
    """Which cells match the regular expression as a whole."""
    return to_mask(pc.match_substring_regex(text, f"^(?:{pattern})$"))


def distinct(column: pa.ChunkedArray) -> tuple[list[str], NDArray[np.int32]]:
    """The distinct cells as text, and each row's place among them. A null is empty text."""
    encoded = column.cast(pa.string()).combine_chunks().dictionary_encode(null_encoding="encode")
    words = [word or "" for word in encoded.dictionary.to_pylist()]
    return words, to_numpy(encoded.indices, np.int32)
