"""Between Arrow and NumPy. DLPack spares each job that loads a record the import of pandas."""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fedgc.core.arrays import Mask


def to_numpy(column: pa.ChunkedArray, dtype: Any, null: Any = 0) -> NDArray[Any]:
    """A copy of a column as `dtype`, with `null` in its holes."""
    hole = pa.Array.from_dlpack(np.array([null], dtype))[0]
    return np.array(pc.coalesce(column.cast(hole.type), hole).combine_chunks().to_tensor())


def from_numpy(values: NDArray[Any]) -> pa.Array:
    """Numbers or times of 64 bits as an Arrow array."""
    if not len(values):  # DLPack refuses an empty array.
        return pa.array(values)
    bits = pa.Array.from_dlpack(np.array(values).view(np.int64))
    return bits.view(pa.from_numpy_dtype(values.dtype))


def matches(text: pa.ChunkedArray, pattern: str) -> Mask:
    """Which cells match the regular expression as a whole. A null does not."""
    return np.array(pc.match_substring_regex(text, f"^(?:{pattern})$").fill_null(False))


def distinct(column: pa.ChunkedArray) -> tuple[list[str], NDArray[np.int64]]:
    """The distinct cells as text, and each row's place among them. A null is empty text."""
    encoded = column.cast(pa.string()).fill_null("").combine_chunks().dictionary_encode()
    return encoded.dictionary.to_pylist(), np.array(encoded.indices, np.int64)


def as_floats(text: pa.ChunkedArray, mark: str | None) -> pa.ChunkedArray:
    """Numbers if every cell is a plain one with this decimal mark, and otherwise the text."""
    # Beside decimal commas a point marks thousands, and must fail.
    plain = text if mark == "." else pc.replace_substring(text, ".", "?")
    with suppress(pa.ArrowInvalid):
        return (pc.replace_substring(plain, ",", ".") if mark == "," else plain).cast(pa.float64())
    return text
