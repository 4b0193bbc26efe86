"""Arrow to NumPy and back through DLPack, as Arrow's other conversions load pandas in every job."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray


def to_numpy(column: pa.ChunkedArray, dtype: Any, null: Any = 0) -> NDArray[Any]:
    """A copy of a column as `dtype`, with `null` in its holes."""
    hole = pa.Array.from_dlpack(np.array([null], dtype))[0]
    return np.array(pc.coalesce(column.cast(hole.type), hole).combine_chunks().to_tensor())


def to_mask(column: pa.ChunkedArray) -> NDArray[np.bool_]:
    """A Boolean column, in which a null is false."""
    return to_numpy(column, np.uint8).view(bool)


def from_numpy(values: NDArray[Any]) -> pa.Array:
    """Numbers or times of 64 bits as an Arrow array."""
    bits = pa.Array.from_dlpack(np.array(values).view(np.int64))
    return bits.view(pa.from_numpy_dtype(values.dtype))


def matches(text: pa.ChunkedArray, pattern: str) -> NDArray[np.bool_]:
    """Which cells match the regular expression as a whole."""
    return to_mask(pc.match_substring_regex(text, f"^(?:{pattern})$"))


def distinct(column: pa.ChunkedArray) -> tuple[list[str], NDArray[np.int64]]:
    """The distinct cells as text, and each row's place among them. A null is empty text."""
    encoded = column.cast(pa.string()).combine_chunks().dictionary_encode(null_encoding="encode")
    words = [word or "" for word in encoded.dictionary.to_pylist()]
    return words, to_numpy(pa.chunked_array(encoded.indices), np.int64)
