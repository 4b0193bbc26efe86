"""The part of a site's message that the server can use.

All processes' states at every lag, and their second moments with and without the noise.

Choosing which process acts on a target at which lag.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import chdtrc, chdtri

from fedgc.core.arrays import Indices, Mask, Matrix, Vector, block_slices
from fedgc.core.regression import (
    NEGLIGIBLE,
    REPEATED,
    embedding_moments,
    regress,
    residual_weights,
    white_innovations,
    whitening,
)
from fedgc.links.message import StateMessage

# Two lags predict a sinusoid or a ramp exactly.
_CYCLE_LAGS = 2


@dataclass(frozen=True)
class UsableStates:
    """The part of a message that can carry a link, in a basis of unit covariance."""

    values: Matrix
    basis: Matrix  # from the states as they were sent
    noise: Matrix
    noise_errors: Matrix
    added: Matrix  # the covariance of the noise added for privacy
    loadings: Matrix
    unexplained: Vector  # each sensor's variance outside the states

    @property
    def order(self) -> int:
        return self.values.shape[1]

    @property
    def knows_its_noise(self) -> bool:
        return len(self.noise_errors) > 0

    def with_unknown_noise(self) -> Self:
        """Only the noise that was added for privacy is still certain."""
        return replace(self, noise=self.added[None], noise_errors=self.noise_errors[:0, :1])

    def shown(self, part: Matrix, whole: Matrix) -> Vector:
        """For each sensor, the share that one covariance of the states is of another."""
        of_part, of_whole = (
            np.sum(self.loadings @ x * self.loadings, axis=1) for x in (part, whole)
        )
        return np.clip(of_part / (of_whole + self.unexplained), 0, 1)


def usable_states(
    message: StateMessage, plain: Matrix, depth: Indices, terms: int, most: int
) -> UsableStates:
    """Drop what only repeats the past, such as a noise-free cycle, and keep at most `most` states.

    `plain` is the message's states less `terms` functions of time.
    """
    rows = len(plain)
    covariance = plain.T @ plain / rows
    scale = 1 - terms / rows
    basis = whitening(covariance)
    if basis.size and np.count_nonzero(depth >= _CYCLE_LAGS) > 4 * _CYCLE_LAGS * message.order:
        fresh = white_innovations(plain, depth, _CYCLE_LAGS)[-message.order :]
        if fresh.shape[1] < basis.shape[1]:
            fresh = np.linalg.qr(fresh).Q
            basis = fresh @ whitening(fresh.T @ covariance @ fresh)
    if basis.size and message.knows_its_noise:
        shares, rotation = np.linalg.eigh(scale * basis.T @ message.noise[0] @ basis)
        basis = basis @ rotation
        # Where a removed cycle was all the signal, only noise is left.
        is_noise = shares * chdtri(rows, 1e-3) / rows > 1
        is_noise[0] = False
        basis = basis[:, ~is_noise]
    basis = basis[:, :most]
    return UsableStates(
        (basis.T @ plain.T).T,
        basis,
        scale * basis.T @ message.noise @ basis,
        scale * basis.T @ message.noise_errors @ basis,
        scale * message.added_variance * basis.T @ basis,
        message.loadings @ (covariance - message.added_variance * np.eye(message.order)) @ basis,
        np.maximum(1 - np.sum(message.loadings**2, axis=1), NEGLIGIBLE),
    )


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


# With fewer, the statistics stray from their χ² distributions.
ROWS_PER_REGRESSOR = 5
# Over all the lags tried, so that chance seldom adds a term to what every test is given.
_FALSE_TERM_RATE = 1e-3
# On a real plant some further lag nearly always helps, and each costs a pass over the rest.
_MOST_ADDED_TERMS = 16


def lag_weights(lags: int) -> Vector:
    """The share of a test's level that each lag gets: half for the first, then falling."""
    later = 1 / np.arange(2, lags + 1)
    return np.concatenate([[0.5], 0.5 * later / later.sum()]) if lags > 1 else np.ones(1)


def screen(
    lagged: LaggedStates, target: int, given: Sequence[Term], tried: Sequence[Term]
) -> Vector:
    """For each term alone, a quick χ² of what it adds to `given`, from second moments only."""
    regressors, order = lagged.width(given), lagged.processes[target].order
    terms = [*given, (target, 0), *tried]
    observed, corrected = lagged.observed(terms), corrected_moments(lagged, terms, regressors)
    weights = residual_weights(corrected, regressors)
    residual = weights[:, :order] @ whitening(weights[:, :order].T @ observed @ weights[:, :order])
    scores = weights[:, order:].T @ (corrected @ residual)
    slopes, own = weights[:regressors, order:], slice(regressors + order, None)
    cross = observed[:regressors, own] + observed[:regressors, :regressors] @ slopes / 2
    statistics = np.empty(len(tried))
    widths = np.array([lagged.width([term]) for term in tried])
    starts = np.cumsum(widths) - widths
    for width in set(widths.tolist()):
        index = starts[widths == width, None] + np.arange(width)
        shared = slopes.T[index] @ np.swapaxes(cross.T[index], 1, 2)
        spread = observed[own, own][index[:, :, None], index[:, None, :]]
        spread += shared + np.swapaxes(shared, 1, 2) + REPEATED * np.eye(width)
        solved = np.linalg.solve(spread, scores[index])
        statistics[widths == width] = np.sum(scores[index] * solved, axis=(1, 2))
    return np.maximum(statistics, 0) * (lagged.rows - lagged.removed - regressors)


def choose_terms(lagged: LaggedStates, target: int) -> list[Term]:
    """Every process at lag 1, then later lags one at a time for as long as one clearly helps."""
    active = [m for m, process in enumerate(lagged.processes) if process.order]
    order = lagged.processes[target].order
    chosen = [(m, 1) for m in active]
    left = [(m, lag) for m in active for lag in range(2, lagged.lags + 1)]
    room = (lagged.rows - lagged.removed) // ROWS_PER_REGRESSOR
    while len(chosen) < len(active) + _MOST_ADDED_TERMS:
        left = [term for term in left if lagged.width([*chosen, term]) <= room]
        if not left:
            break
        statistics = screen(lagged, target, chosen, left)
        freedom = order * np.array([lagged.width([term]) for term in left])
        best = int(np.argmax(normal_scores(statistics, freedom)))
        if chdtrc(freedom[best], statistics[best]) > _FALSE_TERM_RATE / len(left):
            break
        chosen.append(left.pop(best))
    return chosen


def likeliest_lag(lagged: LaggedStates, source: int, target: int, given: Sequence[Term]) -> int:
    """The lag whose quick p-value is smallest for its share of the level."""
    tried = [(source, lag) for lag in range(1, lagged.lags + 1)]
    freedom = lagged.width([(source, 1)]) * lagged.width([(target, 0)])
    scores = normal_scores(screen(lagged, target, given, tried), np.array(freedom))
    return 1 + int(np.argmax(scores * np.abs(scores) / 2 + np.log(lag_weights(lagged.lags))))


def normal_scores(statistics: Vector, freedom: Vector) -> Vector:
    """χ² values on one scale (the signed root of the deviance), even where p-values underflow."""
    ratio = np.maximum(statistics / freedom, 1e-12)
    return np.sign(ratio - 1) * np.sqrt(freedom * (ratio - 1 - np.log(ratio)))
