"""Searching spectra for sinusoids, and for a period at which a series repeats."""

import numpy as np
from scipy import fft
from scipy.special import gammainccinv, ndtri

from fedgc.core.arrays import Indices, Matrix, Vector
from fedgc.core.regression import NEGLIGIBLE

# Strict, since the search is repeated, and a false pattern is taken out of every process.
FALSE_ALARM = 1e-3
# Each term of a pattern uses up a row. This just admits a period that repeats three times.
LARGEST_SHARE_OF_ROWS = 0.35
# With fewer, a cycle cannot be told from drift.
_FEWEST_REPEATS = 3
# The median of fewer is noisy, and that of many more misses the slope of the background.
_FLOOR_BINS = 32


def line_and_period(
    innovations: list[Matrix], position: Indices, known_period: int
) -> tuple[float | None, int | None]:
    """The frequency of the sharpest line and the clearest period in some nearly white series."""
    size = _fast_length(int(position[-1]) + 1)
    powers = [_spectra(part, position, size).sum(axis=0, dtype=float) for part in innovations]
    widths = [part.shape[1] for part in innovations]
    ratios = np.array([power / _floor(power, w) for power, w in zip(powers, widths, strict=True)])
    peak = _line(ratios, widths)
    line = _refined(innovations[peak[0]], position, peak[1] / size, 1 / size) if peak else None
    return line, _repeating_period(ratios, widths, size, len(position), known_period)


def _fast_length(size: int) -> int:
    """The next length with only the factors 2, 3 and 5, for which the FFT is quick."""
    odd = [3**i * 5**j for i in range(6) for j in range(4)]
    return min(k << max(-(-size // k) - 1, 0).bit_length() for k in odd)


def _spectra(values: Matrix, position: Indices, size: int) -> Matrix:
    """Each column's periodogram, with zeros in the gaps."""
    grid = np.zeros((values.shape[1], size), dtype=np.float32)
    grid[:, position if position[-1] >= len(position) else slice(len(position))] = values.T
    spectrum = fft.rfft(grid)
    return spectrum.real**2 + spectrum.imag**2


def _floor(power: Vector, width: int) -> Vector:
    """The background under each frequency, scaled so that noise has a mean ratio of `width`."""
    bins = min(max(_FLOOR_BINS, len(power) // 500), len(power))
    blocks = len(power) // bins
    medians = np.median(power[: blocks * bins].reshape(blocks, bins), axis=1)
    background = np.interp(np.arange(len(power)), bins * (np.arange(blocks) + 0.5), medians)
    return np.maximum(background, 1e-3 * power.mean()) / gammainccinv(width, 0.5)


def _line(ratios: Matrix, widths: list[int]) -> tuple[int, int] | None:
    """The process and the frequency's index of the sharpest peak, if noise would not make it."""
    # The floor is an estimate, which makes the ratios' tail heavier than a gamma's.
    limits = 1.2 * gammainccinv(widths, FALSE_ALARM / ratios.size)
    excess = ratios[:, _FEWEST_REPEATS:] / limits[:, None]
    process, index = np.unravel_index(excess.argmax(), excess.shape)
    return (int(process), int(index) + _FEWEST_REPEATS) if excess.max() > 1 else None


def tallest_peak(values: Matrix, position: Indices) -> float | None:
    """The frequency of the column's peak that most overtops its neighbours, if by much."""
    size = _fast_length(int(position[-1]) + 1)
    taper = np.sin(np.pi * position / position[-1])[:, None] ** 2
    peaks = []
    for column, power in enumerate(_spectra(values * taper, position, size)):
        index = 1 + int(power[1:].argmax())
        around = np.r_[power[max(index - 12, 1) : max(index - 2, 1)], power[index + 3 : index + 13]]
        peaks.append((power[index] / (np.median(around) + NEGLIGIBLE * size**2), column, index))
    ratio, column, index = max(peaks)
    if ratio < 2.5 * np.log(size):
        return None
    return _refined(values[:, [column]], position, index / size, 1 / size)


def _refined(values: Matrix, position: Indices, frequency: float, spacing: float) -> float:
    """The nearby frequency that explains most beside a straight trend, by ever finer parabolas."""
    trend = np.vander(position / position[-1], 2).T

    def explained(frequency: float) -> float:
        angle = 2 * np.pi * frequency * position
        terms = np.vstack([trend, np.cos(angle), np.sin(angle)])
        products = terms @ values
        return float(np.sum(products * np.linalg.lstsq(terms @ terms.T, products)[0]))

    for width in spacing * np.array([0.4, 0.3, 0.1, 0.01]):
        below, here, above = (explained(frequency + side * width) for side in (-1, 0, 1))
        curvature = max(2 * here - below - above, 1e-12)
        frequency += width * np.clip((above - below) / (2 * curvature), -1, 1)
    return float(frequency)


def _repeating_period(
    ratios: Matrix, widths: list[int], size: int, rows: int, known: int
) -> int | None:
    """The multiple of the `known` period at which the innovations repeat most, beyond chance."""
    # Capping the peaks keeps one sinusoid from passing for a period with many harmonics.
    shape = np.array(widths)[:, None]
    excess = (np.minimum(ratios, shape + 8 * np.sqrt(shape)) - shape).sum(axis=0)
    longest = int(min(rows * LARGEST_SHARE_OF_ROWS - 2, size / _FEWEST_REPEATS))
    periods = np.arange(2 * known, longest + 1, known)
    if not len(periods):
        return None
    # Summing the autocorrelation over the multiples of a period sums the power at its harmonics.
    echo = np.fft.irfft((excess - excess.mean()) / excess.std(), size)[: size // 2] * np.sqrt(size)
    repeats = (len(echo) - 1) // periods
    sums = np.zeros(len(periods))
    few = int(np.sqrt(len(echo)))
    for i in np.flatnonzero(repeats > few):
        sums[i] = echo[periods[i] :: periods[i]].sum()
    sparse = int(np.count_nonzero(repeats > few))
    for repeat in range(1, few + 1):
        reach = np.searchsorted(periods, (len(echo) - 1) // repeat, side="right")
        sums[sparse:reach] += echo[repeat * periods[sparse:reach]]
    scores = sums / np.sqrt(2 * repeats)
    # The sums are skewed like a χ², with one degree for each new harmonic and series.
    freedom = (periods - known) * sum(widths)
    # Wilson and Hilferty: the cube root of a χ² is nearly normal.
    cube = np.cbrt(1 + scores * np.sqrt(2 / freedom))
    normal = (cube - 1 + 2 / (9 * freedom)) * np.sqrt(4.5 * freedom)
    return (
        int(periods[normal.argmax()]) if normal.max() > -ndtri(FALSE_ALARM / len(periods)) else None
    )
