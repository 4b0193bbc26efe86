"""Quantiles and moving medians along the last axis, which take most of the monitor's time.

A *channel* is one way for a tag to be unusual. Each is linear in the size of the trouble.

Arrays have the tags along their first axis and time along their last. The functions look back
`LOOK_BACK` rows, so their results hold from there on.

Frozen sensors: they repeat one reading for much longer than they usually do.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import median_filter

from fedgc.core.arrays import Indices, Mask, Matrix, Vector
from fedgc.monitor.residuals import MOST_DECIMALS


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


# Longer windows see smaller shifts, but alarm later and for longer. Both must be powers of 2.
SHORT_WINDOW, LONG_WINDOW = 16, 32
# A level has settled once it has held for over half of this many rows.
SETTLING_ROWS = 201
SETTLING_LAG = SETTLING_ROWS // 2
LOOK_BACK = SETTLING_ROWS + LONG_WINDOW
# No single row may dominate a moving mean: a pump's start can be an innovation of 50 deviations.
CLIP = 6.0
# A settled innovation below this is chance, and following it would only make normal rows look calm.
_LEAST_SHIFT = 0.5


class Channel(IntEnum):
    # Against the normal state or the settled one, whichever is nearer.
    JUMP = 0
    NOISE = 1
    SHIFT = 2
    AWAY = 3
    # Against the normal state alone. Only a steady process has the first three.
    LASTING_NOISE = 4
    LASTING_SHIFT = 5
    OFFSET = 6
    OUT_OF_RANGE = 7
    FROZEN = 8


LASTING = slice(Channel.LASTING_NOISE, Channel.OUT_OF_RANGE)


@dataclass(frozen=True)
class Series:
    """What is known of each tag on each row.

    Attributes
    ----------
    innovation, offset : in robust deviations; 0 for a constant
    level : the latest reading, in the tag's units
    known : whether that reading is this row's
    """

    innovation: Matrix
    offset: Matrix
    level: Matrix
    known: Mask


def settled_level(series: Matrix) -> Matrix:
    # SciPy is fast along a single axis only. What spills over from the tag before is never used.
    flat = median_filter(series.ravel(), SETTLING_ROWS, mode="nearest", origin=SETTLING_LAG)
    return flat.reshape(series.shape)


def settled_shift(innovation: Matrix) -> Matrix:
    """The settled innovation, or 0 where that is chance. Counting rules most tags out at once."""
    sides = np.cumsum(
        [innovation > _LEAST_SHIFT, innovation < -_LEAST_SHIFT], axis=2, dtype=np.int32
    )
    lately = sides[..., SETTLING_ROWS:] - sides[..., :-SETTLING_ROWS]
    shift, shifted = np.zeros_like(innovation), lately.max(axis=(0, 2)) > SETTLING_LAG
    shift[shifted] = settled_level(innovation[shifted])
    return shift * (np.abs(shift) > _LEAST_SHIFT)


def detector_statistics(
    innovation: Matrix, offset: Matrix, shift: Matrix, away: Matrix, is_steady: bool, rows: int
) -> Iterator[Matrix]:
    """The last `rows` of each channel that the process has, up to the rules.

    `shift` is the settled innovation, and `away` each reading's distance from its level.
    """

    def last(series: Matrix, window: int) -> Matrix:
        return series[:, -(rows + window - 1) :]

    recent, shift = last(innovation, SHORT_WINDOW), last(shift, SHORT_WINDOW)
    if shift.any():
        recent = recent - shift * (np.abs(recent - shift) < np.abs(recent))
    yield np.abs(last(recent, 1))
    yield from _rms_and_mean(recent, SHORT_WINDOW)
    yield trailing_median(last(away, SHORT_WINDOW - 1), SHORT_WINDOW - 1)
    if is_steady:
        yield from _rms_and_mean(last(innovation, LONG_WINDOW), LONG_WINDOW)
        yield np.abs(trailing_mean(last(offset, LONG_WINDOW).clip(-CLIP, CLIP), LONG_WINDOW))


def with_pool(found: Iterable[Matrix], varying: int, tags: int, rows: int) -> Matrix:
    """(channels, tags + 1, rows). The last is the RMS of all, and shows trouble spread thin."""
    result = np.zeros((len(Channel), tags + 1, rows), dtype=np.float32)
    for channel, values in enumerate(found):
        result[channel, :-1] = values
        if channel != Channel.AWAY:
            result[channel, -1] = np.sqrt(np.einsum("it,it->t", values, values) / max(varying, 1))
    return result


def trailing_mean(series: Matrix, window: int) -> Matrix:
    """Of each whole `window`, which is a power of 2."""
    for doubling in range(window.bit_length() - 1):
        series = series[:, 2**doubling :] + series[:, : -(2**doubling)]
    return series / window


def _rms_and_mean(series: Matrix, window: int) -> tuple[Matrix, Matrix]:
    clipped = series.clip(-CLIP, CLIP)
    energy = trailing_mean(np.square(clipped), window)
    return np.sqrt(energy), np.abs(trailing_mean(clipped, window))


# A block holds a whole burst, so that it counts once. Of 20 blocks, the rare share is one.
_BLOCK_ROWS, _FEWEST_BLOCKS = 100, 20


def block_size(rows: int) -> int:
    return min(max(rows // _FEWEST_BLOCKS, 1), _BLOCK_ROWS)


def block_maxima(values: NDArray[Any]) -> NDArray[Any]:
    rows = values.shape[-1]
    return np.maximum.reduceat(values, np.arange(0, rows, block_size(rows)), axis=-1)


# Reading holds a value over a hole of five rows, which must not look like a frozen sensor.
HELD_ROWS = 6
# A tag is lively if it moved in this many of the rows before.
_MOVES, _ROWS_BEFORE = 18, 24


def repeats(readings: Vector, earlier: int = 0) -> Indices:
    """How many rows in succession have repeated the reading before them, from `earlier` on."""
    row = np.arange(len(readings))
    is_new = np.append(False, readings[1:] != readings[:-1])
    return row - np.maximum.accumulate(np.where(is_new, row, -earlier))


def usual_runs(readings: Vector) -> list[int]:
    """With 0, 1, ... decimals for as long as that matters, and last as the readings are."""

    def usual(values: Vector) -> int:
        is_lively = np.all(values[1:] != values[:-1])
        return 0 if is_lively else int(quantile(block_maxima(repeats(values)), 0.9))

    own, runs = usual(readings), []
    for decimals in range(MOST_DECIMALS):
        if (rounded := usual(readings.round(decimals))) <= own:
            break
        runs.append(rounded)
    return [*runs, own]


def usual_repeats(runs: list[int], steps: Vector, only_zeros: Mask) -> Indices:
    """For each later row, the usual run at the rounding that its `steps` show."""
    decimals = np.full(len(steps), len(runs) - 1)
    decimals[steps > 0] = np.rint(-np.log10(steps[steps > 0])).clip(max=len(runs) - 1)
    # Zeros alone could be small readings that were rounded away.
    decimals[only_zeros] = 0
    return np.array(runs)[decimals]


def overrun(run: Matrix, usual: Matrix) -> Matrix:
    """Above 1, a run is too long."""
    return run / (1.5 * usual + HELD_ROWS)


def was_lively(level: Matrix, run: Matrix, earlier: Mask) -> Mask:
    """Whether each tag moved on most rows before its present run.

    `level` has more rows in front than `run`, and `earlier` is the answer for the last of those.
    """
    front = level.shape[1] - run.shape[1]
    moves = np.cumsum(np.diff(level, prepend=level[:, :1]) != 0, axis=1)
    recent = moves[:, front:] - moves[:, front - _ROWS_BEFORE : -_ROWS_BEFORE]
    lively = np.hstack([earlier[:, None], recent >= _MOVES])
    return np.take_along_axis(lively, (np.arange(run.shape[1]) - run + 1).clip(min=0), axis=1)
