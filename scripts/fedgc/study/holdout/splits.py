"""Cutting one record into stretches that are nearly independent of each other."""

import math
from dataclasses import dataclass

import numpy as np

from fedgc.core.arrays import Indices, Matrix, spectral_radius
from fedgc.core.messages import FedGCError

# A risk over fewer would be mostly noise. It is also the learning curves' first size.
FEWEST_SAMPLES = 16
# Three time constants, by convention. A longer gap would cost samples for little.
_FORGOTTEN = 0.05


@dataclass(frozen=True)
class Blocking:
    """`folds` equal blocks with `gap` samples between any that train and any that test."""

    folds: int
    gap: int
    gap_is_short: bool


def choose_blocking(A: Matrix, samples: int, folds: int, gap: int | None) -> Blocking:
    """Without a `gap`, wait until A's slowest mode has faded, but at most a quarter of a block."""
    radius = max(spectral_radius(A), _FORGOTTEN)
    memory = math.log(_FORGOTTEN) / math.log(radius) if radius < 1 else math.inf
    chosen = gap or math.ceil(min(memory, max(samples // folds // 4, 1)))
    if samples // folds - chosen < FEWEST_SAMPLES:
        raise FedGCError(
            f"{samples} samples are too few for {folds} blocks of {FEWEST_SAMPLES} with a gap of "
            f"{chosen}. Give a longer record, or lower generalization.folds or generalization.gap."
        )
    return Blocking(folds, chosen, gap_is_short=chosen < memory)


def held_out_splits(rounds: Indices, blocking: Blocking) -> list[tuple[Indices, Indices]]:
    """Each block as the test rows, after the rows that train for it.

    Training starts after the block and wraps round, so that it ends just before the block as it
    would in service. Gradient descent remembers its last samples best.
    """
    length, gap = len(rounds) // blocking.folds, blocking.gap
    return [
        (
            np.concatenate([rounds[start + length + gap :], rounds[: max(start - gap, 0)]]),
            rounds[start : start + length],
        )
        for start in range(0, blocking.folds * length, length)
    ]


def spaced_windows(rounds: Indices, samples: int, gap: int, most: int) -> list[Indices]:
    """As many windows of `samples` as fit `gap` apart, up to `most`, spread over the record."""
    count = min(len(rounds) // (samples + gap), most)
    stride = len(rounds) // count
    return [rounds[start : start + samples] for start in range(0, count * stride, stride)]
