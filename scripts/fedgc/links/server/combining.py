"""The server's work: from the sites' messages to a verdict on every ordered pair."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import permutations

import numpy as np

from fedgc.core.arrays import Indices, Matrix
from fedgc.core.errors import FedGCError
from fedgc.core.progress import progress
from fedgc.links.cycles.patterns import Patterns
from fedgc.links.cycles.removal import remove_possible_drift, remove_shared_patterns
from fedgc.links.message import Message
from fedgc.links.server import misfit_warnings as diagnostics
from fedgc.links.server.alignment import Aligned, align
from fedgc.links.server.lag_choice import (
    ROWS_PER_REGRESSOR,
    choose_terms,
    lag_weights,
    likeliest_lag,
)
from fedgc.links.server.lagged_states import LaggedStates, Term, overstates_noise
from fedgc.links.server.score_test import is_repeated, q_values, score_test
from fedgc.links.server.shift_test import Spectra, shift_test
from fedgc.links.server.strength import Effect, TargetFit, fit_target
from fedgc.links.server.usable_states import usable_states
from fedgc.links.settings import EdgeSettings

_FEWEST_ROWS = 30
_ROWS_PER_LAG = 15
# The lag that a pair was tested at joins the target's model if its p-value is below this.
_WORTH_MEASURING = 0.2
_INTERVAL_LEVEL = 0.05
_LARGEST_MOMENTS = 4000
_NOTHING_TO_TEST = (
    "No sensor of {} varies, but as a fixed cycle or ramp, or as a copy of other columns."
)


@dataclass(frozen=True)
class Edge:
    """One ordered pair. An untestable one has no `effect`, and its warnings say why."""

    source: int
    target: int
    warnings: list[str]
    effect: Effect | None = None
    lag: int | None = None
    p_value: float = np.nan
    q_value: float = np.nan
    detected: bool = False

    @property
    def status(self) -> str:
        return "untestable" if self.effect is None else "doubtful" if self.warnings else "ok"


@dataclass(frozen=True)
class StateFindings:
    """
    Attributes
    ----------
    edges : every ordered pair, by source and then by target
    process_warnings : for each message, what casts doubt on all its links
    interval : seconds between rows, or None without a clock
    lagged : None if nothing could be tested
    """

    edges: list[Edge]
    process_warnings: list[list[str]]
    warnings: list[str]
    interval: float | None
    patterns: Patterns = field(default_factory=Patterns)
    lagged: LaggedStates | None = None


def combine(
    messages: Sequence[Message], settings: EdgeSettings, offsets: Sequence[str] = ()
) -> StateFindings:
    """Test and measure each link, conditional on all other processes.

    `offsets` are warnings about clocks that were lined up before the messages were made.
    """
    names = [message.process for message in messages]
    if len(names) < 2 or len(set(names)) < len(names):
        raise FedGCError(
            f"Links need two or more processes with different names, not {', '.join(names)}."
        )
    active = [m for m, message in enumerate(messages) if message.order]
    obstacles = {m: _NOTHING_TO_TEST.format(x) for m, x in enumerate(names) if m not in active}
    if len(active) < 2:
        return _nothing_testable(len(names), obstacles)
    aligned = align({names[m]: messages[m].clock for m in active})
    states = [messages[m].states[rows] for m, rows in zip(active, aligned.rows, strict=True)]
    offsets = [*offsets, *aligned.offsets]
    usable = np.count_nonzero(aligned.depth)
    if usable < (needed := max(_FEWEST_ROWS, 2 * ROWS_PER_REGRESSOR * len(active))):
        reason = f"Only {usable} rows follow another without a break, and a test needs {needed}."
        return _nothing_testable(len(names), dict.fromkeys(range(len(names)), reason))
    plain, patterns = remove_shared_patterns(states, aligned.step, aligned.depth)
    lagged = _lagged_states(messages, active, aligned, plain, patterns, settings.max_lag)
    obstacles |= {
        m: f"{names[m]} only follows a fixed cycle or ramp, which no test can link."
        for m in active
        if not lagged.orders[m]
    }
    if len(names) - len(obstacles) < 2:
        return _nothing_testable(len(names), obstacles)
    # A process that cannot tell its drift from its noise is helped in that by any other that
    # shares the drift. Its links must also hold with all that could be drift taken out.
    drift_free = None
    if not all(lagged.processes[m].knows_its_noise for m in active if m not in obstacles):
        removed = remove_possible_drift(states, aligned.step, aligned.depth, patterns)
        drift_free = _lagged_states(messages, active, aligned, *removed, settings.max_lag)
    edges, own_warnings = _all_edges(lagged, drift_free, messages, obstacles)
    warnings = [*offsets, *aligned.warnings]
    if lagged.lags < settings.max_lag:
        warnings.append(f"The record allows delays of up to {lagged.lags} samples only.")
    edges = _with_verdicts(edges, settings.fdr)
    links = {(edge.source, edge.target) for edge in edges if edge.detected}
    unsure = {m: names[m] for m in active if not lagged.processes[m].knows_its_noise}
    for i, edge in enumerate(edges):
        detours = diagnostics.detour_warnings(edge.source, edge.target, links, unsure)
        edges[i] = replace(edge, warnings=[*edge.warnings, *detours, *offsets])
    return StateFindings(edges, own_warnings, warnings, aligned.interval, patterns, lagged)


def _nothing_testable(count: int, obstacles: dict[int, str]) -> StateFindings:
    edges = [_untestable(*pair, obstacles) for pair in permutations(range(count), 2)]
    return StateFindings(
        edges, [[obstacles[m]] if m in obstacles else [] for m in range(count)], [], None
    )


def _untestable(source: int, target: int, obstacles: dict[int, str]) -> Edge:
    reasons = [obstacles[m] for m in (source, target) if m in obstacles]
    return Edge(source, target, list(dict.fromkeys(reasons)))


def _lagged_states(
    messages: Sequence[Message],
    active: list[int],
    aligned: Aligned,
    plain: list[Matrix],
    patterns: Patterns,
    max_lag: int,
) -> LaggedStates:
    by_process = dict(zip(active, plain, strict=True))
    orders = np.array([message.order for message in messages])
    lags = _affordable_lags(aligned.depth, min(max_lag, _LARGEST_MOMENTS // orders.sum()))
    room = (np.count_nonzero(aligned.depth >= lags) - patterns.terms) // ROWS_PER_REGRESSOR
    most = max([1, *(k for k in range(1, orders.max() + 1) if np.minimum(orders, k).sum() <= room)])
    absent = np.zeros((len(aligned.depth), 0))
    processes = [
        usable_states(message, by_process.get(m, absent), aligned.depth, patterns.terms, most)
        for m, message in enumerate(messages)
    ]
    lagged = LaggedStates(processes, aligned.depth, lags, patterns.terms)
    if wrong := [m for m in active if processes[m].order and overstates_noise(lagged, m)]:
        revised = [p.with_unknown_noise() if m in wrong else p for m, p in enumerate(processes)]
        lagged = replace(lagged, processes=revised)
    return lagged


def _affordable_lags(depth: Indices, most: int) -> int:
    """Each lag costs a row at the start of every segment, and most rows should stay."""
    pairs = int(np.count_nonzero(depth))
    reaching = np.cumsum(np.bincount(np.minimum(depth, most))[::-1])[::-1]
    return max(min(int(np.flatnonzero(reaching >= 0.6 * pairs)[-1]), pairs // _ROWS_PER_LAG), 1)


def _all_edges(
    lagged: LaggedStates,
    drift_free: LaggedStates | None,
    messages: Sequence[Message],
    obstacles: dict[int, str],
) -> tuple[list[Edge], list[list[str]]]:
    names = [message.process for message in messages]
    testable = [m for m in range(len(names)) if m not in obstacles]
    spectra = Spectra(lagged)
    tests, fits = {}, {}
    for target in progress(testable, "testing links", unit="process"):
        tests[target], fits[target] = _links_into(spectra, drift_free, target, testable)
    errors = {m: diagnostics.surprises(lagged, fits[m]) for m in testable}
    own = {m: diagnostics.process_warnings(lagged, m, messages[m]) for m in testable}
    into = {m: diagnostics.target_warnings(lagged, names[m], fits[m]) for m in testable}

    def edge(source: int, target: int) -> Edge:
        if source in obstacles or target in obstacles:
            return _untestable(source, target, obstacles)
        if source not in tests[target]:
            reason = f"Other processes repeat all of {names[source]}, so its own part is unknown."
            return Edge(source, target, [reason])
        pair = (names[source], names[target])
        together = diagnostics.coincidence_warnings(pair, errors[source], errors[target])
        effect = fits[target].effects[source]
        warnings = [*own[source], *own[target], *into[target], *together]
        return Edge(source, target, warnings, effect, *tests[target][source])

    return (
        [edge(*pair) for pair in permutations(range(len(names)), 2)],
        [[obstacles[m]] if m in obstacles else own[m] + into[m] for m in range(len(names))],
    )


def _links_into(
    spectra: Spectra, drift_free: LaggedStates | None, target: int, testable: list[int]
) -> tuple[dict[int, tuple[int, float]], TargetFit]:
    """Each testable source's lag and p-value, and the target's fit with every likely link."""
    lagged = spectra.lagged
    chosen, tests = choose_terms(lagged, target), {}
    for source in (m for m in testable if m != target):
        given = [term for term in chosen if term[0] != source]
        if is_repeated(lagged, given, (source, 1)):
            continue
        lag = likeliest_lag(lagged, source, target, given)
        p_value = max(
            score_test(lagged, target, given, (source, lag)),
            shift_test(spectra, target, given, (source, lag)),
        )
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


def _with_verdicts(edges: list[Edge], fdr: float) -> list[Edge]:
    tested = [i for i, edge in enumerate(edges) if edge.effect]
    adjusted = dict(
        zip(tested, q_values(np.array([edges[i].p_value for i in tested])), strict=True)
    )
    return [
        replace(edge, q_value=adjusted[i], detected=bool(adjusted[i] < fdr))
        if edge.effect
        else edge
        for i, edge in enumerate(edges)
    ]
