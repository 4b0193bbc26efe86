"""Choosing which process acts on a target at which lag."""

from collections.abc import Sequence

import numpy as np
from scipy.special import chdtrc

from fedgc.core.arrays import Vector
from fedgc.core.regression import REPEATED, residual_weights, whitening
from fedgc.links.server.state_test.lagged_states import LaggedStates, Term, corrected_moments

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
