"""One link's effect under the shared model, block by block.

With u the target's errors without the source, and c what the source's terms predict of them, a
period's *factor* is the regression of u on c. It is 1 over the whole record, 0 where the link is
cut, and the same however lively the source is.
"""

from dataclasses import dataclass

import numpy as np

from fedgc.core.arrays import Indices, Mask, Matrix, Vector
from fedgc.links.server.innovation_test.strength import BlockFit, log_spread

_TINY = 1e-12


@dataclass(frozen=True)
class Directions:
    """
    Attributes
    ----------
    errors, effect : (terms + innovations, directions), the weights that give u and c. In these
        directions the errors with the source have unit variance, and c is largest in the first.
    sizes : (directions,) the variance of c
    shrink : the link's whole gain beyond chance, over that of these terms
    """

    errors: Matrix
    effect: Matrix
    sizes: Vector
    shrink: float


def directions_of(fit: BlockFit, is_given: Mask, is_source: Mask, gain: float) -> Directions:
    reduced, errors = fit.errors(is_given), fit.errors(is_given | is_source)
    white = np.linalg.cholesky(fit.precision(errors))
    effect = (reduced - errors) @ white
    sizes, rotation = np.linalg.eigh(effect.T @ fit.moments @ effect)
    kept = np.argsort(-sizes)[: np.count_nonzero(is_source)]
    sizes, rotation = np.maximum(sizes[kept], 0), rotation[:, kept]
    shrink = gain / (np.log1p(sizes).sum() + _TINY)
    return Directions(reduced @ white @ rotation, effect @ rotation, sizes, float(shrink))


class BlockEffect:
    """The sums of u uᵀ, u cᵀ and c cᵀ in each block of time."""

    def __init__(self, fit: BlockFit, directions: Directions) -> None:
        u, c = (x.astype(np.float32) for x in (directions.errors, directions.effect))
        with_u, with_c = fit.sums @ u, fit.sums @ c
        self._uu, self._uc, self._cc = (
            x.astype(float) for x in (u.T @ with_u, u.T @ with_c, c.T @ with_c)
        )
        self.rows: Indices = fit.rows
        self._shrink = directions.shrink
        self.scores = np.trace(self._uc, axis1=1, axis2=2)
        self.sizes = np.trace(self._cc, axis1=1, axis2=2) + _TINY
        # Each block's own errors, so that a target that gets noisier is no change either.
        left = self._left(slice(None), (self.scores / self.sizes)[:, None, None])
        # Where the source explains all, rounding can take them below zero.
        self.variances = np.abs(np.einsum("bij,bij->b", left, self._cc)) / self.rows + _TINY

    def factor(self, blocks: slice) -> tuple[float, float]:
        """The estimate, and its variance if the blocks' rows are independent."""
        size = self.sizes[blocks].sum()
        return self.scores[blocks].sum() / size, self.variances[blocks].sum() / size**2

    def strengths(self, blocks: slice, factors: Vector) -> Vector:
        """The strength that the link has in these blocks, at each of some factors."""
        rows = self.rows[blocks].sum()
        left = self._left(blocks, self.factor(blocks)[0]).sum(axis=0) / rows
        gained = np.multiply.outer(factors**2, self._cc[blocks].sum(axis=0) / rows)
        gains = log_spread(left + gained) - log_spread(left)
        return -np.expm1(-self._shrink * gains)

    def _left(self, blocks: slice, factor: Matrix | float) -> Matrix:
        cross = self._uc[blocks] + self._uc[blocks].mT
        return self._uu[blocks] - factor * cross + factor**2 * self._cc[blocks]
