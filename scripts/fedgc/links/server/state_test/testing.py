"""From the sites' states to the evidence for every ordered pair."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter

import numpy as np

from fedgc.core.arrays import Matrix, Vector
from fedgc.core.messages import mapped
from fedgc.core.regression import affordable_lags, residual_weights
from fedgc.core.time_axis import Aligned
from fedgc.links.findings import Equation, Removed, TagPair
from fedgc.links.message import StateMessage
from fedgc.links.server.couplings import Errors, couplings_among, judged_stretches
from fedgc.links.server.evidence import (
    FEWEST_ROWS,
    LinkEvidence,
    Pair,
    Tested,
    only_a_cycle,
    too_short,
)
from fedgc.links.server.robust_score import WORTH_TESTING
from fedgc.links.server.state_test import misfit_warnings as misfit
from fedgc.links.server.state_test.cycles.patterns import Patterns
from fedgc.links.server.state_test.cycles.removal import (
    remove_possible_drift,
    remove_shared_patterns,
)
from fedgc.links.server.state_test.lag_choice import (
    ROWS_PER_REGRESSOR,
    choose_terms,
    lag_weights,
    likeliest_lag,
)
from fedgc.links.server.state_test.lagged_states import LaggedStates, Term, overstates_noise
from fedgc.links.server.state_test.score_test import is_repeated, robust_test, score_test
from fedgc.links.server.state_test.strength import TargetFit, fit_target
from fedgc.links.server.state_test.usable_states import usable_states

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
    errors = {m: misfit.innovations(lagged, fits[m]) for m in testable}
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
        {names[m]: misfit.process_warnings(lagged, m, messages[m], fits[m]) for m in testable},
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
