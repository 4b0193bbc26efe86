"""Taking fixed cycles out of the innovations. A shared daily cycle would look like a link."""

from itertools import chain

import numpy as np
from scipy import fft
from scipy.special import gammainccinv

from fedgc.core.arrays import Indices, Matrix
from fedgc.core.messages import side_by_side
from fedgc.links.server.innovation_test.stacking import Stack

# A false line takes a little signal from every series, and so lowers every strength.
_FALSE_LINE_RATE = 0.01
# Wide, since series that correlate make their sum scatter more than independent ones would.
_POOLED_DEVIATIONS = 8
# Of all frequencies. Notching more would take out the links along with the cycles.
_MOST_SHARE = 0.1
# The strongest few tell the user what was removed.
_MOST_NAMED = 5
# Beyond so many lines the FFT is quicker. Below, stretches keep the table of waves small.
_FEW_LINES, _STRETCH = 50, 4096
# The FFT takes this many series in one go. All spectra at once would double the memory.
_AT_ONCE = 4


def remove_lines(stack: Stack) -> list[float]:
    """Notch from all series each frequency that stands out in one, or in their mean.

    It changes the stack's series in place, and returns the periods of the strongest lines.
    """
    length = len(stack.is_row)
    size = fft.next_fast_len(length, real=True)

    def powers(some: Indices) -> Matrix:
        return np.abs(fft.rfft(stack.series[some], size)) ** 2 / np.float32(len(stack.rows))

    peak, pooled = np.zeros((2, size // 2 + 1), dtype=np.float32)
    for power in chain.from_iterable(
        side_by_side(powers, _batches(np.flatnonzero(~stack.is_swing)))
    ):
        np.maximum(peak, power, out=peak)
        pooled += power
    # A white series' periodogram is exponential, so this bounds the chance of any false line.
    count = np.count_nonzero(~stack.is_swing)
    height = peak / np.log(count * len(peak) / _FALSE_LINE_RATE)
    # The sum of only a few has a long tail, which no count of deviations allows for.
    beyond_chance = pooled / gammainccinv(count, _FALSE_LINE_RATE / len(peak))
    pooled -= np.median(pooled)
    deviation = 1.4826 * np.median(np.abs(pooled)) + 1e-9
    height = np.maximum(
        height, np.minimum(pooled / (_POOLED_DEVIATIONS * deviation), beyond_chance)
    )
    lines = np.flatnonzero(height > 1)
    lines = lines[np.argsort(-height[lines])][: int(_MOST_SHARE * len(peak))]
    if len(lines) <= _FEW_LINES:
        _subtract(stack, lines, size)
    else:
        for some in _batches(np.arange(len(stack.series))):
            spectra = fft.rfft(stack.series[some], size)
            spectra[:, lines] = 0
            stack.series[some] = fft.irfft(spectra, size)[:, :length]
    stack.series[:, ~stack.is_row] = 0
    peaks = [line for i, line in enumerate(lines[:50]) if line and all(abs(lines[:i] - line) > 2)]
    return [size / int(line) for line in peaks[:_MOST_NAMED]]


def _batches(series: Indices) -> list[Indices]:
    return np.split(series, range(_AT_ONCE, len(series), _AT_ONCE))


def _subtract(stack: Stack, lines: Indices, size: int) -> None:
    """The transform at a few lines and its inverse, which are quicker as sums of sinusoids."""
    waves = np.exp(2j * np.pi * np.outer(np.arange(_STRETCH), lines) / size)
    waves = waves.astype(np.complex64).view(np.float32)
    starts = range(0, len(stack.is_row) if len(lines) else 0, _STRETCH)
    pieces = [stack.series[:, start : start + _STRETCH] for start in starts]
    turns = np.exp(2j * np.pi * np.outer(starts, lines) / size)
    heights = np.zeros((len(stack.series), len(lines)), dtype=complex)
    for piece, turn in zip(pieces, turns, strict=True):
        heights += (piece @ waves[: piece.shape[1]]).view(np.complex64) * turn
    heights *= np.where(2 * lines % size, 2, 1) / size
    for piece, turn in zip(pieces, turns, strict=True):
        piece -= (heights / turn).astype(np.complex64).view(np.float32) @ waves[: piece.shape[1]].T
