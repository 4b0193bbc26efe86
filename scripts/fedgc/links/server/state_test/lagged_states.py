"""All processes' states at every lag, and their second moments with and without the noise."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedgc.core.arrays import Indices, Mask, Matrix, block_slices
from fedgc.core.regression import NEGLIGIBLE, embedding_moments, regress, whitening
from fedgc.links.server.state_test.usable_states import UsableStates

# A process and a lag. Lag 0 is the present.
Term = tuple[int, int]

_CHUNK = 4096


@dataclass(frozen=True)
class LaggedStates:
    """The regression's rows: those with `lags` rows of unbroken past.

    Attributes
    ----------
    depth : for each row of the states, how many earlier rows its segment has
    removed : the number of functions of time that were projected out
    """

    processes: list[UsableStates]
    depth: Indices
    lags: int
    removed: int

    @cached_property
    def values(self) -> Matrix:
        """(states, time), so that each lag of a process is a plain view."""
        return np.vstack([process.values.T for process in self.processes])

    @cached_property
    def blocks(self) -> list[slice]:
        return block_slices(self.orders)

    @cached_property
    def used(self) -> Mask:
        return self.depth[self.lags :] >= self.lags

    @cached_property
    def rows(self) -> int:
        return int(self.used.sum())

    @cached_property
    def moments(self) -> Matrix:
        """Of ``[z[t-lags], ..., z[t]]``."""
        return embedding_moments(self.values.T, self.depth, self.lags)

    @cached_property
    def orders(self) -> list[int]:
        return [process.order for process in self.processes]

    @cached_property
    def noise_moments(self) -> Matrix:
        """The part of `moments` that is the sensors' noise."""
        result, lags = np.zeros_like(self.moments), list(range(self.lags + 1))
        for m, process in enumerate(self.processes):
            index = self.index((m, lag) for lag in lags)
            result[index[:, None], index] = _toeplitz(process.noise, lags)
        return result

    def width(self, terms: Iterable[Term]) -> int:
        return sum(self.orders[process] for process, _ in terms)

    def index(self, terms: Iterable[Term]) -> Indices:
        """Where the terms are in `moments`."""
        width = len(self.values)
        spans = [(self.blocks[process], (self.lags - lag) * width) for process, lag in terms]
        return np.array([i + at for s, at in spans for i in range(s.start, s.stop)], dtype=np.int64)

    def observed(self, terms: Sequence[Term]) -> Matrix:
        index = self.index(terms)
        return self.moments[index[:, None], index]

    def noise(self, terms: Sequence[Term]) -> Matrix:
        index = self.index(terms)
        return self.noise_moments[index[:, None], index]

    def noise_errors(self, terms: Sequence[Term], left: Matrix, right: Matrix) -> Matrix:
        """The independent terms of the error in ``leftᵀ noise(terms) right``."""
        parts = [
            left[index].T @ _toeplitz(self.processes[process].noise_errors, lags) @ right[index]
            for process, index, lags in self._by_process(terms)
        ]
        return np.concatenate(parts)

    def combine(self, terms: Sequence[Term], weights: Matrix) -> Matrix:
        """The series ``weightsᵀ [terms]``, (columns, time), with 0 on rows that are not used."""
        return np.hstack([weights.T @ piece for piece in self.pieces(terms, self.chunks)])

    @cached_property
    def chunks(self) -> list[slice]:
        return [slice(start, start + _CHUNK) for start in range(0, len(self.used), _CHUNK)]

    def pieces(self, terms: Sequence[Term], spans: Iterable[slice]) -> Iterator[Matrix]:
        """The terms stacked, (columns, time), over each span, with 0 on rows that are not used."""
        count = len(self.used)
        lagged = [self.values[self.blocks[m], self.lags - lag :][:, :count] for m, lag in terms]
        for span in spans:
            stack = np.concatenate([part[:, span] for part in lagged])
            yield stack if self.rows == count else stack * self.used[span]

    def _by_process(self, terms: Sequence[Term]) -> list[tuple[int, list[int], list[int]]]:
        found: dict[int, tuple[list[int], list[int]]] = {}
        spans = block_slices(self.orders[process] for process, _ in terms)
        for (process, lag), span in zip(terms, spans, strict=True):
            index, lags = found.setdefault(process, ([], []))
            index += range(span.start, span.stop)
            lags.append(lag)
        return [(process, *where) for process, where in found.items()]


def _toeplitz(autocovariances: Matrix, lags: list[int]) -> Matrix:
    """The covariance of a noise at these lags, from (..., lags, p, p). Later lags are 0."""
    *batch, known, order, _ = autocovariances.shape
    if len(lags) == 1:
        return autocovariances[..., 0, :, :]
    apart = np.abs(np.subtract.outer(lags, lags))
    blocks = (
        autocovariances[..., np.minimum(apart, known - 1), :, :] * (apart < known)[..., None, None]
    )
    return np.swapaxes(blocks, -3, -2).reshape(*batch, len(lags) * order, len(lags) * order)


def feasible_noise(observed: Matrix, noise: Matrix, rows: int, regressors: int) -> Matrix:
    """The noise, lowered wherever it would leave the first `regressors` next to no signal.

    `observed` may be a stack of matrices.
    """
    past = (..., slice(regressors), slice(regressors))
    largest = 1 - min(2 / np.sqrt(rows), 0.5)
    steady = observed[past] + NEGLIGIBLE * np.eye(regressors)
    try:
        np.linalg.cholesky(largest * steady - noise[past])
    except np.linalg.LinAlgError:
        variances, axes = np.linalg.eigh(steady)
        root = np.sqrt(np.maximum(variances, NEGLIGIBLE))[..., None, :]
        shares, directions = np.linalg.eigh((axes / root).mT @ noise[past] @ (axes / root))
        back = (axes * root) @ directions
        noise = np.broadcast_to(noise, observed.shape).copy()
        noise[past] -= (back * np.maximum(shares - largest, 0)[..., None, :]) @ back.mT
    return noise


def corrected_moments(lagged: LaggedStates, terms: Sequence[Term], regressors: int) -> Matrix:
    """The terms' moments less their noise, safe to regress on the first `regressors` columns."""
    observed = lagged.observed(terms)
    return observed - feasible_noise(observed, lagged.noise(terms), lagged.rows, regressors)


def overstates_noise(lagged: LaggedStates, process: int) -> bool:
    """Whether the rest of the plant predicts what a site took for noise, beyond that site's doubt.

    The site cannot see this: a part that only one of its sensors has may be another process's.
    """
    lags = range(min(lagged.lags, 2) + 1)
    own = [(process, lag) for lag in lags]
    terms = own + [(m, lag) for m in range(len(lagged.orders)) if m != process for lag in lags]
    width, observed = lagged.width(own), lagged.observed(terms)
    spare_rows = lagged.rows - lagged.removed - len(observed)
    if not lagged.processes[process].knows_its_noise or spare_rows < len(observed):
        return False
    precision = regress(observed, np.eye(len(observed), width))[:width]
    root = whitening(np.linalg.inv(precision), 0.0) * np.sqrt(1 - len(observed) / lagged.rows)
    shares, directions = np.linalg.eigh(root.T @ lagged.noise(own) @ root)
    worst = root @ directions[:, -1:]
    doubt = np.linalg.norm(lagged.noise_errors(own, worst, worst)) + np.sqrt(width / spare_rows)
    return bool(shares[-1] > 1 + 3 * doubt)
