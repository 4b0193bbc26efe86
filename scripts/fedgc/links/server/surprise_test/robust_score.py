"""A score statistic whose variance holds for switches, bursts, cycles and episodes."""

import numpy as np
from scipy import fft

from fedgc.core.arrays import Vector
from fedgc.core.lagged_moments import block_edges

_BLOCKS = 20


def robust_score(residual: Vector, term: Vector, lags: int) -> float:
    """The χ² of one degree that `term` predicts `residual`, by the largest credible variance."""
    rows, products, squares = len(term), residual * term, term * term
    plain = float(residual @ residual) * float(squares.sum()) / rows
    if not plain > 0:
        return 0.0
    score = float(products.sum())
    # White's variance: rare events that coincide.
    white = float(products @ products)
    # The spread over circular shifts beyond any link's reach: memory and cycles in both series.
    size = fft.next_fast_len(rows, real=True)
    shifts = fft.irfft(fft.rfft(residual, size) * fft.rfft(term, size).conj(), size)
    margin = min(lags, size // 8)
    shifted = float(np.mean(shifts[margin + 1 : size - margin] ** 2)) * size / rows
    # The spread between neighbouring blocks of time: one episode, but not a lasting change.
    starts = block_edges(rows, _BLOCKS)[:-1]
    sums, sizes = (np.add.reduceat(x, starts, dtype=float) for x in (products, squares))
    steps = np.diff(sums - score * sizes / sizes.sum())
    between = float(steps @ steps) / 2 * _BLOCKS / (_BLOCKS - 1)
    return score**2 / max(max(white, plain) + max(shifted - plain, 0), between)
