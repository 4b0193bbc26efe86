"""What the search asks of the series, and how their rows answer. Sealed sums answer it too."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from fedgc.core.arrays import Indices, Matrix, Vector
from fedgc.core.regression import TIME_BLOCKS, block_edges
from fedgc.links.server.innovation_test.responses import SeriesTerms, Term, Terms
from fedgc.links.server.innovation_test.selection import Selection
from fedgc.links.server.innovation_test.stacking import Labels, Stack
from fedgc.links.server.innovation_test.strength import BlockFit, block_fit
from fedgc.links.server.robust_score import robust_score


class Sample(Protocol):
    """`method` is the name that edges.csv gives the test, and `kurtosis` is by series."""

    method: str
    kurtosis: Vector

    @property
    def labels(self) -> Labels: ...

    @property
    def terms(self) -> Terms: ...

    def robust_score(self, fit: Selection, tried: Term) -> float:
        """The χ² of one degree that `tried` adds to `fit`, by the largest credible variance."""

    def regression(self, chosen: Sequence[Term], targets: Indices) -> BlockFit: ...


class RowSample:
    method = "innovations"

    def __init__(self, stack: Stack) -> None:
        self.labels, self.terms = stack, SeriesTerms(stack.series, len(stack.rows), stack.lags)
        self.kurtosis = np.array([(x * x) @ (x * x) for x in stack.series]) / self.terms.rows

    def robust_score(self, fit: Selection, tried: Term) -> float:
        (residual, term), is_row = residuals(self.terms, fit, tried), self.labels.is_row
        return robust_score(residual[is_row], term[is_row], self.terms.lags)

    def regression(self, chosen: Sequence[Term], targets: Indices) -> BlockFit:
        edges = block_edges(self.terms.rows, TIME_BLOCKS)
        return block_fit(self.terms, chosen, targets, self.labels.is_row, edges)


def residuals(terms: SeriesTerms, fit: Selection, tried: Term) -> Matrix:
    """(2, time): the target and one more term, each less what the chosen ones predict."""
    both = terms.weighted([*fit.chosen, tried], fit.residual_weights(tried))
    both[0] += terms.series[fit.target]
    return both
