"""The score tests of one link, of which it must pass both.

One allows for the sensors' noise, without which a → b → c shows as a → c. The other needs no model
of the noise, and has the robust variance of the test on innovations.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import chdtrc

from fedgc.core.arrays import Matrix
from fedgc.core.regression import REPEATED, residual_weights, whitening
from fedgc.links.server.robust_score import robust_score
from fedgc.links.server.state_test.lagged_states import LaggedStates, Term, corrected_moments

# White series give 1. A truncated sum can fall to 0 or below, which would make a false link.
_SMALLEST_LONG_RUN_VARIANCE = 0.3
# Rows at once, since each has a product for every pair of states.
_CHUNK = 2048
# In deviations. Gaussian errors hardly ever pass it, so they lose next to nothing.
_CLIP = 3


def is_repeated(lagged: LaggedStates, given: Sequence[Term], tried: Term) -> bool:
    """Whether the `given` terms already hold all of a term, which leaves nothing to test."""
    observed = lagged.observed([*given, tried])
    fresh = residual_weights(observed, lagged.width(given))
    return not whitening(fresh.T @ observed @ fresh, REPEATED).size


def score_test(lagged: LaggedStates, target: int, given: Sequence[Term], tried: Term) -> float:
    """The p-value of one more term beside the `given` ones."""
    terms = [*given, tried, (target, 0)]
    regressors, width = lagged.width(given), lagged.width([tried])
    observed, corrected = lagged.observed(terms), corrected_moments(lagged, terms, regressors)
    source, residual = _white_parts(residual_weights(corrected, regressors), width, observed)
    if not (source.size and residual.size):
        return 1.0
    score = (source.T @ corrected @ residual).ravel()
    series = lagged.combine(terms, np.hstack([source, residual]))
    memory = max(len(lagged.processes[process].noise) for process, _ in terms) - 1
    reach = min(max(lag for _, lag in given) + memory, lagged.rows // 20)
    spread = _long_run_covariance(series, source.shape[1], reach, lagged.rows)
    errors = lagged.noise_errors(terms, source, residual).reshape(-1, len(score))
    spread = spread / (lagged.rows - lagged.removed - regressors) + errors.T @ errors
    return float(chdtrc(len(score), score @ np.linalg.solve(spread, score)))


def robust_test(lagged: LaggedStates, target: int, given: Sequence[Term], tried: Term) -> float:
    """The p-value of the states as observed, with the variance of the direction that shows most."""
    terms = [*given, tried, (target, 0)]
    weights = residual_weights(observed := lagged.observed(terms), lagged.width(given))
    source, residual = _white_parts(weights, lagged.width([tried]), observed)
    if not (cross := source.T @ observed @ residual).any():
        return 1.0
    left, sizes, right = np.linalg.svd(cross)
    leading = lagged.combine(terms, np.column_stack([residual @ right[0], source @ left[:, 0]]))
    errors, term = leading[:, lagged.used]
    # Or one huge shock would make up most of the variance, and hide a steady link.
    errors = np.clip(errors, -_CLIP, _CLIP)
    statistic = robust_score(errors, term, lagged.lags) * np.sum(sizes**2) / sizes[0] ** 2
    # Both series lack the same patterns, so they meet in fewer dimensions.
    return float(chdtrc(cross.size, statistic * (1 - lagged.removed / lagged.rows)))


def _white_parts(weights: Matrix, width: int, observed: Matrix) -> list[Matrix]:
    """The weights of the source's residuals and of the target's, each made white."""
    return [x @ whitening(x.T @ observed @ x, REPEATED) for x in np.hsplit(weights, [width])]


def _long_run_covariance(series: Matrix, sources: int, reach: int, rows: int) -> Matrix:
    """Of the products of a white source x and a white residual u, which are `series` stacked.

    It is built from their autocovariances, as for Gaussian series, and raised in each direction in
    which the products themselves vary more, as when both are restless at the same hour of the day.
    The products alone would give too noisy a covariance for a short record.
    """
    x, u = slice(sources), slice(sources, None)
    size = sources * (len(series) - sources)
    by_lag = np.zeros((reach, len(series), len(series)))
    for lag in range(1, reach + 1):
        by_lag[lag - 1] = series[:, lag:] @ series[:, :-lag].T / rows
    # Bartlett's formula for the covariance of two series' cross-covariances.
    later = np.einsum("kab,kij->aibj", by_lag[:, x, x], by_lag[:, u, u]).reshape(size, size)
    crossed = np.einsum("kaj,kib->aibj", by_lag[:, x, u], by_lag[:, u, x]).reshape(size, size)
    gaussian = np.eye(size) + later + later.T + crossed + crossed.T
    # White's heteroscedasticity-consistent estimate.
    sandwich = np.zeros((size, size))
    for chunk in np.array_split(series, series.shape[1] // _CHUNK + 1, axis=1):
        products = (chunk[x, None] * chunk[u]).reshape(size, -1)
        sandwich += products @ products.T / rows
    return _at_least(gaussian, _SMALLEST_LONG_RUN_VARIANCE) + _at_least(sandwich, 1) - np.eye(size)


def _at_least(covariance: Matrix, floor: float) -> Matrix:
    variances, directions = np.linalg.eigh(covariance)
    return (directions * np.maximum(variances, floor)) @ directions.T
