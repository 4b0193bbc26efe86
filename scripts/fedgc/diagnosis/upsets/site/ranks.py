"""Quantiles and moving medians along the last axis, which take most of the monitor's time."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedgc.core.arrays import Matrix


def quantile(values: NDArray[Any], share: float) -> NDArray[Any]:
    """As `np.quantile`, whose selection is several times slower than sorting. No value is NaN."""
    ordered, last = np.sort(values), values.shape[-1] - 1
    place, part = divmod(share * last, 1)
    low, high = ordered[..., int(place)], ordered[..., min(int(place) + 1, last)]
    return np.asarray(low + (high - low) * part if part < 0.5 else high - (high - low) * (1 - part))


def trailing_median(series: Matrix, window: int) -> Matrix:
    """Of each whole `window`, which is short, and 1 less than a power of 2.

    Neighbouring windows share most values. So a group of them sorts what all have, and then halves
    again and again. Each value that a half adds rules out the lowest and the highest candidate.
    """
    size, count = (window + 1) // 2, series.shape[-1] - window + 1
    values, starts = np.ascontiguousarray(series.T), np.arange(0, count, size)
    kept = values.take(np.add.outer(np.arange(size - 1, window), starts), axis=0, mode="clip")
    for turn in range(size):
        low, high = kept[turn % 2 : -1 : 2], kept[turn % 2 + 1 :: 2]
        low[:], high[:] = np.minimum(low, high), np.maximum(low, high)
    while size := size // 2:
        added = np.array([starts + size - 1, starts + window])
        starts, kept = np.array([starts, starts + size]), kept[:, None]
        for row in range(size):
            raised = np.maximum(kept[:-1], values.take(added + row, axis=0, mode="clip"))
            kept = np.minimum(raised, kept[1:], out=raised)
    return kept.reshape(starts.size, *values.shape[1:])[np.argsort(starts, axis=None)[:count]].T
