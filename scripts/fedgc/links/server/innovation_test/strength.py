"""How strong each link into one process is, with its interval.

With Q the covariance of the process's prediction errors, and Q₀ that without the source, the
strength is ``1 - det Q / det Q₀``.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from fedgc.core.arrays import Indices, Mask, Matrix, Vector
from fedgc.core.regression import BLOCKS_T, TIME_BLOCKS
from fedgc.links.server.innovation_test.responses import STRETCH, SeriesTerms, Term

# Two sensors with nearly the same innovation would make their tiny difference count as a third.
_ERROR_FLOOR = 0.03
# Terms overlap and their moments are single precision. Beside a variance of 1 it biases little.
RIDGE = 1e-4
# What a term gains by having been picked from many, in χ² units.
_GAIN_FROM_SEARCH = 10


@dataclass(frozen=True)
class BlockFit:
    """One regression of a process's innovations, and its moments in each block of time.

    Attributes
    ----------
    sums : (blocks, terms + innovations, terms + innovations)
    rows : (blocks,)
    """

    sums: Matrix
    rows: Indices
    terms: int

    def errors(self, used: Mask) -> Matrix:
        """(terms + innovations, innovations): weights that give the errors from the `used` terms.

        A stack of masks gives a stack of weights.
        """
        terms, own = self.terms, np.eye(len(self.moments) - self.terms)
        gram = self.moments[:terms, :terms] * (used[..., None] & used[..., None, :])
        cross = self.moments[:terms, terms:] * used[..., None]
        slopes = np.linalg.solve(gram + RIDGE * np.eye(terms), cross)
        return np.concatenate([-slopes, np.broadcast_to(own, (*used.shape[:-1], *own.shape))], -2)

    def precision(self, errors: Matrix) -> Matrix:
        variances, directions = np.linalg.eigh(errors.mT @ self.moments @ errors)
        return directions / np.maximum(variances, _ERROR_FLOOR)[..., None, :] @ directions.mT

    def standard_errors(self, weights: Matrix) -> Vector:
        """Of the means of some quadratic forms. The blocks allow for dependence between rows."""
        rows = self.rows.sum()
        influence = np.tensordot(weights, self.sums, ((1, 2), (1, 2))).astype(float)
        influence -= influence.sum(axis=1, keepdims=True) * self.rows / rows
        return np.sqrt(np.sum(influence**2, axis=1) * TIME_BLOCKS / (TIME_BLOCKS - 1)) / rows

    @cached_property
    def moments(self) -> Matrix:
        return self.sums.sum(axis=0, dtype=float) / self.rows.sum()


@dataclass(frozen=True)
class Gain:
    """A link's ``log det Q₀ / det Q`` beyond chance, and the standard error of its root."""

    value: float
    error: float

    def strength(self, is_evident: bool) -> tuple[float, float, float]:
        """The estimate, low and high. The root is nearly normal, even for a weak link."""
        roots = np.sqrt(self.value) + BLOCKS_T * self.error * np.array([0, -1, 1])
        estimate, low, high = (-np.expm1(-(np.maximum(roots, 0) ** 2))).tolist()
        return estimate, low * is_evident, high


def log_spread(covariance: Matrix) -> Matrix:
    """``log det``, of one matrix or of a stack, with the floor under each eigenvalue."""
    return np.log(np.maximum(np.linalg.eigvalsh(covariance), _ERROR_FLOOR)).sum(axis=-1)


def block_fit(
    terms: SeriesTerms, chosen: Sequence[Term], targets: Indices, is_row: Mask, edges: Indices
) -> BlockFit:
    places = np.append(np.flatnonzero(is_row), len(is_row))
    sums = np.zeros((len(edges) - 1, *[len(chosen) + len(targets)] * 2), dtype=np.float32)
    for block, (first, last) in zip(sums, pairwise(places[edges].tolist()), strict=True):
        for start, stop in pairwise([*range(first, last, STRETCH), last]):
            values = np.vstack(
                [terms.values(chosen, start, stop), terms.series[targets, start:stop]]
            )
            values[:, ~is_row[start:stop]] = 0
            block += values @ values.T
    return BlockFit(sums, np.diff(edges), len(chosen))


def gains_of(fit: BlockFit, is_given: Mask, is_source: Mask, is_evident: Mask) -> list[Gain]:
    """Of each source. The first two masks are (sources, terms)."""
    rows, innovations = int(fit.rows.sum()), len(fit.moments) - fit.terms
    # Most sources share the one fit that has them all.
    full, which = np.unique(is_given | is_source, axis=0, return_inverse=True)
    errors = np.concatenate([fit.errors(is_given), fit.errors(full)])
    precisions, with_source = fit.precision(errors), len(is_given) + which.ravel()
    spreads = -np.linalg.slogdet(precisions)[1]
    gain = np.maximum(spreads[: len(is_given)] - spreads[with_source], 1e-12)
    # To first order, the gain is the mean of this quadratic form.
    quadratics = errors @ precisions @ errors.mT
    weights = (quadratics[: len(is_given)] - quadratics[with_source]).astype(np.float32)
    error = fit.standard_errors(weights)
    by_chance = is_source.sum(axis=1) * (innovations + _GAIN_FROM_SEARCH) / (rows - fit.terms)
    bias = np.minimum(by_chance, gain * np.where(is_evident, 0.9, 1))
    return list(map(Gain, (gain - bias).tolist(), (error / (2 * np.sqrt(gain))).tolist()))
