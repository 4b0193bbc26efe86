"""Removing the trends and cycles that processes share without any link.

Two processes that follow the same daily cycle predict each other. The test on states therefore
regresses all states on deterministic functions of time, and keeps the residuals. The functions are:

- a mean and a straight trend, with a new mean after each long segment's break,
- half-cosines over the record, for slow drift,
- a mean for each phase of one period, for a cycle of any shape, and
- sinusoids.

They are added one at a time. Each must be significant in the VAR(1) innovations of some process,
whose spectrum is otherwise flat. A sinusoid shows as a peak of the periodogram, and a period as
power at its harmonics. Whatever is found in one process is removed from all of them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import fft
from scipy.special import gammainccinv, ndtri

from fedgc.core.arrays import Indices, Matrix, Vector, block_slices
from fedgc.core.regression import NEGLIGIBLE, embedding_moments, residual_weights, white_innovations

# The level of each search. It is strict, since the search is repeated, and a false pattern is
# removed from every process.
_FALSE_ALARM_RATE = 1e-3
# Each regressor uses up a row. This share just admits a period that repeats three times.
_LARGEST_SHARE_OF_ROWS = 0.35
# With fewer repeats, a cycle cannot be told from drift.
_FEWEST_REPEATS = 3
# The frequency bins behind each median of the background. The median of fewer is noisy, and that of
# many more misses the background's slope.
_FLOOR_BINS = 32
# A shorter record's spectrum has too few bins for a peak to stand out from a background.
_FEWEST_ROWS = 48
# Each sinusoid or doubling of the waves costs another pass, and takes some of the links' signal.
_MOST_LINES = 12
_MOST_WAVES = 64
# Possible drift reaches down to periods of 50 rows, or to 1/64 of a long record.
_POSSIBLE_WAVES = 128
_ROWS_PER_POSSIBLE_WAVE = 25
# A mean for every short segment would remove the slow movements that carry links.
_MOST_LEVELS = 20
_SHORTEST_LEVEL = 200
# The number of rows whose regressors are built at once, which bounds the memory.
_CHUNK = 16_384


@dataclass(frozen=True)
class Patterns:
    """The functions of time to remove. A mean and a straight trend are always among them.

    Attributes
    ----------
    level_starts : tuple
        The rows from which the mean may differ.
    waves : int
        The number of half-cosines over the record that make up its drift.
    period : int
        The period of a cycle of any shape, in samples. It is 1 if there is none.
    lines : tuple
        The frequencies of sinusoids, in cycles per sample.
    """

    level_starts: tuple[int, ...] = ()
    waves: int = 0
    period: int = 1
    lines: tuple[float, ...] = ()

    @property
    def size(self) -> int:
        """The number of regressors."""
        return self.period + 1 + len(self.level_starts) + self.waves + 4 * len(self.lines)

    def with_period(self, period: int, resolution: float) -> Self:
        """Set the period, and drop the sinusoids that are its harmonics."""
        apart = [f for f in self.lines if abs(f - round(f * period) / period) > 0.1 * resolution]
        return replace(self, period=period, lines=tuple(apart))


# Removing patterns
def remove_shared_patterns(
    series: Sequence[Matrix], step: Indices, depth: Indices
) -> tuple[list[Matrix], Patterns]:
    """Project every pattern that shows in any of the `series` out of all of them.

    Each series has shape (rows, columns). `step` is each row's time in sampling intervals, and
    `depth` counts the earlier rows in its segment. Returns the residuals and the patterns.
    """
    position = _shorten_gaps(step)
    values = np.hstack(series)
    blocks = block_slices(part.shape[1] for part in series)
    patterns = Patterns(level_starts=_level_starts(depth))
    adjusted = project_out_patterns(values, position, patterns)
    largest_size = _LARGEST_SHARE_OF_ROWS * len(values)
    while len(values) >= _FEWEST_ROWS:
        innovations = [_innovations(adjusted[:, block], depth) for block in blocks]
        innovations = [part for part in innovations if part.size]
        found = _next_patterns(innovations, position, patterns) if innovations else []
        found = [more for more in found if more.size <= largest_size]
        # The states predict a strong, slow sinusoid, which hides it from their innovations.
        is_proven = bool(found)
        found = found or _with_line(patterns, _tallest_peak(adjusted, position), position)
        if not found or found[0].size > largest_size:
            break
        candidate = project_out_patterns(values, position, found[0])
        if not (is_proven or _predicts_better(adjusted, candidate, depth, blocks)):
            break
        patterns = found[0]
        adjusted = candidate
    return [adjusted[:, block] for block in blocks], patterns


def remove_possible_drift(
    series: Sequence[Matrix], step: Indices, depth: Indices, found: Patterns
) -> tuple[list[Matrix], Patterns]:
    """Project out the `found` patterns, every slow wave, and a step wherever two series jump.

    A drift can be too faint to prove in any one series, and still tie two of them together. The
    other arguments and the results are those of `remove_shared_patterns`.
    """
    position = _shorten_gaps(step)
    starts = sorted({*found.level_starts, *_shared_jumps(series, depth)})
    waves = min(_POSSIBLE_WAVES, len(position) // _ROWS_PER_POSSIBLE_WAVE)
    patterns = replace(found, level_starts=tuple(starts), waves=waves)
    adjusted = project_out_patterns(np.hstack(series), position, patterns)
    return [
        adjusted[:, block] for block in block_slices(part.shape[1] for part in series)
    ], patterns


def project_out_patterns(values: Matrix, position: Indices, patterns: Patterns) -> Matrix:
    """Return the least-squares residuals of `values`, of shape (rows, columns), on the patterns.

    `position` is each row's time in samples from 0. The rows are handled in chunks, so that memory
    does not grow with the number of regressors.
    """
    chunks = [slice(start, start + _CHUNK) for start in range(0, len(values), _CHUNK)]
    phase = position % patterns.period
    counts = np.maximum(np.bincount(phase, minlength=patterns.period), 1)[:, None]
    count = patterns.size - patterns.period
    moments = np.zeros((count, count + values.shape[1]))
    sums = np.zeros((patterns.period, moments.shape[1]))
    for chunk in chunks:
        both = np.hstack([_smooth_regressors(position, chunk, patterns), values[chunk]])
        moments += both[:, :count].T @ both
        if patterns.period == 1:
            sums += np.ones(len(both)) @ both
        else:
            np.add.at(sums, phase[chunk], both)
    # Frisch-Waugh: each phase's mean is subtracted from both sides, so it needs no column.
    means = sums / counts
    moments -= sums[:, :count].T @ means
    gram = moments[:, :count] + 1e-13 * len(values) * np.eye(count)
    slopes = np.linalg.solve(gram, moments[:, count:])
    cycle = means[:, count:] - means[:, :count] @ slopes
    adjusted = np.empty(values.shape, order="F")
    for chunk in chunks:
        smooth = _smooth_regressors(position, chunk, patterns) @ slopes
        adjusted[chunk] = (
            values[chunk] - smooth - (cycle[phase[chunk]] if len(cycle) > 1 else cycle)
        )
    return adjusted


def _smooth_regressors(position: Indices, chunk: slice, patterns: Patterns) -> Matrix:
    """Build the trend, steps, half-cosines and sinusoids over a chunk, as (rows, regressors)."""
    at = position[chunk, None]
    elapsed = at / max(position[-1], 1)
    angles = 2 * np.pi * at * np.array(patterns.lines)
    sinusoids = np.hstack([np.cos(angles), np.sin(angles)])
    return np.hstack(
        [
            elapsed - 0.5,
            at >= position[list(patterns.level_starts)],
            np.cos(np.pi * elapsed * np.arange(1, patterns.waves + 1)),
            sinusoids,
            # These absorb a slightly wrong frequency, and an amplitude that drifts.
            sinusoids * (elapsed - 0.5),
        ]
    )


def _shorten_gaps(step: Indices) -> Indices:
    """Return each row's time from 0, with the longest gaps shortened to fit an FFT grid."""
    gaps = np.maximum(np.diff(step, prepend=step[0] - 1), 1)
    while gaps.sum() > max(4 * len(step), 100_000):
        gaps = np.minimum(gaps, gaps.max() // 2)
    return np.cumsum(gaps) - gaps[0]


# Choosing the next pattern
def _innovations(values: Matrix, depth: Indices) -> Matrix:
    """Return whitened VAR(1) innovations, in whose flat spectrum a pattern stands out."""
    before, now = np.vsplit(white_innovations(values, depth, 1), 2)
    errors = now.T @ values.T
    errors[:, 1:] += before.T @ values[:-1].T
    errors[:, depth == 0] = 0
    return errors.T


def _next_patterns(innovations: list[Matrix], position: Indices, known: Patterns) -> list[Patterns]:
    """List the ways to add one significant pattern to the `known` ones, the preferred way first."""
    line, period = _find_line_and_period(innovations, position, known.period)
    found = _with_line(known, line, position)
    if period:
        # A few lines are cheaper than a long period, and a period covers every harmonic.
        is_cheap = period <= len(position) / 20
        found.insert(0 if is_cheap else len(found), known.with_period(period, 1 / position[-1]))
    waves = _more_drift_waves(innovations, position, known.waves)
    if waves:
        found.append(replace(known, waves=waves))
    return found


def _with_line(known: Patterns, line: float | None, position: Indices) -> list[Patterns]:
    """List the `known` patterns plus this sinusoid, or nothing if it cannot be added."""
    if line is None or len(known.lines) >= _MOST_LINES:
        return []
    is_new = all(abs(line - other) * position[-1] > 0.1 for other in (0, *known.lines))
    return [replace(known, lines=(*known.lines, line))] if is_new else []


def _predicts_better(before: Matrix, after: Matrix, depth: Indices, blocks: list[slice]) -> bool:
    """Tell whether removing a sinusoid shrinks some series' innovations, by a likelihood ratio."""

    def residual_log_det(values: Matrix) -> float:
        moments = embedding_moments(values, depth, 1)
        width = values.shape[1]
        weights = residual_weights(moments, width)
        return np.linalg.slogdet(weights.T @ moments @ weights + NEGLIGIBLE * np.eye(width))[1]

    for block in blocks:
        gain = np.count_nonzero(depth) * (
            residual_log_det(before[:, block]) - residual_log_det(after[:, block])
        )
        limit = 2 * gammainccinv(2 * (block.stop - block.start), _FALSE_ALARM_RATE / len(depth))
        if gain > limit:
            return True
    return False


def _more_drift_waves(innovations: list[Matrix], position: Indices, known: int) -> int | None:
    """Return a larger number of drift waves if the next ones are significant, and else None."""
    more = max(2 * known, 4)
    if more > min(_MOST_WAVES, len(position) // 50):
        return None
    edges = np.linspace(0, len(position), min(1024, len(position)), endpoint=False).astype(int)
    counts = np.diff(edges, append=len(position))
    angles = np.pi * np.outer(position[edges] / position[-1], np.arange(known + 1, more + 1))
    basis = np.linalg.qr(np.cos(angles) * np.sqrt(counts)[:, None]).Q
    for part in innovations:
        held = basis.T @ (np.add.reduceat(part, edges) / np.sqrt(counts)[:, None])
        if np.sum(held**2) > 2 * gammainccinv(held.size / 2, _FALSE_ALARM_RATE / len(innovations)):
            return more
    return None


def _level_starts(depth: Indices) -> tuple[int, ...]:
    """Return the first rows of long segments, where the operating point may have changed."""
    shortest = max(_SHORTEST_LEVEL, len(depth) // _MOST_LEVELS)
    first = np.flatnonzero(depth == 0)
    is_long = np.diff(first, append=len(depth)) >= shortest
    return tuple(int(row) for row in first[is_long] if row >= shortest)


def _shared_jumps(series: Sequence[Matrix], depth: Indices) -> list[int]:
    """Return the rows at which two series both jump beyond chance, as at a change of mode."""
    sizes = []
    for part in series:
        errors = _innovations(part, depth)
        if errors.size:
            limit = 2 * gammainccinv(errors.shape[1] / 2, np.sqrt(_FALSE_ALARM_RATE / len(depth)))
            sizes.append(np.sum(errors**2, axis=1) / limit)
    if len(sizes) < 2:
        return []
    second = np.partition(sizes, -2, axis=0)[-2]
    largest = np.argsort(-second, kind="stable")[: min(_MOST_LEVELS, len(depth) // _SHORTEST_LEVEL)]
    return [int(row) for row in largest if second[row] > 1]


# Searching spectra
def _find_line_and_period(
    innovations: list[Matrix], position: Indices, known_period: int
) -> tuple[float | None, int | None]:
    """Return the frequency of the sharpest line and the clearest period in nearly white series.

    Each is None if it is not significant.
    """
    size = fft.next_fast_len(int(position[-1]) + 1, real=True)
    powers = [_periodograms(part, position, size).sum(axis=0, dtype=float) for part in innovations]
    widths = [part.shape[1] for part in innovations]
    ratios = np.array(
        [power / _background(power, w) for power, w in zip(powers, widths, strict=True)]
    )
    peak = _sharpest_line(ratios, widths)
    line = None
    if peak:
        process, index = peak
        line = _refine_frequency(innovations[process], position, index / size, 1 / size)
    return line, _repeating_period(ratios, widths, size, len(position), known_period)


def _tallest_peak(values: Matrix, position: Indices) -> float | None:
    """Return the frequency of the peak that most exceeds its neighbours, if it does so by much.

    The columns need not be white. A Hann taper limits the leakage from their strong frequencies.
    """
    size = fft.next_fast_len(int(position[-1]) + 1, real=True)
    taper = np.sin(np.pi * position / position[-1])[:, None] ** 2
    peaks = []
    for column, power in enumerate(_periodograms(values * taper, position, size)):
        index = 1 + int(power[1:].argmax())
        around = np.r_[power[max(index - 12, 1) : max(index - 2, 1)], power[index + 3 : index + 13]]
        peaks.append((power[index] / (np.median(around) + NEGLIGIBLE * size**2), column, index))
    ratio, column, index = max(peaks)
    if ratio < 2.5 * np.log(size):
        return None
    return _refine_frequency(values[:, [column]], position, index / size, 1 / size)


def _periodograms(values: Matrix, position: Indices, size: int) -> Matrix:
    """Return each column's periodogram, as (columns, frequencies). Gaps are filled with zeros."""
    grid = np.zeros((values.shape[1], size), dtype=np.float32)
    grid[:, position if position[-1] >= len(position) else slice(len(position))] = values.T
    spectrum = fft.rfft(grid)
    return spectrum.real**2 + spectrum.imag**2


def _background(power: Vector, width: int) -> Vector:
    """Estimate the background of a sum of `width` periodograms, by medians of neighbouring bins.

    It is scaled so that the ratio of noise to it has a gamma distribution with mean `width`.
    """
    bins = min(max(_FLOOR_BINS, len(power) // 500), len(power))
    blocks = len(power) // bins
    medians = np.median(power[: blocks * bins].reshape(blocks, bins), axis=1)
    background = np.interp(np.arange(len(power)), bins * (np.arange(blocks) + 0.5), medians)
    return np.maximum(background, 1e-3 * power.mean()) / gammainccinv(width, 0.5)


def _sharpest_line(ratios: Matrix, widths: list[int]) -> tuple[int, int] | None:
    """Return the process and the frequency bin of the sharpest peak, if it is significant.

    `ratios` is (processes, frequencies): the periodograms over their backgrounds.
    """
    # The background is an estimate, which makes the ratios' tail heavier than a gamma's.
    limits = 1.2 * gammainccinv(widths, _FALSE_ALARM_RATE / ratios.size)
    excess = ratios[:, _FEWEST_REPEATS:] / limits[:, None]
    process, index = np.unravel_index(excess.argmax(), excess.shape)
    return (int(process), int(index) + _FEWEST_REPEATS) if excess.max() > 1 else None


def _refine_frequency(values: Matrix, position: Indices, frequency: float, spacing: float) -> float:
    """Find the nearby frequency that explains most beside a trend, by parabolic interpolation."""
    trend = np.vander(position / position[-1], 2).T

    def explained(frequency: float) -> float:
        angle = 2 * np.pi * frequency * position
        design = np.vstack([trend, np.cos(angle), np.sin(angle)])
        products = design @ values
        return float(np.sum(products * np.linalg.lstsq(design @ design.T, products)[0]))

    for width in spacing * np.array([0.4, 0.3, 0.1, 0.01]):
        below, here, above = (explained(frequency + side * width) for side in (-1, 0, 1))
        curvature = max(2 * here - below - above, 1e-12)
        frequency += width * np.clip((above - below) / (2 * curvature), -1, 1)
    return float(frequency)


def _repeating_period(
    ratios: Matrix, widths: list[int], size: int, rows: int, known: int
) -> int | None:
    """Return the multiple of the `known` period with the most significant harmonics, if any."""
    # Capping the peaks keeps one sinusoid from passing for a period with many harmonics.
    shape = np.array(widths)[:, None]
    excess = (np.minimum(ratios, shape + 8 * np.sqrt(shape)) - shape).sum(axis=0)
    longest = int(min(rows * _LARGEST_SHARE_OF_ROWS - 2, size / _FEWEST_REPEATS))
    periods = np.arange(2 * known, longest + 1, known)
    if not len(periods):
        return None
    # Summing the autocorrelation over the multiples of a period sums the power at its harmonics.
    autocorrelation = np.fft.irfft((excess - excess.mean()) / excess.std(), size)[
        : size // 2
    ] * np.sqrt(size)
    repeats = (len(autocorrelation) - 1) // periods
    sums = np.zeros(len(periods))
    # Short periods are summed one by one. The long ones, which repeat seldom, are summed together.
    few = int(np.sqrt(len(autocorrelation)))
    for i in np.flatnonzero(repeats > few):
        sums[i] = autocorrelation[periods[i] :: periods[i]].sum()
    sparse = int(np.count_nonzero(repeats > few))
    for repeat in range(1, few + 1):
        reach = np.searchsorted(periods, (len(autocorrelation) - 1) // repeat, side="right")
        sums[sparse:reach] += autocorrelation[repeat * periods[sparse:reach]]
    scores = sums / np.sqrt(2 * repeats)
    # The sums are skewed like a χ², with one degree for each new harmonic and series.
    freedom = (periods - known) * sum(widths)
    # Wilson and Hilferty: the cube root of a χ² is nearly normal.
    cube = np.cbrt(1 + scores * np.sqrt(2 / freedom))
    normal = (cube - 1 + 2 / (9 * freedom)) * np.sqrt(4.5 * freedom)
    is_significant = normal.max() > -ndtri(_FALSE_ALARM_RATE / len(periods))
    return int(periods[normal.argmax()]) if is_significant else None
