"""Sums of products of series at every lag up to a limit, by overlap-save FFTs of short blocks."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import fft

from fedgc.core.arrays import Matrix

# Values transformed at once, which bounds the memory beside the result.
_BATCH = 1_000_000
_BLOCK_PER_LAG = 5


def lagged_products(series: Matrix, lags: int, start: int = 0) -> Matrix:
    """``Σ series[i, t] series[j, t - k]`` over t from `start`, as (lags + 1, i, j).

    Time runs along the second axis here. Before its first value, a series is zero.
    """
    count, length = series.shape
    size = fft.next_fast_len(_BLOCK_PER_LAG * max(lags, 16), real=True)
    stride = size - lags
    span = stride * max(_BATCH // (count * size), 128)
    spectrum: NDArray[Any] = np.zeros(
        (size // 2 + 1, count, count), np.result_type(series, np.complex64)
    )
    for first in range(start, length, span):
        piece = series[:, max(first - lags, 0) : first + span]
        margins = max(lags - first, 0), -(min(span, length - first)) % stride
        blocks = sliding_window_view(np.pad(piece, [(0, 0), margins]), size, axis=1)[:, ::stride]
        past = _by_frequency(blocks)
        blocks = blocks.copy()
        blocks[..., :lags] = 0
        present = _by_frequency(blocks)
        np.conjugate(past, out=past)
        for frequency, (now, before) in enumerate(zip(present, past, strict=True)):
            spectrum[frequency] += now @ before.T
    # Only the first lags of the inverse transform are wanted, and a product gives just those.
    back = fft.irfft(np.kron(np.eye(len(spectrum)), [[1], [1j]]), size)[:, : lags + 1].T
    back, flat = back.astype(series.dtype), spectrum.reshape(len(spectrum), -1)
    products = np.empty((lags + 1, count * count), series.dtype)
    for part in (slice(i, i + 4096) for i in range(0, count * count, 4096)):
        products[:, part] = back[:, ::2] @ flat[:, part].real + back[:, 1::2] @ flat[:, part].imag
    return products.reshape(lags + 1, count, count)


def _by_frequency(blocks: Matrix) -> NDArray[Any]:
    """(frequencies, series, blocks) from (series, blocks, time)."""
    return fft.rfft(blocks.transpose(2, 0, 1), axis=0)
