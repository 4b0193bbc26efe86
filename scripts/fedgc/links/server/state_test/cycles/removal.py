"""Finding what processes share without any link: drift, changes of level and cycles."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import gammainccinv

from fedgc.core.arrays import Indices, Matrix, block_slices
from fedgc.core.regression import NEGLIGIBLE, embedding_moments, residual_weights, white_innovations
from fedgc.links.server.state_test.cycles.patterns import Patterns, without_patterns
from fedgc.links.server.state_test.cycles.periods import (
    FALSE_ALARM,
    LARGEST_SHARE_OF_ROWS,
    line_and_period,
    tallest_peak,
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
