"""How strong each link into one target is, with its interval and the sensors that show it.

With Q the covariance of the target's one-step prediction errors, and E what they would gain
without the source, the strength is ``1 - det Q / det(Q + E)``. No change of basis alters it, and
neither does a state that has no part in the link.

Signs that the model does not fit, each in words that an engineer can act on.

The score tests of one link, of which it must pass both.

One allows for the sensors' noise, without which a → b → c shows as a → c. The other needs no model
of the noise, and has the robust variance of the test on innovations.

From the sites' states to the evidence for every ordered pair.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from operator import attrgetter

import numpy as np
from scipy.special import chdtrc

from fedgc.core.arrays import Indices, Matrix, Vector, spectral_radius
from fedgc.core.messages import mapped
from fedgc.core.regression import (
    BLOCKS_T,
    NEGLIGIBLE,
    REPEATED,
    TIME_BLOCKS,
    affordable_lags,
    block_edges,
    regress,
    residual_weights,
    whitening,
)
from fedgc.core.time_axis import Aligned
from fedgc.links.evidence import (
    FEWEST_ROWS,
    WORTH_TESTING,
    Errors,
    LinkEvidence,
    Pair,
    Tested,
    couplings_among,
    judged_stretches,
    only_a_cycle,
    robust_score,
    too_short,
)
from fedgc.links.findings import Equation, Removed, TagPair
from fedgc.links.message import StateMessage
from fedgc.links.seasonal import Patterns, remove_possible_drift, remove_shared_patterns
from fedgc.links.state_model import (
    ROWS_PER_REGRESSOR,
    LaggedStates,
    Term,
    choose_terms,
    corrected_moments,
    feasible_noise,
    lag_weights,
    likeliest_lag,
    overstates_noise,
    usable_states,
)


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


# With more rows than this, states were dropped for another reason than the record's length.
_FEW_ROWS_PER_REGRESSOR = 20
# No model fits a long record exactly, so a warning needs a misfit that is both sure and sizeable.
_LEVEL = 1e-4
_NOTICEABLE_AUTOCORRELATION = 0.1
# A record should last this many times as long as its slowest disturbance.
_SETTLING_TIMES = 20
# Missed memory shows most in the first lags, and a sizeable one is plain in this many rows.
_ERROR_LAGS = 5
_MOST_ROWS = 20_000


def process_warnings(
    lagged: LaggedStates, process: int, message: StateMessage, fit: TargetFit
) -> list[str]:
    name, warnings = message.process, []
    if not lagged.processes[process].knows_its_noise:
        cause = f"The sensor noise of {name} is unknown"
        if message.knows_its_noise:
            cause = f"Other processes share what looked like sensor noise in {name}"
        warnings.append(f"{cause}, so its links may look weaker than they are.")
    order = lagged.orders[process]
    if order < message.order and lagged.rows < _FEW_ROWS_PER_REGRESSOR * len(lagged.values):
        warnings.append(f"There are too few rows for all of {name}'s states, so some are unused.")
    own = corrected_moments(lagged, [(process, 1), (process, 0)], order)
    slowest_pole = spectral_radius(residual_weights(own, order)[:order])
    if slowest_pole > max(1 - _SETTLING_TIMES / lagged.rows, 0.95):
        warnings.append(
            f"{name} wanders and barely settles within this record (a near unit root), so "
            "p-values and intervals are rough. A longer record would help."
        )
    return warnings + _target_warnings(lagged, name, fit)


def innovations(lagged: LaggedStates, fit: TargetFit) -> Matrix:
    """The errors of plain least squares. Corrected ones would share their regressors' noise."""
    weights = residual_weights(lagged.observed(fit.terms), lagged.width(fit.terms[:-1]))
    return _white_errors(lagged, fit, weights)


def _white_errors(lagged: LaggedStates, fit: TargetFit, weights: Matrix) -> Matrix:
    """(states, time) with orthonormal rows, over enough of the record to judge them."""
    errors = weights.T @ next(lagged.pieces(fit.terms, [slice(_MOST_ROWS)]))
    return whitening(errors @ errors.T, REPEATED * errors.shape[1]).T @ errors


def _target_warnings(lagged: LaggedStates, name: str, fit: TargetFit) -> list[str]:
    warnings = []
    # Sensor noise alone correlates the errors up to the longest lag, so later lags are judged.
    reach = max(lag + len(lagged.processes[m].noise) for m, lag in fit.terms)
    errors = _white_errors(lagged, fit, fit.residual)
    later = np.array([errors[:, k:] @ errors[:, :-k].T for k in range(reach, reach + _ERROR_LAGS)])
    if errors.size and _stands_out(later, errors.shape[1] / 2, _NOTICEABLE_AUTOCORRELATION):
        warnings.append(
            f"The errors in predicting {name} are not white: it has behaviour that the model "
            "misses, such as switching or a longer delay."
        )
    return warnings


def _stands_out(correlations: Matrix, rows: float, noticeable: float) -> bool:
    """Whether these matrices of correlations are both beyond chance and large enough to matter."""
    is_real = chdtrc(correlations.size, rows * np.sum(correlations**2)) < _LEVEL
    return bool(is_real and np.linalg.svdvals(correlations).max() > noticeable)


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


# Fewer than for innovations, since each lag brings all of a process's states as regressors.
_USUAL_LAGS = 12
_ROWS_PER_LAG = 15
# The lag that a pair was tested at joins the target's model if its p-value is below this.
_WORTH_MEASURING = 0.2
# It matches the 95% interval, which may leave out zero only where the test does.
_INTERVAL_LEVEL = 0.05
# States times lags. The matrix of their moments then takes about 130 MB.
_LARGEST_MOMENTS = 4000
_MOST_SENSORS_NAMED = 3


def state_evidence(
    messages: Sequence[StateMessage], aligned: Aligned, max_lag: int | None
) -> Tested:
    names, usable = [message.process for message in messages], np.count_nonzero(aligned.depth)
    if usable < (needed := max(FEWEST_ROWS, 2 * ROWS_PER_REGRESSOR * len(messages))):
        return Tested(obstacles=dict.fromkeys(names, too_short(int(usable), needed)))
    states = [message.states[aligned.rows[message.process]] for message in messages]
    plain, patterns = remove_shared_patterns(states, aligned.step, aligned.depth)
    lagged = lagged_states(messages, aligned, plain, patterns, max_lag)
    testable = [m for m, order in enumerate(lagged.orders) if order]
    obstacles: dict[str | Pair, str] = {
        name: only_a_cycle(name) for m, name in enumerate(names) if m not in testable
    }
    if len(testable) < 2:
        return Tested(obstacles=obstacles)
    # A process that cannot tell its drift from its noise is helped in that by any other that
    # shares the drift. Its links must also hold with all that could be drift taken out.
    drift_free, known = None, [names[m] for m in testable if lagged.processes[m].knows_its_noise]
    if len(known) < len(testable):
        steady = remove_possible_drift(states, aligned.step, aligned.depth, patterns)
        drift_free = lagged_states(messages, aligned, *steady, max_lag)
    into = partial(_links_into, lagged, drift_free, testable)
    tests, fits = (
        dict(zip(testable, each, strict=True))
        for each in zip(*mapped(into, testable, "testing links", unit="process"), strict=True)
    )
    errors = {m: innovations(lagged, fits[m]) for m in testable}
    evidence = {}
    for source, target in ((s, t) for s in testable for t in testable if s != t):
        pair = names[source], names[target]
        if source not in tests[target]:
            obstacles[pair] = f"Other processes repeat all of {pair[0]}, so its part is unknown."
            continue
        (lag, p_value), effect = tests[target][source], fits[target].effects[source]
        sources = _most_involved(messages[source].sensors, effect.source_shares)
        targets = _most_involved(messages[target].sensors, effect.target_shares)
        share = float(effect.target_shares.max())
        tags = [TagPair(s, t, lag, share, p_value) for s in sources[:1] for t in targets[:1]]
        together = float(np.linalg.svdvals(errors[source] @ errors[target].T).max(initial=0))
        leads = None if len(known) == len(testable) else False
        evidence[pair] = LinkEvidence(
            p_value=p_value,
            strength=partial(attrgetter("strength", "low", "high"), effect),
            plain_strength=effect.strength,
            lag=lag,
            tags=tags,
            source_sensors=sources,
            target_sensors=targets,
            leads=leads,
            together=together,
            method="states",
        )
    removed = Removed(
        patterns.period if patterns.period > 1 else None,
        [1 / frequency for frequency in patterns.lines],
        1 + patterns.waves,
        len(patterns.level_starts),
    )
    return Tested(
        evidence,
        obstacles,
        dict(zip(names, lagged.orders, strict=True)),
        known,
        {names[m]: process_warnings(lagged, m, messages[m], fits[m]) for m in testable},
        {names[m]: _equation(lagged, names, fits[m]) for m in testable},
        lagged.rows,
        lagged.lags,
        removed,
        couplings=couplings_among(_errors(lagged, m, messages[m], fits[m]) for m in testable),
    )


def lagged_states(
    messages: Sequence[StateMessage],
    aligned: Aligned,
    plain: list[Matrix],
    patterns: Patterns,
    max_lag: int | None,
) -> LaggedStates:
    orders = np.array([message.order for message in messages])
    most_lags = min(max_lag or _USUAL_LAGS, _LARGEST_MOMENTS // orders.sum())
    lags = affordable_lags(aligned.depth, most_lags, _ROWS_PER_LAG)
    room = (np.count_nonzero(aligned.depth >= lags) - patterns.terms) // ROWS_PER_REGRESSOR
    most = max([1, *(k for k in range(1, orders.max() + 1) if np.minimum(orders, k).sum() <= room)])
    processes = [
        usable_states(message, states, aligned.depth, patterns.terms, most)
        for message, states in zip(messages, plain, strict=True)
    ]
    lagged = LaggedStates(processes, aligned.depth, lags, patterns.terms)
    if wrong := [m for m, p in enumerate(processes) if p.order and overstates_noise(lagged, m)]:
        revised = [p.with_unknown_noise() if m in wrong else p for m, p in enumerate(processes)]
        lagged = replace(lagged, processes=revised)
    return lagged


def _links_into(
    lagged: LaggedStates, drift_free: LaggedStates | None, testable: list[int], target: int
) -> tuple[dict[int, tuple[int, float]], TargetFit]:
    """Each testable source's lag and p-value, and the target's fit with every likely link."""
    chosen, tests = choose_terms(lagged, target), {}
    for source in (m for m in testable if m != target):
        given = [term for term in chosen if term[0] != source]
        if is_repeated(lagged, given, (source, 1)):
            continue
        lag = likeliest_lag(lagged, source, target, given)
        if (p_value := score_test(lagged, target, given, (source, lag))) < WORTH_TESTING:
            p_value = max(p_value, robust_test(lagged, target, given, (source, lag)))
        if drift_free is not None:
            p_value = max(p_value, _test_without_drift(drift_free, target, given, (source, lag)))
        # Šidák's correction, for having looked at every lag.
        survival = np.log1p(-p_value) if p_value < 1 else -np.inf
        tests[source] = lag, float(-np.expm1(survival / lag_weights(lagged.lags)[lag - 1]))
    likely = [(m, lag) for m, (lag, p_value) in tests.items() if p_value < _WORTH_MEASURING]
    evident = [m for m, (_, p_value) in tests.items() if p_value < _INTERVAL_LEVEL]
    return tests, fit_target(lagged, target, list(dict.fromkeys(chosen + likely)), evident)


def _test_without_drift(
    drift_free: LaggedStates, target: int, given: list[Term], tested: Term
) -> float:
    """Only ever a veto: taking out slow waves leaks the future, which makes false links too."""
    given = [term for term in given if drift_free.orders[term[0]]]
    is_left = drift_free.orders[target] and drift_free.orders[tested[0]]
    if not is_left or is_repeated(drift_free, given, tested):
        return 1.0
    return score_test(drift_free, target, given, tested)


def _errors(lagged: LaggedStates, process: int, message: StateMessage, fit: TargetFit) -> Errors:
    """The states' errors as the sensors nearest to them show them. Private ones have no names."""
    weights = residual_weights(lagged.observed(fit.terms), lagged.width(fit.terms[:-1]))
    stretches, loadings = judged_stretches(len(lagged.used)), lagged.processes[process].loadings
    pieces = zip(lagged.pieces(fit.terms, stretches), stretches, strict=True)
    errors = weights.T @ np.hstack([piece[:, lagged.used[rows]] for piece, rows in pieces])
    if not loadings.any():
        return Errors(message.process, [""] * len(errors), errors)
    nearest = np.unique(np.abs(loadings).argmax(axis=0))
    return Errors(
        message.process, [message.sensors[i] for i in nearest], loadings[nearest] @ errors
    )


def _most_involved(sensors: list[str], shares: Vector) -> list[str]:
    """The first few, without those that show under half as much as the best."""
    ranked = sorted(zip(-shares.round(9), sensors, strict=True))[:_MOST_SENSORS_NAMED]
    return [name for share, name in ranked if share < 0 and share <= ranked[0][0] / 2]


def _equation(lagged: LaggedStates, names: list[str], fit: TargetFit) -> Equation:
    """The fit in terms of the states as they were sent."""
    *past, (target, _) = fit.terms
    bases = [lagged.processes[m].basis for m, _ in past]
    slopes = np.split(-fit.residual, np.cumsum([basis.shape[1] for basis in bases]))
    slopes = [basis @ each for basis, each in zip(bases, slopes, strict=False)]
    terms = [(m, i, lag) for m, lag in past for i in range(len(lagged.processes[m].basis))]
    owners, series, onsets = np.transpose(terms)
    as_sent = np.vstack(slopes) @ np.linalg.pinv(lagged.processes[target].basis)
    return Equation([names[m] for m in owners], series, onsets, np.zeros(len(terms)), as_sent)
