"""Choosing the number of states from how the singular values decay."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedgc.core.arrays import Matrix, Vector
from fedgc.core.regression import bartlett_test, whitening
from fedgc.study.identification.subspace import window_covariance

# Strict, since a state that is only noise would go to some process and spoil its blocks.
_FALSE_STATE_RATE = 1e-4
# Conventions for a record without a plain floor: what counts as a gap, and how much to keep.
_CLEAR_DROP = 2.0
_ENERGY_SHARE = 0.95


@dataclass(frozen=True)
class OrderChoice:
    order: int
    rule: str
    correlations: Vector


def choose_order(segments: Sequence[Matrix], singular_values: Vector, most: int) -> OrderChoice:
    """Count the singular values above the noise, or take most of their energy if there is no floor.

    The floor is judged on the whitened first block of the Hankel matrix, whose singular values are
    the lag-1 canonical correlations. Their noise is known, and their rank is that of C. Longer lags
    would also count, in a process fitted alone, the states of the processes that drive it.
    """
    covariance, pairs = window_covariance(segments, 2)
    d = len(covariance) // 2
    white = whitening(covariance[d:, d:]).T @ covariance[d:, :d] @ whitening(covariance[:d, :d])
    correlations = np.linalg.svd(white, compute_uv=False)
    count = _count_above_noise(correlations, pairs)
    # In a real plant nearly every sensor has some memory of its own, so nearly all stand out.
    has_floor = count <= len(correlations) / 2 or (
        count < len(correlations) and correlations[count - 1] > _CLEAR_DROP * correlations[count]
    )
    if has_floor and count <= most:
        return OrderChoice(max(count, 1), "singular values above the noise floor", correlations)
    energy = np.cumsum(singular_values**2) / np.sum(singular_values**2)
    order = min(int(np.searchsorted(energy, _ENERGY_SHARE)) + 1, count, most)
    return OrderChoice(order, f"up to {_ENERGY_SHARE:.0%} of the Hankel energy", correlations)


def _count_above_noise(correlations: Vector, pairs: int) -> int:
    """Bartlett's test of all that remain, or the largest of them passing the edge of pure noise."""
    evidence, p_values = bartlett_test(correlations, pairs)
    # Noise reaches 2 √left, and passes it by 2 about as rarely as the first test errs.
    alone = np.sqrt(evidence) > 2 * np.sqrt(np.arange(len(evidence), 0, -1)) + 2
    return int(np.argmin([*((p_values < _FALSE_STATE_RATE) | alone), False]))
