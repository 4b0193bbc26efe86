"""Functions of time alone, and projecting them out of a record.

Searching spectra for sinusoids, and for a period at which a series repeats.

Finding what processes share without any link: drift, changes of level and cycles.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import fft
from scipy.special import gammainccinv, ndtri

from fedgc.core.arrays import Indices, Matrix, Vector, block_slices
from fedgc.core.regression import NEGLIGIBLE, embedding_moments, residual_weights, white_innovations

_CHUNK = 16_384


@dataclass(frozen=True)
class Patterns:
    """A mean and a straight trend, and whatever else was found.

    Attributes
    ----------
    level_starts : the rows from which the mean may differ
    waves : how many half-cosines over the record make up its drift
    period : in samples, of a cycle of any shape; 1 without one
    lines : in cycles per sample, of sinusoids
    """

    level_starts: tuple[int, ...] = ()
    waves: int = 0
    period: int = 1
    lines: tuple[float, ...] = ()

    @property
    def terms(self) -> int:
        return self.period + 1 + len(self.level_starts) + self.waves + 4 * len(self.lines)

    def with_period(self, period: int, resolution: float) -> Self:
        """The period takes the place of the lines that are its harmonics."""
        apart = [f for f in self.lines if abs(f - round(f * period) / period) > 0.1 * resolution]
        return replace(self, period=period, lines=tuple(apart))


def without_patterns(values: Matrix, position: Indices, patterns: Patterns) -> Matrix:
    """The least-squares residuals, in chunks so that memory does not grow with the terms."""
    chunks = [slice(start, start + _CHUNK) for start in range(0, len(values), _CHUNK)]
    phase = position % patterns.period
    counts = np.maximum(np.bincount(phase, minlength=patterns.period), 1)[:, None]
    terms = patterns.terms - patterns.period
    moments = np.zeros((terms, terms + values.shape[1]))
    sums = np.zeros((patterns.period, moments.shape[1]))
    for chunk in chunks:
        both = np.hstack([_smooth_terms(position, chunk, patterns), values[chunk]])
        moments += both[:, :terms].T @ both
        if patterns.period == 1:
            sums += np.ones(len(both)) @ both
        else:
            np.add.at(sums, phase[chunk], both)
    # A mean for each phase is taken out of the terms and the values alike, so it needs no columns.
    means = sums / counts
    moments -= sums[:, :terms].T @ means
    gram = moments[:, :terms] + 1e-13 * len(values) * np.eye(terms)
    slopes = np.linalg.solve(gram, moments[:, terms:])
    cycle = means[:, terms:] - means[:, :terms] @ slopes
    plain = np.empty(values.shape, order="F")
    for chunk in chunks:
        smooth = _smooth_terms(position, chunk, patterns) @ slopes
        plain[chunk] = values[chunk] - smooth - (cycle[phase[chunk]] if len(cycle) > 1 else cycle)
    return plain


def _smooth_terms(position: Indices, chunk: slice, patterns: Patterns) -> Matrix:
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


# A shorter record's spectrum has too few bins for a peak to stand out from a background.
_FEWEST_ROWS = 48
# Each line or doubling of the waves costs another pass, and takes some of the links' signal.
_MOST_LINES = 12
_MOST_WAVES = 64
# Drift that is only possible reaches down to periods of 50 rows, or 1/64 of a long record.
_POSSIBLE_WAVES, _ROWS_PER_POSSIBLE_WAVE = 128, 25
# A level for every short stretch would take out the slow movements that carry links.
_MOST_LEVELS = 20
_SHORTEST_LEVEL = 200


def remove_shared_patterns(
    series: Sequence[Matrix], step: Indices, depth: Indices
) -> tuple[list[Matrix], Patterns]:
    """Project every pattern that shows in any of the (rows, columns) series out of all of them."""
    position = _without_long_gaps(step)
    values = np.hstack(series)
    blocks = block_slices(part.shape[1] for part in series)
    patterns = Patterns(level_starts=_level_starts(depth))
    plain = without_patterns(values, position, patterns)
    most_terms = LARGEST_SHARE_OF_ROWS * len(values)
    while len(values) >= _FEWEST_ROWS:
        innovations = [_innovations(plain[:, block], depth) for block in blocks]
        innovations = [part for part in innovations if part.size]
        found = _next_patterns(innovations, position, patterns) if innovations else []
        found = [more for more in found if more.terms <= most_terms]
        # The states predict a strong, slow sinusoid, which hides it from their innovations.
        is_proven = bool(found)
        found = found or _with_line(patterns, tallest_peak(plain, position), position)
        if not found or found[0].terms > most_terms:
            break
        plainer = without_patterns(values, position, found[0])
        if not (is_proven or _predicts_better(plain, plainer, depth, blocks)):
            break
        patterns, plain = found[0], plainer
    return [plain[:, block] for block in blocks], patterns


def remove_possible_drift(
    series: Sequence[Matrix], step: Indices, depth: Indices, found: Patterns
) -> tuple[list[Matrix], Patterns]:
    """Project out the `found` patterns, every slow wave, and a step wherever two series jump.

    A drift can be too faint to prove in any one series, and still tie two of them together.
    """
    position = _without_long_gaps(step)
    starts = sorted({*found.level_starts, *_shared_jumps(series, depth)})
    waves = min(_POSSIBLE_WAVES, len(position) // _ROWS_PER_POSSIBLE_WAVE)
    patterns = replace(found, level_starts=tuple(starts), waves=waves)
    plain = without_patterns(np.hstack(series), position, patterns)
    return [plain[:, block] for block in block_slices(part.shape[1] for part in series)], patterns


def _shared_jumps(series: Sequence[Matrix], depth: Indices) -> list[int]:
    """The rows at which two series both leap beyond chance, as at a change of operating mode."""
    sizes = []
    for part in series:
        if (errors := _innovations(part, depth)).size:
            limit = 2 * gammainccinv(errors.shape[1] / 2, np.sqrt(FALSE_ALARM / len(depth)))
            sizes.append(np.sum(errors**2, axis=1) / limit)
    if len(sizes) < 2:
        return []
    second = np.partition(sizes, -2, axis=0)[-2]
    largest = np.argsort(-second, kind="stable")[: min(_MOST_LEVELS, len(depth) // _SHORTEST_LEVEL)]
    return [int(row) for row in largest if second[row] > 1]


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


def _innovations(values: Matrix, depth: Indices) -> Matrix:
    """Innovations of unit covariance: in them, a pattern stands out from a flat background."""
    before, now = np.vsplit(white_innovations(values, depth, 1), 2)
    errors = now.T @ values.T
    errors[:, 1:] += before.T @ values[:-1].T
    errors[:, depth == 0] = 0
    return errors.T


def _next_patterns(innovations: list[Matrix], position: Indices, known: Patterns) -> list[Patterns]:
    """The known patterns with one more kind that the innovations show, the preferred one first."""
    line, period = line_and_period(innovations, position, known.period)
    found = _with_line(known, line, position)
    if period:
        # A few lines are cheaper than a long period, and a period covers every harmonic.
        is_cheap = period <= len(position) / 20
        found.insert(0 if is_cheap else len(found), known.with_period(period, 1 / position[-1]))
    if waves := _waves(innovations, position, known.waves):
        found.append(replace(known, waves=waves))
    return found


def _with_line(known: Patterns, line: float | None, position: Indices) -> list[Patterns]:
    if line is None or len(known.lines) >= _MOST_LINES:
        return []
    is_new = all(abs(line - other) * position[-1] > 0.1 for other in (0, *known.lines))
    return [replace(known, lines=(*known.lines, line))] if is_new else []


def _predicts_better(before: Matrix, after: Matrix, depth: Indices, blocks: list[slice]) -> bool:
    """Whether taking a sinusoid out leaves some series' innovations smaller beyond chance."""

    def spread(values: Matrix) -> float:
        moments, width = embedding_moments(values, depth, 1), values.shape[1]
        weights = residual_weights(moments, width)
        return np.linalg.slogdet(weights.T @ moments @ weights + NEGLIGIBLE * np.eye(width))[1]

    for block in blocks:
        gain = np.count_nonzero(depth) * (spread(before[:, block]) - spread(after[:, block]))
        limit = 2 * gammainccinv(2 * (block.stop - block.start), FALSE_ALARM / len(depth))
        if gain > limit:
            return True
    return False


def _waves(innovations: list[Matrix], position: Indices, known: int) -> int | None:
    """More slow waves of drift, if the next ones hold more of the innovations than chance."""
    more = max(2 * known, 4)
    if more > min(_MOST_WAVES, len(position) // 50):
        return None
    edges = np.linspace(0, len(position), min(1024, len(position)), endpoint=False).astype(int)
    counts = np.diff(edges, append=len(position))
    angles = np.pi * np.outer(position[edges] / position[-1], np.arange(known + 1, more + 1))
    basis = np.linalg.qr(np.cos(angles) * np.sqrt(counts)[:, None]).Q
    for part in innovations:
        held = basis.T @ (np.add.reduceat(part, edges) / np.sqrt(counts)[:, None])
        if np.sum(held**2) > 2 * gammainccinv(held.size / 2, FALSE_ALARM / len(innovations)):
            return more
    return None
