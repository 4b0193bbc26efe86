"""Array types and layouts. Time runs along the first axis everywhere."""

from collections.abc import Iterable
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.floating[Any]]
Vector = NDArray[np.floating[Any]]
Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]


def block_slices(sizes: Iterable[int]) -> list[slice]:
    """The slices that cut an axis into consecutive blocks of these sizes."""
    return [slice(start, stop) for start, stop in pairwise([0, *accumulate(map(int, sizes))])]


def split_segments(values: Matrix, segment: Indices) -> list[Matrix]:
    """Views of each unbroken stretch, given the segment number of every row."""
    return np.split(values, np.flatnonzero(np.diff(segment)) + 1)


def rows_with_a_past(segment: Indices) -> Indices:
    """The rows t whose row t - 1 is in the same segment."""
    return np.flatnonzero(np.diff(segment) == 0) + 1


def usual_gap(times: Indices) -> float:
    return float(np.median(np.diff(times))) if len(times) > 1 else 1.0


def steps_between(times: Indices, interval: float) -> Indices:
    """(rows - 1,) 1 between neighbours, and more across a gap."""
    return np.maximum(np.rint(np.diff(times) / interval), 1).astype(np.int64)


def steps_from(times: Indices, interval: float) -> Indices:
    """Sampling intervals since the first of these ordered times."""
    return np.cumsum(np.append(0, steps_between(times, interval)))


def column_signs(matrix: Matrix) -> Vector:
    """The signs that make each column's largest entry positive, so that reruns agree."""
    largest = matrix[np.abs(matrix).argmax(axis=0), np.arange(matrix.shape[1])]
    return np.where(largest < 0, -1.0, 1.0)


def spectral_radius(matrix: Matrix) -> float:
    return float(np.abs(np.linalg.eigvals(matrix)).max())


def runs_in(marked: Mask) -> list[slice]:
    edges = np.flatnonzero(np.diff(marked, prepend=False, append=False)).tolist()
    return [slice(*bounds) for bounds in zip(edges[::2], edges[1::2], strict=True)]
