"""How strong each link into one process is, with its interval.

With Q the covariance of the process's prediction errors, and Q₀ that without the source, the
strength is ``1 - det Q / det Q₀``.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from fedgc.core.arrays import Indices, Matrix
from fedgc.core.lagged_moments import Mask
from fedgc.links.server.surprise_test.responses import Term, Terms

BLOCKS = 50
_QUANTILE = 2.01  # Student's t at 97.5%, with the blocks' 49 degrees of freedom
# Two sensors with nearly the same surprise would make their tiny difference count as a third.
_ERROR_FLOOR = 0.03
RIDGE = 1e-4
# What a term gains by having been picked from many, in χ² units.
_GAIN_FROM_SEARCH = 10


@dataclass(frozen=True)
class BlockFit:
    """One regression of a process's surprises, and its moments in each block of time.

    Attributes
    ----------
    sums : (blocks, terms + surprises, terms + surprises)
    rows : (blocks,)
    """

    sums: Matrix
    rows: Indices
    terms: int

    def errors(self, used: Mask) -> Matrix:
        """(terms + surprises, surprises): weights that give the errors from the `used` terms."""
        moments, kept = self.moments, np.flatnonzero(used)
        weights = np.eye(len(moments))[:, self.terms :]
        gram = moments[np.ix_(kept, kept)] + RIDGE * np.eye(len(kept))
        weights[kept] = -np.linalg.solve(gram, moments[kept, self.terms :])
        return weights

    def precision(self, errors: Matrix) -> Matrix:
        variances, directions = np.linalg.eigh(errors.T @ self.moments @ errors)
        return directions / np.maximum(variances, _ERROR_FLOOR) @ directions.T

    def bias(self, is_source: Mask) -> float:
        """What a source's terms would gain by chance, in ``log det``."""
        each = self.sums.shape[1] - self.terms + _GAIN_FROM_SEARCH
        return float(np.count_nonzero(is_source) * each / (self.rows.sum() - self.terms))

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
        roots = np.sqrt(self.value) + _QUANTILE * self.error * np.array([0, -1, 1])
        estimate, low, high = (-np.expm1(-(np.maximum(roots, 0) ** 2))).tolist()
        return estimate, low * is_evident, high


def log_spread(covariance: Matrix) -> Matrix:
    """``log det``, of one matrix or of a stack, with the floor under each eigenvalue."""
    return np.log(np.maximum(np.linalg.eigvalsh(covariance), _ERROR_FLOOR)).sum(axis=-1)


def block_fit(
    terms: Terms, chosen: Sequence[Term], targets: Indices, is_row: Mask, edges: Indices
) -> BlockFit:
    places = np.append(np.flatnonzero(is_row), len(is_row))
    sums = np.empty((len(edges) - 1, *[len(chosen) + len(targets)] * 2), dtype=np.float32)
    for block, (start, stop) in zip(sums, pairwise(places[edges].tolist()), strict=True):
        values = np.vstack([terms.values(chosen, start, stop), terms.series[targets, start:stop]])
        values[:, ~is_row[start:stop]] = 0
        block[:] = values @ values.T
    return BlockFit(sums, np.diff(edges), len(chosen))


def gain_of(fit: BlockFit, is_given: Mask, is_source: Mask, is_evident: bool) -> Gain:
    """The masks are over the terms."""
    rows, reduced, errors = (
        int(fit.rows.sum()),
        fit.errors(is_given),
        fit.errors(is_given | is_source),
    )
    with_source, without = fit.precision(errors), fit.precision(reduced)
    gain = max(np.linalg.slogdet(with_source)[1] - np.linalg.slogdet(without)[1], 1e-12)
    # Each block's influence on the gain, which allows for dependence between neighbouring rows.
    gradient = reduced @ without @ reduced.T - errors @ with_source @ errors.T
    influence = fit.sums.reshape(len(fit.sums), -1) @ gradient.ravel().astype(np.float32)
    influence = influence - influence.sum() * fit.rows / rows
    error = np.sqrt(influence @ influence * BLOCKS / (BLOCKS - 1)) / rows
    bias = min(fit.bias(is_source), gain * (0.9 if is_evident else 1))
    return Gain(float(gain - bias), float(error / (2 * np.sqrt(gain))))
