"""Finding what processes share without any link: drift, changes of level and cycles."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import gammainccinv, ndtri

from fedgc.arrays import Indices, Matrix, Vector, block_slices
from fedgc.edges.patterns import Patterns, without_patterns
from fedgc.edges.series import white_innovations

_FALSE_ALARM = 1e-3
_FEWEST_ROWS = 48
_FEWEST_REPEATS = 3
_MOST_LINES = 12
_MOST_WAVES = 64
_MOST_LEVELS = 20
_SHORTEST_LEVEL = 200
_LARGEST_SHARE_OF_ROWS = 0.35
_FLOOR_BINS = 32


def remove_shared_patterns(
    series: Sequence[Matrix], step: Indices, depth: Indices
) -> tuple[list[Matrix], Patterns]:
    """Project every pattern that shows in any of the (rows, columns) series out of all of them."""
    position = _without_long_gaps(step)
    values = np.hstack(series)
    blocks = block_slices(part.shape[1] for part in series)
    patterns = Patterns(level_starts=_level_starts(depth))
    plain = without_patterns(values, position, patterns)
    while len(values) >= _FEWEST_ROWS:
        surprises = [_surprises(plain[:, block], depth) for block in blocks]
        surprises = [part for part in surprises if part.size]
        found = _next_patterns(surprises, position, patterns) if surprises else []
        affordable = [more for more in found if more.terms <= _LARGEST_SHARE_OF_ROWS * len(values)]
        if not affordable:
            break
        patterns = affordable[0]
        plain = without_patterns(values, position, patterns)
    return [plain[:, block] for block in blocks], patterns


def _without_long_gaps(step: Indices) -> Indices:
    """Steps from 0, with the longest gaps shortened until a grid of them is affordable."""
    gaps = np.maximum(np.diff(step, prepend=step[0] - 1), 1)
    while gaps.sum() > max(4 * len(step), 100_000):
        gaps = np.minimum(gaps, gaps.max() // 2)
    return np.cumsum(gaps) - gaps[0]


def _level_starts(depth: Indices) -> tuple[int, ...]:
    """The rows at which a plant may have resumed at another operating point."""
    shortest = max(_SHORTEST_LEVEL, len(depth) // _MOST_LEVELS)
    first = np.flatnonzero(depth == 0)
    is_long = np.diff(first, append=len(depth)) >= shortest
    return tuple(int(row) for row in first[is_long] if row >= shortest)


def _surprises(values: Matrix, depth: Indices) -> Matrix:
    """Innovations of unit covariance: in them, a pattern stands out from a flat background."""
    before, now = np.vsplit(white_innovations(values, depth, 1), 2)
    errors = now.T @ values.T
    errors[:, 1:] += before.T @ values[:-1].T
    errors[:, depth == 0] = 0
    return errors.T


def _next_patterns(surprises: list[Matrix], position: Indices, known: Patterns) -> list[Patterns]:
    """The known patterns with one more kind that the data show, the preferred one first."""
    size = _fast_length(int(position[-1]) + 1)
    powers = [_power(part, position, size) for part in surprises]
    widths = [part.shape[1] for part in surprises]
    ratios = np.array([power / _floor(power, w) for power, w in zip(powers, widths, strict=True)])
    found = []
    if len(known.lines) < _MOST_LINES and (peak := _line(ratios, widths)):
        process, index = peak
        line = _refined(surprises[process], position, index / size, 1 / size)
        if all(abs(line - other) > 0.5 / size for other in known.lines):
            found.append(replace(known, lines=(*known.lines, line)))
    if period := _period(ratios, widths, size, len(position), known.period):
        # A few lines are cheaper than a long period, and a period covers every harmonic.
        cheap = period <= len(position) / 20
        found.insert(0 if cheap else len(found), known.with_period(period, 1 / size))
    if waves := _waves(surprises, position, known.waves):
        found.append(replace(known, waves=waves))
    return found


def _fast_length(size: int) -> int:
    """The next length with only the factors 2, 3 and 5, for which the FFT is quick."""
    odd = [3**i * 5**j for i in range(6) for j in range(4)]
    return min(k << max(-(-size // k) - 1, 0).bit_length() for k in odd)


def _power(surprises: Matrix, position: Indices, size: int) -> Vector:
    grid = np.zeros((surprises.shape[1], size), dtype=np.float32)
    grid[:, position if position[-1] >= len(position) else slice(len(position))] = surprises.T
    spectrum = np.fft.rfft(grid)
    return np.sum(spectrum.real**2 + spectrum.imag**2, axis=0, dtype=float)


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
    limits = 1.2 * gammainccinv(widths, _FALSE_ALARM / ratios.size)
    excess = ratios[:, _FEWEST_REPEATS:] / limits[:, None]
    process, index = np.unravel_index(excess.argmax(), excess.shape)
    return (int(process), int(index) + _FEWEST_REPEATS) if excess.max() > 1 else None


def _refined(surprises: Matrix, position: Indices, frequency: float, spacing: float) -> float:
    """The top of the peak, by ever finer parabolas."""
    for width in spacing * np.array([0.4, 0.2, 0.02]):
        angles = 2 * np.pi * np.outer(frequency + width * np.array([-1, 0, 1]), position)
        powers = (np.cos(angles) @ surprises) ** 2 + (np.sin(angles) @ surprises) ** 2
        below, here, above = np.sqrt(powers.sum(axis=1))
        curvature = max(2 * here - below - above, 1e-12)
        frequency += width * np.clip((above - below) / (2 * curvature), -1, 1)
    return float(frequency)


def _period(ratios: Matrix, widths: list[int], size: int, rows: int, known: int) -> int | None:
    """The multiple of the `known` period at which the innovations repeat most, beyond chance."""
    # Capping the peaks keeps one sinusoid from passing for a period with many harmonics.
    shape = np.array(widths)[:, None]
    excess = (np.minimum(ratios, shape + 8 * np.sqrt(shape)) - shape).sum(axis=0)
    longest = int(min(rows * _LARGEST_SHARE_OF_ROWS - 2, size / _FEWEST_REPEATS))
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
    cube = np.cbrt(1 + scores * np.sqrt(2 / freedom))
    normal = (cube - 1 + 2 / (9 * freedom)) * np.sqrt(4.5 * freedom)
    return (
        int(periods[normal.argmax()])
        if normal.max() > -ndtri(_FALSE_ALARM / len(periods))
        else None
    )


def _waves(surprises: list[Matrix], position: Indices, known: int) -> int | None:
    """More slow waves of drift, if the next ones hold more of the innovations than chance."""
    more = max(2 * known, 4)
    if more > min(_MOST_WAVES, len(position) // 50):
        return None
    edges = np.linspace(0, len(position), min(1024, len(position)), endpoint=False).astype(int)
    counts = np.diff(edges, append=len(position))
    angles = np.pi * np.outer(position[edges] / position[-1], np.arange(known + 1, more + 1))
    basis = np.linalg.qr(np.cos(angles) * np.sqrt(counts)[:, None]).Q
    for part in surprises:
        held = basis.T @ (np.add.reduceat(part, edges) / np.sqrt(counts)[:, None])
        if np.sum(held**2) > 2 * gammainccinv(held.size / 2, _FALSE_ALARM / len(surprises)):
            return more
    return None
