"""Functions of time alone, and projecting them out of a record."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fedgc.core.arrays import Indices, Matrix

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
