"""How strong each link into one target is, with its interval and the sensors that show it.

With Q the covariance of the target's one-step prediction errors, and E what they would gain
without the source, the strength is ``1 - det Q / det(Q + E)``. No change of basis alters it, and
neither does a state that has no part in the link.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from fedgc.core.arrays import Indices, Matrix, Vector
from fedgc.core.regression import BLOCKS_T, NEGLIGIBLE, TIME_BLOCKS, block_edges, regress
from fedgc.links.server.state_test.lagged_states import LaggedStates, Term, feasible_noise


@dataclass(frozen=True)
class Effect:
    """
    Attributes
    ----------
    source_shares, target_shares : how much of the link each sensor shows, between 0 and 1
    """

    strength: float
    low: float
    high: float
    source_shares: Vector
    target_shares: Vector


@dataclass(frozen=True)
class TargetFit:
    """`residual` is (terms and target, target): the weights that give the prediction errors."""

    effects: dict[int, Effect]
    terms: list[Term]
    residual: Matrix


def fit_target(
    lagged: LaggedStates, target: int, chosen: Sequence[Term], evident: Collection[int]
) -> TargetFit:
    """The noise-corrected regression on the `chosen` terms, and each source's effect in it.

    Only the sources whose link the tests found `evident` get an interval that excludes zero.
    """
    terms, regressors = [*chosen, (target, 0)], lagged.width(chosen)
    observed = lagged.observed(terms)
    noise = feasible_noise(observed, lagged.noise(terms), lagged.rows, regressors)
    owner = np.repeat([m for m, _ in chosen], [lagged.width([term]) for term in chosen])
    sources = {m: np.flatnonzero(owner == m) for m in sorted(set(owner.tolist()) - {target})}

    whole = _regression(observed, noise, regressors)
    gains = _gains(whole, sources)
    left_out = _without_each_block(lagged, terms, observed)
    noises = feasible_noise(left_out, noise, lagged.rows, regressors)
    replicates = _gains(_regression(left_out, noises, regressors), sources).T
    blocks = len(replicates)
    # One rare event can inflate the jackknife's bias, which must not wipe out an evident link.
    largest_bias = gains * [0.5 if source in evident else 1 for source in sources]
    # Quenouille's estimate of the bias, and Tukey's of the variance.
    bias = np.clip((blocks - 1) * (replicates.mean(axis=0) - gains), 0, largest_bias)
    variances = (blocks - 1) * np.sqrt(replicates).var(axis=0)
    effects = {}
    for i, (source, index) in enumerate(sources.items()):
        noise_variance = _variance_from_noise(lagged, terms, whole, index)
        # The root of the gain is nearly normal, even for a weak link.
        # The delta method carries the noise's variance over to that root.
        error = np.sqrt(variances[i] + noise_variance / (4 * max(gains[i], NEGLIGIBLE)))
        roots = np.sqrt(gains[i] - bias[i]) + BLOCKS_T * error * np.array([0, -1, 1])
        strength, low, high = -np.expm1(-(np.maximum(roots, 0) ** 2))
        low = low if source in evident else 0.0
        shares = _sensor_shares(lagged, source, target, whole, index)
        effects[source] = Effect(strength, low, high, *shares)
    return TargetFit(effects, terms, whole.residual)


@dataclass(frozen=True)
class _Regression:
    """One regression, or a stack of them along a first axis."""

    inverse: Matrix  # of the regressors' corrected moments
    slopes: Matrix
    residual: Matrix
    Q: Matrix
    noise: Matrix

    def explained(self, index: Indices) -> Matrix:
        """E, for the regressors at `index`."""
        slopes = self.slopes[..., index, :]
        return slopes.mT @ np.linalg.solve(self.inverse[..., index[:, None], index], slopes)


def _regression(observed: Matrix, noise: Matrix, regressors: int) -> _Regression:
    corrected, identity = observed - noise, np.eye(observed.shape[-1])
    past, present = slice(regressors), slice(regressors, None)
    inverse = regress(corrected[..., past, past], identity[past, past])
    slopes = regress(corrected[..., past, past], corrected[..., past, present])
    residual = identity[:, present] - identity[:, past] @ slopes
    Q = residual.mT @ observed @ residual + NEGLIGIBLE * identity[present, present]
    return _Regression(inverse, slopes, residual, Q, noise)


def _gains(fit: _Regression, sources: dict[int, Indices]) -> Matrix:
    """Each source's ``log det(Q + E) - log det Q``."""
    without = np.array([fit.Q + fit.explained(index) for index in sources.values()])
    return np.maximum(np.linalg.slogdet(without)[1] - np.linalg.slogdet(fit.Q)[1], 0)


def _without_each_block(lagged: LaggedStates, terms: Sequence[Term], observed: Matrix) -> Matrix:
    """The jackknife's moments. Blocks of time keep the dependence between neighbouring rows."""
    used = np.flatnonzero(lagged.used)
    edges = block_edges(len(used), TIME_BLOCKS)
    spans = [slice(used[first], used[stop - 1] + 1) for first, stop in pairwise(edges)]
    sums = np.array([block @ block.T for block in lagged.pieces(terms, spans)])
    return (observed * len(used) - sums) / (len(used) - np.diff(edges))[:, None, None]


def _variance_from_noise(
    lagged: LaggedStates, terms: Sequence[Term], fit: _Regression, index: Indices
) -> float:
    """The variance of a source's gain that comes from the sites' estimates of their noise."""
    order = len(fit.Q)
    dropped = fit.inverse[:, index] @ np.linalg.solve(
        fit.inverse[np.ix_(index, index)], fit.slopes[index]
    )
    restricted = fit.residual + np.vstack([dropped, np.zeros((order, order))])
    # More noise lowers both corrected residual covariances, whose difference is E. It changes Q
    # through the slopes only.
    carried = np.vstack(
        [fit.inverse @ (fit.noise @ fit.residual)[:-order], np.zeros((order, order))]
    )
    change_Q = -2 * lagged.noise_errors(terms, fit.residual, carried)
    change_E = lagged.noise_errors(terms, fit.residual, fit.residual)
    change_E -= lagged.noise_errors(terms, restricted, restricted)
    without = np.linalg.inv(fit.Q + fit.explained(index))
    changes = (change_Q + change_E) * without - change_Q * np.linalg.inv(fit.Q)
    return float(np.sum(changes.sum(axis=(1, 2)) ** 2))


def _sensor_shares(
    lagged: LaggedStates, source: int, target: int, fit: _Regression, index: Indices
) -> tuple[Vector, Vector]:
    """Each sensor's squared partial correlation with the other end of the link."""
    sender, receiver = lagged.processes[source], lagged.processes[target]
    explained = fit.explained(index)
    spread = np.linalg.inv(fit.inverse[np.ix_(index, index)])
    effect = spread @ fit.slopes[index]
    carried = effect @ np.linalg.solve(fit.Q + explained, effect.T)
    at_each_lag = [
        sender.shown(carried[span, span], spread[span, span] + sender.noise[0])
        for span in (slice(i, i + sender.order) for i in range(0, len(index), sender.order))
    ]
    return np.max(at_each_lag, axis=0), receiver.shown(explained, fit.Q + explained)
