"""Sensors that stick: they repeat one reading for much longer than they ever did."""

import numpy as np

from fedgc.core.arrays import Indices, Vector
from fedgc.diagnosis.upsets.site.doubt import MOST_DECIMALS

# Reading holds a value over a hole of five rows, which must not look like a stuck sensor.
HELD_ROWS = 6


def repeats(readings: Vector) -> Indices:
    """How many rows in succession have repeated the reading before them."""
    row = np.arange(len(readings))
    return row - np.maximum.accumulate(row * np.append(True, readings[1:] != readings[:-1]))


def longest_repeats(readings: Vector) -> list[int]:
    """With 0, 1, ... decimals for as long as that matters, and last as the readings are."""
    own, longest = int(repeats(readings).max()), []
    for decimals in range(MOST_DECIMALS):
        if (rounded := int(repeats(readings.round(decimals)).max())) <= own:
            break
        longest.append(rounded)
    return [*longest, own]


def usual_repeats(longest: list[int], readings: Vector, steps: Vector) -> Indices:
    """For each later row, the longest normal run at the rounding that its `steps` show."""
    decimals = np.full(len(readings), len(longest) - 1)
    decimals[steps > 0] = np.rint(-np.log10(steps[steps > 0])).clip(max=len(longest) - 1)
    # Zeros alone could be small readings that were rounded away.
    decimals[np.logical_and.accumulate(~(np.abs(readings) > 0))] = 0
    return np.array(longest)[decimals]


def stuck_score(run: Indices, usual: Indices) -> Vector:
    return (run / (1.5 * usual + HELD_ROWS)) ** 2


def held_out_stuck_score(run: Indices, folds: list[slice]) -> Vector:
    """Of each fold, against the longest run in the others."""
    longest = [run[fold].max() for fold in folds]
    scores = [stuck_score(run[fold], np.delete(longest, f).max()) for f, fold in enumerate(folds)]
    return np.concatenate(scores)
