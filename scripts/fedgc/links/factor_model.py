"""Maximum-likelihood factor analysis of a correlation matrix, by Fisher scoring.

scikit-learn's iteration needs thousands of passes when a state is much larger than the noise, and
takes longer to import than a site's whole job.

A site's choice of states: how many, which mix of its sensors, and how noisy they are.

A message of states, for a process whose sensors measure the same few things, or in private.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtrc

from fedgc.core.arrays import Indices, Mask, Matrix, Vector, column_signs
from fedgc.core.privacy import Noise, PrivacyBudget, release_rows, system_noise
from fedgc.core.regression import (
    bartlett_test,
    block_edges,
    lagged_product,
    rows_since_break,
    whitening,
)
from fedgc.core.time_axis import SegmentClock
from fedgc.links.message import StateMessage

# As a share of a sensor's variance. At zero, that sensor's weight would be infinite.
_SMALLEST_NOISE = 1e-3
# Scoring needs few steps, so the cap only ends a fit that crawls.
_ITERATIONS = 60
_CONVERGED = 1e-9
# The information is singular where the factors leave some noises undetermined.
_DAMPING = 1e-9


@dataclass(frozen=True)
class Factors:
    """
    Attributes
    ----------
    noise : (sensors,) the diagonal of R
    weights : (sensors, order); ``y @ weights`` spans ``(CᵀR⁻¹C)⁻¹ CᵀR⁻¹ y``
    residual_weights : (sensors, sensors - order), blind to the states; they whiten the rest
    misfit : the likelihood-ratio statistic against a free covariance, per row
    """

    noise: Vector
    weights: Matrix
    residual_weights: Matrix
    misfit: float


def spare_equations(sensors: int, order: int) -> int:
    """The fit test's degrees of freedom. Below zero, the noise is not identified."""
    return ((sensors - order) ** 2 - sensors - order) // 2


def fit_factors(covariance: Matrix, order: int) -> Factors:
    """Fit ``covariance = C Cᵀ + R`` with `order` columns in C and a diagonal R."""
    # In units of what the other sensors leave unexplained, each noise lies between 0 and 1.
    precision = np.linalg.inv(covariance)
    unit = 1 / np.sqrt(np.diag(precision))
    precision = precision * np.outer(unit, unit)

    def decompose(noise: Vector) -> tuple[float, Vector, Matrix]:
        root = np.sqrt(noise)
        inverse_ratios, directions = np.linalg.eigh(precision * np.outer(root, root))
        ratios = 1 / np.maximum(inverse_ratios[order:], 1e-15)
        return float(np.sum(ratios - np.log(ratios) - 1)), ratios, directions / root[:, None]

    noise = np.full(len(unit), 1 - 0.5 * order / len(unit))
    misfit, ratios, directions = decompose(noise)
    for _ in range(_ITERATIONS):
        rest = directions[:, order:]
        ascent = rest**2 @ (ratios - 1)
        free = np.flatnonzero((noise > _SMALLEST_NOISE) | (ascent > 0))
        information = (rest[free] @ rest[free].T) ** 2
        step = np.zeros_like(noise)
        step[free] = np.linalg.solve(information + _DAMPING * np.eye(len(free)), ascent[free])
        step /= max(1.0, 2 * np.abs(step).max())
        for length in 0.5 ** np.arange(12):
            candidate = np.maximum(noise + length * step, _SMALLEST_NOISE)
            if (tried := decompose(candidate))[0] < misfit:
                break
        else:
            break
        gain = misfit - tried[0]
        noise, (misfit, ratios, directions) = candidate, tried
        if gain < _CONVERGED + 1e-5 * misfit:
            break
    weights = directions / unit[:, None]
    return Factors(noise * unit**2, weights[:, :order], weights[:, order:], misfit)


# Strict, so that chance seldom adds a state or rejects a model that is right.
_LEVEL = 1e-3
# With fewer, the test of fit strays from its χ² distribution.
_ROWS_PER_SENSOR = 5
# Fewer would give a rough spread of the noise's estimate, and shorter ones would be dependent.
_BLOCKS = 64
# What lasts longer is a sensor's own dynamics rather than noise, and innovations suit it better.
_LONGEST_NOISE_MEMORY = 24
# With this many times too much left at the longest lag, the shorter ones are not worth a pass.
_FAR_FROM_FADED = 8
# A sensor with this share of its variance to itself is no reading of the common states.
_LONE_SHARE = 0.9


@dataclass(frozen=True)
class SiteModel:
    """
    Attributes
    ----------
    weights : (sensors, states); the states are ``y @ weights``
    noise : (lags, states, states), the autocovariances of the states' noise from lag 0
    noise_errors : (terms, lags, states, states); the error of `noise` is a sum of these, each
        times a standard normal
    lone : how many of the states, the last, are single sensors that share little with the rest
    """

    weights: Matrix
    noise: Matrix
    noise_errors: Matrix
    lone: int = 0

    @property
    def is_redundant(self) -> bool:
        """With fewer sensors for each common state, a factor model fits many a plant by chance."""
        sensors, states = (size - self.lone for size in self.weights.shape)
        return sensors >= max(2 * states + 1, 4) and sensors > self.lone


@dataclass(frozen=True)
class Sensors:
    """Centred sensors of which none is a mix of the others, with their second moments."""

    values: Matrix
    depth: Indices
    covariance: Matrix
    lagged: Matrix

    @property
    def pairs(self) -> int:
        return max(int(np.count_nonzero(self.depth)), 1)

    def memory(self, weights: Matrix) -> Matrix:
        """The lag-1 covariance of ``y @ weights``."""
        return weights.T @ self.lagged @ weights


def with_moments(values: Matrix, depth: Indices, covariance: Matrix) -> Sensors:
    pairs = max(int(np.count_nonzero(depth)), 1)
    return Sensors(values, depth, covariance, lagged_product(values, depth, 1) / pairs)


def white_noise_model(sensors: Sensors, orders: range) -> SiteModel | None:
    """The fewest states that leave each sensor only noise without memory, if any do."""
    is_automatic = len(orders) > 1
    lowest = _dynamic_rank(sensors) if is_automatic else 0
    for factors in _fitting_factors(sensors, [order for order in orders if order >= lowest]):
        left = sensors.memory(factors.residual_weights)
        if _is_noise(sensors.pairs * np.sum(left**2), left.size):
            return _with_noise(sensors, factors, factors.weights, np.ones(len(factors.noise)), 1)
        # Memory that outlasts a spare state is the sensors' own, and more states will not take it.
        if factors.weights.shape[1] > lowest:
            break
    return None


def coloured_noise_model(sensors: Sensors, orders: range, most: int) -> SiteModel | None:
    """Common states plus noise with a short memory.

    Sensors that stand alone become states too, if that makes no more than `most` in all.
    """
    factors = next(iter(_fitting_factors(sensors, orders)), None)
    if factors is None:
        return None
    variances = np.diag(sensors.covariance)
    has_memory = ~_is_noise(sensors.pairs * (np.diag(sensors.lagged) / variances) ** 2, 1)
    lone = has_memory & (factors.noise > _LONE_SHARE * variances)
    order = factors.weights.shape[1]
    if order + lone.sum() > most or spare_equations(int((~lone).sum()), order) < 1:
        return None
    by_memory = np.argsort(np.diag(sensors.lagged))
    alone = np.eye(len(lone))[:, by_memory[lone[by_memory]]]
    weights = np.hstack([factors.weights * ~lone[:, None], alone])
    lags = _noise_memory(sensors, factors, weights[:, :order])
    if lags > _LONGEST_NOISE_MEMORY or np.linalg.matrix_rank(weights) < weights.shape[1]:
        return None
    return _with_noise(sensors, factors, weights, 1.0 * ~lone, lags)


def principal_components(sensors: Sensors, most: int) -> SiteModel:
    """The model of last resort: the largest components, taken to be free of noise."""
    weights = whitening(sensors.covariance)[:, :most]
    order = weights.shape[1]
    return SiteModel(weights, np.zeros((1, order, order)), np.zeros((0, 1, order, order)))


def _is_noise(statistic: ArrayLike, freedom: ArrayLike) -> Mask:
    return chdtrc(freedom, statistic) > _LEVEL


def _dynamic_rank(sensors: Sensors) -> int:
    """The number of lag-1 canonical correlations that Bartlett's test tells from zero."""
    correlations = np.linalg.svdvals(sensors.memory(whitening(sensors.covariance, 0.0)))
    return int(np.argmax([*(bartlett_test(correlations, sensors.pairs)[1] > _LEVEL), True]))


def _fitting_factors(sensors: Sensors, orders: Iterable[int]) -> Iterable[Factors]:
    rows, count = sensors.values.shape
    if rows < _ROWS_PER_SENSOR * count or count < 3 or _fits(sensors, _no_factors(sensors)):
        return
    for order in orders:
        if order >= count or spare_equations(count, order) < 0:
            return
        if _fits(sensors, factors := fit_factors(sensors.covariance, order)):
            yield factors


def _no_factors(sensors: Sensors) -> Factors:
    noise = np.diag(sensors.covariance)
    misfit = np.log(noise).sum() - np.linalg.slogdet(sensors.covariance).logabsdet
    return Factors(noise, np.zeros((len(noise), 0)), np.diag(noise**-0.5), float(misfit))


def _fits(sensors: Sensors, factors: Factors) -> bool:
    """The likelihood-ratio test, on the number of rows that the noise's memory leaves."""
    (rows, count), order = sensors.values.shape, factors.weights.shape[1]
    left = sensors.memory(factors.residual_weights)
    squared = min(max(np.sum(left**2) / len(left) - len(left) / rows, 0.0), 0.9)
    # Bartlett's small-sample factor, times the effective share of rows under AR(1) noise.
    effective = (rows - (2 * count + 4 * order + 11) / 6) * (1 - squared) / (1 + squared)
    return bool(_is_noise(effective * factors.misfit, max(spare_equations(count, order), 1)))


def _noise_estimator(sensors: Sensors, factors: Factors) -> tuple[Matrix, Matrix]:
    """Weights for residuals v, and M, where ``mean(v[t] v[t-k]) @ M`` is each noise's lag k."""
    root = np.sqrt(np.diag(np.linalg.inv(sensors.covariance)))
    rest = factors.residual_weights / root[:, None]
    precision = rest @ rest.T
    # No noise exceeds what the other sensors leave unexplained, which bounds its uncertainty.
    information = precision**2 + 8 / len(sensors.values) * np.eye(len(root))
    return root[:, None] * precision, np.linalg.inv(information) / root**2


def _noise_memory(sensors: Sensors, factors: Factors, weights: Matrix) -> int:
    """The number of lags, from 0, until the noise in the states has faded."""
    to_residuals, to_noise = _noise_estimator(sensors, factors)
    share = np.sum(weights**2, axis=1)
    faded = max(0.03, 2 / np.sqrt(len(sensors.values))) * (factors.noise @ share)

    def left(lag: int) -> float:
        sums = to_residuals.T @ lagged_product(sensors.values, sensors.depth, lag) @ to_residuals
        products = np.diag(sums) / sensors.pairs
        return float(abs(products @ to_noise @ share) / faded)

    # On most plants one look at the longest lag settles the matter.
    lags = range(1, _LONGEST_NOISE_MEMORY) if left(_LONGEST_NOISE_MEMORY) < _FAR_FROM_FADED else ()
    return 1 + next((lag for lag in lags if left(lag) < 1), _LONGEST_NOISE_MEMORY)


def _with_noise(
    sensors: Sensors, factors: Factors, weights: Matrix, is_noise: Vector, lags: int
) -> SiteModel:
    """Carry each sensor's noise over to the states, with its spread between blocks of time."""
    to_residuals, to_noise = _noise_estimator(sensors, factors)
    edges = block_edges(len(sensors.values), _BLOCKS)
    noise = np.empty((lags, len(is_noise)))
    errors = np.empty((len(edges) - 1, *noise.shape))
    products = np.zeros(errors.shape)
    for block, (start, stop) in zip(products, pairwise(edges), strict=True):
        first = max(start - lags, 0)
        residuals = to_residuals.T @ sensors.values[first:stop].T
        for lag in range(min(lags, stop)):
            own, depth = max(start, lag) - first, sensors.depth[max(start, lag) : stop]
            now = residuals[:, own:] * (depth >= lag) if lag else residuals[:, own:]
            block[lag] = np.vecdot(now, residuals[:, own - lag : stop - first - lag])
    for lag in range(lags):
        sums = products[:, lag] @ to_noise * is_noise
        counts = np.add.reduceat(sensors.depth >= lag, edges[:-1])
        total = max(counts.sum(), 1)
        noise[lag] = sums.sum(axis=0) / total
        errors[:, lag] = (sums - np.outer(counts, noise[lag])) / total
    noise[0] = factors.noise * is_noise
    outer = weights[:, :, None] * weights[:, None, :]
    return SiteModel(
        weights,
        np.tensordot(noise, outer, 1),
        _fewest(np.tensordot(errors, outer, 1)),
        int(np.count_nonzero(is_noise == 0)),
    )


def _fewest(terms: Matrix) -> Matrix:
    """The same covariance from no more terms than its rank."""
    _, sizes, directions = np.linalg.svd(terms.reshape(len(terms), -1), full_matrices=False)
    kept = sizes > 1e-9 * sizes[0]
    return (sizes[kept, None] * directions[kept]).reshape(-1, *terms.shape[1:])


# Only exact mixes go. Sensors that are merely alike are what tells the noise from the states.
_ROUNDING = 1e-11


def state_message(
    process: str,
    names: list[str],
    scaled: Matrix,
    clock: SegmentClock,
    orders: range,
    most: int,
    needed: bool,
) -> StateMessage | None:
    """States of unit covariance.

    If no factor model fits, they are principal components where `needed`, and else there are none.
    """
    correlation = scaled.T @ scaled / max(len(scaled), 1)
    if not (kept := _independent(correlation)):
        nothing = np.zeros((1, 0, 0))
        return StateMessage(
            process=process,
            sensors=[],
            states=scaled,
            clock=clock,
            noise=nothing,
            noise_errors=nothing[None][:0],
            loadings=correlation,
        )
    independent = scaled if len(kept) == scaled.shape[1] else scaled[:, kept]
    depth = rows_since_break(clock.segment)
    sensors = with_moments(independent, depth, correlation[np.ix_(kept, kept)])
    model = white_noise_model(sensors, orders) or coloured_noise_model(sensors, orders, most)
    if not needed and not (model and model.is_redundant):
        return None
    model = model or principal_components(sensors, orders[-1])
    # Unlike eigenvectors, a triangular whitening is unique and keeps the states in their order.
    basis = np.linalg.inv(
        np.linalg.cholesky(model.weights.T @ sensors.covariance @ model.weights)
    ).T
    loadings = correlation[:, kept] @ model.weights @ basis
    basis = basis * (signs := column_signs(loadings))
    return StateMessage(
        process=process,
        sensors=names,
        states=independent @ (model.weights @ basis),
        clock=clock,
        noise=basis.T @ model.noise @ basis,
        noise_errors=basis.T @ model.noise_errors @ basis,
        loadings=loadings * signs,
    )


def with_privacy(
    message: StateMessage, budget: PrivacyBudget, noise: Noise = system_noise, reach: int = 1
) -> StateMessage:
    """Clip the states and add noise. The estimates that the budget does not cover stay at home.

    `reach` is the most rows that one reading fills.
    """
    if message.order:
        release = release_rows(message.states, budget, noise, reach)
        added = release.noise_variance * np.eye(message.order)[None]
        message = replace(
            message,
            states=release.rows,
            noise=added,
            noise_errors=added[None][:0],
            loadings=np.zeros_like(message.loadings),
            added_variance=release.noise_variance,
        )
    return replace(message, epsilon=budget.epsilon, delta=budget.delta, charges_holds=True)


def _independent(covariance: Matrix) -> list[int]:
    """The columns left once each that is a mix of others is gone, whatever their order."""
    variances, directions = np.linalg.eigh(covariance)
    null = directions[:, variances < _ROUNDING]
    kept = list(range(len(covariance)))
    while null.shape[1] and (weight := np.sum(null**2, axis=1)).max() > 1e-6:
        # A total weighs more in its relation than any of its parts.
        worst = int(weight.argmax())
        kept.remove(worst)
        null = null - np.outer(null @ null[worst], null[worst]) / weight[worst]
    return kept
