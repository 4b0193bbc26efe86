"""Each method's p-value for every ordered pair, and its estimate of A.

Turning p-values and the known links into the rates that the calibration reports.

What the estimator should find in a simulated plant, worked out from its matrices alone.

False links, power, coverage and accuracy on random plants whose links are known.

Firm links, detections and false ones, on plant-like records whose links are known.

False links on a real record: processes taken from different times can have none.

The calibration's table boiled down to a Markdown page.

Whether strengths, gains and delays are right on systems where they are known exactly.
"""

import warnings
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import permutations, product
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from fedgc.core.arrays import Indices, Matrix, block_slices
from fedgc.core.messages import FedGCError, progress
from fedgc.core.regression import rows_since_break
from fedgc.core.time_axis import SegmentClock
from fedgc.links.findings import Findings, Link
from fedgc.links.gains import from_record
from fedgc.links.grades import q_values
from fedgc.links.message import StateMessage
from fedgc.links.server import conclude
from fedgc.links.site import site_message
from fedgc.plant import find_links
from fedgc.reading.record import Record
from fedgc.settings import EdgeSettings
from fedgc.studies.plants import FAMILIES, SYSTEMS, Case, Network, random_network, record_of

PValues = dict[tuple[int, int], float]

DIRECT, FEDGC, VAR, PCMCI = "direct estimator", "FedGC", "pooled VAR", "PCMCI"
# BIC fits the whole model once for each order, so this bounds the time.
_MOST_VAR_LAGS = 10


def numbered_record(sensors: Sequence[Matrix], clock: SegmentClock | None = None) -> Record:
    """Processes and sensors are named by their numbers."""
    clock = clock or SegmentClock.unbroken(len(sensors[0]))
    names = {str(m): list(map(str, range(part.shape[1]))) for m, part in enumerate(sensors)}
    return Record(np.hstack(sensors), names, clock.segment, clock.step, None)


def direct(sensors: Sequence[Matrix], clock: SegmentClock | None = None) -> Findings:
    """The estimator with its default settings."""
    return find_links(numbered_record(sensors, clock), EdgeSettings())


def by_number(findings: Findings) -> dict[tuple[int, int], Link]:
    return {(int(link.source), int(link.target)): link for link in findings.links}


def pooled_var(sensors: Sequence[Matrix], lags: int | None) -> PValues:
    """statsmodels' VAR of all sensors, with a Wald test of each block. BIC picks unset `lags`.

    Its own ``test_causality`` builds the covariance of every coefficient, which takes gigabytes at
    100 sensors. That covariance is a Kronecker product, so the same statistic needs only blocks.
    """
    from scipy.special import chdtrc
    from statsmodels.tsa.api import VAR as Autoregression

    model = Autoregression(values := np.hstack(sensors))
    if lags is None:
        most = int(np.clip(len(values) // (10 * values.shape[1]), 1, _MOST_VAR_LAGS))
        lags = min(range(1, most + 1), key=lambda order: _bic(model.fit(order)))
    fit = model.fit(lags)
    inverse = np.linalg.pinv(fit.endog_lagged.T @ fit.endog_lagged, hermitian=True)
    columns = _columns(sensors)
    p_values = {}
    for source, target in permutations(range(len(sensors)), 2):
        rows = (1 + columns[source] + fit.neqs * np.arange(lags)[:, None]).ravel()
        block = fit.params[np.ix_(rows, columns[target])]
        left = np.linalg.lstsq(inverse[np.ix_(rows, rows)], block)[0]
        right = np.linalg.lstsq(fit.sigma_u[np.ix_(columns[target], columns[target])], block.T)[0]
        p_values[source, target] = float(chdtrc(block.size, np.sum(left * right.T)))
    return p_values


def _bic(fit: Any) -> float:
    """statsmodels' own fails where a sensor is an exact function of the past."""
    variances = np.maximum(np.linalg.eigvalsh(fit.sigma_u_mle), 1e-12)
    return float(np.log(variances).sum() + fit.params.size * np.log(fit.nobs) / fit.nobs)


def pcmci(sensors: Sequence[Matrix], lags: int | None) -> PValues:
    """tigramite's PCMCI on all sensors. A pair's p-value is its smallest, by Bonferroni."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # It warns of each optional library that it does not find.
        from tigramite.data_processing import DataFrame
        from tigramite.independence_tests.parcorr import ParCorr
        from tigramite.pcmci import PCMCI as Search

    search = Search(DataFrame(np.hstack(sensors)), ParCorr(), verbosity=0)
    found = search.run_pcmci(tau_min=1, tau_max=lags, pc_alpha=0.05)["p_matrix"][:, :, 1:]
    columns = _columns(sensors)
    blocks = {
        (source, target): found[np.ix_(columns[source], columns[target])]
        for source, target in permutations(range(len(sensors)), 2)
    }
    return {pair: min(float(block.min()) * block.size, 1.0) for pair, block in blocks.items()}


PEERS: dict[str, Callable[[Sequence[Matrix], int | None], PValues]] = {
    VAR: pooled_var,
    PCMCI: pcmci,
}


def varying(values: Matrix) -> Matrix:
    """The peers refuse a column that stands still in what they regress on."""
    return values[:, (np.ptp(values[1:], axis=0) > 0) & (np.ptp(values[:-1], axis=0) > 0)]


def _columns(sensors: Sequence[Matrix]) -> list[Indices]:
    return [np.arange(s.start, s.stop) for s in block_slices(part.shape[1] for part in sensors)]


_LEVEL = 0.05


@dataclass
class Tally:
    """One method's outcomes in one case. Each list holds one entry for each pair, or draw."""

    draws: int = 0
    outcomes: dict[str, list[float]] = field(default_factory=dict)

    def add(self, measure: str, outcome: float) -> None:
        self.outcomes.setdefault(measure, []).append(float(outcome))

    def add_draw(
        self, p_values: Mapping[tuple[int, int], float], links: Collection[tuple[int, int]]
    ) -> None:
        """An untestable pair has a p-value of NaN: it is a missed link, and no true negative."""
        self.draws += 1
        tested = {pair: p for pair, p in p_values.items() if not np.isnan(p)}
        adjusted = zip(tested, q_values(np.array(list(tested.values()))), strict=True)
        detected = {pair for pair, q in adjusted if q < _LEVEL}
        indirect = {(a, d) for a, b in links for c, d in links if b == c}
        for pair in p_values:
            self.add("untestable", pair not in tested)
            if pair in links:
                self.add("power", pair in detected)
            elif pair in tested:
                self.add("false_positives", tested[pair] < _LEVEL)
                if pair in indirect:
                    self.add("indirect_false_positives", tested[pair] < _LEVEL)
        for pair in detected:
            self.add("detected_true", pair in links)
        self.add("false_discoveries", len(detected - set(links)) / max(len(detected), 1))

    def summary(self) -> Iterator[dict[str, Any]]:
        for measure, outcomes in self.outcomes.items():
            average = np.median if measure.endswith("error") else np.mean
            value = float(average(outcomes))
            yield {"draws": self.draws, "measure": measure, "value": value, "of": len(outcomes)}


def true_strength(network: Network, source: int, target: int) -> float:
    """``1 - det Q / det(Q + E)``, with Q the error in predicting the target's measured states."""
    plant, delay, size = network.plant, network.case.delay, len(network.plant.A)
    whole, states = network.companion, block_slices(plant.state_dims)
    noise = np.linalg.inv(plant.C.T @ np.linalg.solve(plant.R, plant.C))
    # The regressors are every process at lag 1, and the target's own sources at the delay.
    owner = np.tile(np.repeat(np.arange(len(states)), plant.state_dims), delay)
    lag = np.repeat(np.arange(1, delay + 1), size)
    drives = np.isin(owner, [n for n, m in network.links if m == target])
    used = (lag == 1) | (drives & (lag == delay))
    row, own = whole.A[states[target]], owner[used] == source
    precision = np.linalg.inv(whole.state_covariance[np.ix_(used, used)])
    effect = row[:, used][:, own]
    E = effect @ np.linalg.solve(precision[np.ix_(own, own)], effect.T)

    error = np.hstack([np.eye(size)[states[target]], -row])
    apart = np.abs(np.subtract.outer(np.arange(delay + 1), np.arange(delay + 1)))
    noises = np.kron(network.case.noise_memory**apart, noise)
    Q = plant.Q[states[target], states[target]] + error @ noises @ error.T
    return float(1 - np.linalg.det(Q) / np.linalg.det(Q + E))


def block_errors(network: Network, estimate: Matrix, bases: list[Matrix]) -> list[float]:
    """Each link's error over its norm, after bringing an estimate of A into the true basis.

    ``bases[m]`` takes process m's true states to the estimated ones.
    """
    states, change = block_slices(network.plant.state_dims), block_diag(*bases)
    aligned = np.linalg.pinv(change) @ estimate @ change
    blocks = [(states[target], states[source]) for source, target in network.links]
    A = network.plant.A
    return [float(np.linalg.norm((aligned - A)[b]) / np.linalg.norm(A[b])) for b in blocks]


# From a plant and its sensors: an estimate of A, and each process's change of basis.
Estimator = Callable[[Network, list[Matrix]], tuple[Matrix, list[Matrix]] | None]

_ROWS = 5000
# So long that what is left of an estimate's error is mostly its bias.
_LONG_ROWS = 200_000
# PCMCI takes minutes on a larger plant.
_MOST_SENSORS_FOR_PCMCI = 24


def cases_of(topology: str) -> Iterator[tuple[str, Case]]:
    """Each case with the name of its family: the full grid, then three harder kinds of plant."""
    for noise, tail, pole in product((0.1, 1.0), ("gaussian", "heavy"), (0.9, 0.99)):
        yield "standard", Case(topology, noise, tail, pole)
    hard = Case(topology, 1.0, "gaussian", 0.99)
    yield "fewest sensors", replace(hard, fewest_sensors=True)
    yield "autocorrelated noise", replace(hard, noise_memory=0.5)
    yield "delay of 5", replace(hard, noise=0.1, delay=5)


def generator(seed: int, label: object, draw: int) -> np.random.Generator:
    """Each draw has its own stream, so that more draws or more cases leave the others alone."""
    return np.random.default_rng([seed, zlib.crc32(repr(label).encode()), draw])


def measure_case(case: Case, systems: Mapping[str, int], seed: int) -> dict[str, Tally]:
    """Run each method on the first ``systems[method]`` plants that it can afford."""
    tallies: dict[str, Tally] = defaultdict(Tally)
    for draw in range(systems[DIRECT]):
        rng = generator(seed, case, draw)
        network = random_network(case, rng)
        sensors = record_of(network, _ROWS, rng)
        _score_direct(tallies[DIRECT], network, sensors)
        for peer in (peer for peer in PEERS if tallies[peer].draws < systems.get(peer, 0)):
            if peer != PCMCI or len(network.plant.C) <= _MOST_SENSORS_FOR_PCMCI:
                tallies[peer].add_draw(PEERS[peer](sensors, case.delay), network.links)
    return tallies


def _score_direct(tally: Tally, network: Network, sensors: list[Matrix]) -> None:
    edges = by_number(direct(sensors))
    tally.add_draw({pair: edge.p_value for pair, edge in edges.items()}, network.links)
    for edge in edges.values():
        tally.add("doubtful", edge.status == "doubtful")
    for link in network.links:
        found, truth = edges[link], true_strength(network, *link)
        tally.add("coverage", found.strength_low <= truth <= found.strength_high)


def measure_accuracy(
    case: Case, systems: int, seed: int, rivals: Mapping[str, Estimator]
) -> dict[str, Tally]:
    """The error of each link's block of A on long records."""
    estimators = {DIRECT: _direct_transition, **rivals}
    tallies = {method: Tally(draws=systems) for method in estimators}
    for draw in range(systems):
        rng = generator(seed, case, draw)
        network = random_network(case, rng)
        sensors = record_of(network, _LONG_ROWS, rng)
        for method, estimate in estimators.items():
            found = estimate(network, sensors)
            for error in block_errors(network, *found) if found else [1.0] * len(network.links):
                tallies[method].add("block_error", error)
    return tallies


def _direct_transition(
    network: Network, sensors: list[Matrix]
) -> tuple[Matrix, list[Matrix]] | None:
    """None if some process sent no states, so that there is no A."""
    record, plant, bases = numbered_record(sensors), network.plant, list[Matrix]()
    messages = [site_message(record.only(name), EdgeSettings()) for name in record.processes]
    blocks = zip(block_slices(plant.sensor_dims), block_slices(plant.state_dims), strict=True)
    for message, own, block in zip(messages, sensors, blocks, strict=True):
        if not isinstance(message, StateMessage):
            return None
        # The states are exact mixes of the sensors, so a regression gives their weights back.
        bases.append(np.linalg.lstsq(own - own.mean(axis=0), message.states)[0].T @ plant.C[block])
    states = block_slices(map(len, bases))
    A = np.zeros((states[-1].stop,) * 2)
    for target, equation in conclude(messages, EdgeSettings())[0].equations.items():
        places = equation.series + [states[int(source)].start for source in equation.processes]
        is_first = equation.onsets == 1
        A[states[int(target)], places[is_first]] = equation.slopes[is_first].T
    return A, bases


_KNOWN_ROWS = 5000
# PCMCI's time grows with the square of sensors times lags.
_PCMCI_LAGS, _MOST_KNOWN_SENSORS_FOR_PCMCI = 5, 24


def measure_family(family: str, runs: Mapping[str, int], seed: int) -> dict[str, Tally]:
    tallies: dict[str, Tally] = defaultdict(Tally)
    for draw in progress(range(runs[DIRECT]), family, leave=False, unit="plant"):
        sensors, links = FAMILIES[family](_KNOWN_ROWS, generator(seed, family, draw))
        add_plant(tallies, sensors, links, runs)
    return tallies


def add_plant(
    tallies: Mapping[str, Tally],
    sensors: Sequence[Matrix],
    links: Collection[tuple[int, int]],
    runs: Mapping[str, int],
    clock: SegmentClock | None = None,
) -> None:
    """Score each method that has runs left. The peers know nothing of the clock's breaks."""
    found, tally = by_number(direct(sensors, clock)), tallies[DIRECT]
    tally.add_draw({pair: link.p_value for pair, link in found.items()}, links)
    for pair, link in found.items():
        tally.add("doubtful", link.status == "doubtful")
        if link.grade == "firm":
            tally.add("firm_true", pair in links)
        if pair in links:
            tally.add("firm_found", link.grade == "firm")
    strengths = {pair: np.nan_to_num(link.strength) for pair, link in found.items()}
    for absent in (strength for pair, strength in strengths.items() if pair not in links):
        for link_strength in (strengths[pair] for pair in links):
            tally.add("ranking", (1 + np.sign(link_strength - absent)) / 2)
    is_small = sum(part.shape[1] for part in sensors) <= _MOST_KNOWN_SENSORS_FOR_PCMCI
    for peer, lags in {VAR: None, PCMCI: _PCMCI_LAGS}.items():
        if tallies[peer].draws < runs.get(peer, 0) and (peer != PCMCI or is_small):
            tallies[peer].add_draw(PEERS[peer](list(map(varying, sensors)), lags), links)


# Draws are cheap, and in a tight record few of them lie far enough apart.
_ATTEMPTS = 10_000
# Stretches may overlap in a short record, but must start this share of their length apart.
_LEAST_APART = 0.5


def measure_record(
    record: Record, rows: int, multiple: int, draws: Mapping[str, int], seed: int
) -> dict[str, Tally]:
    """Each process gets its own stretch of `rows`, a multiple of `multiple` from the others."""
    tallies: dict[str, Tally] = defaultdict(Tally)
    for draw in progress(range(draws[DIRECT]), "stretches", leave=False):
        starts = stretch_starts(record, rows, multiple, generator(seed, (rows, multiple), draw))
        sensors = [
            record.of_process(name)[start : start + rows]
            for name, start in zip(record.processes, starts, strict=True)
        ]
        for peer in (peer for peer in PEERS if draw < draws.get(peer, 0)):
            tallies[peer].add_draw(PEERS[peer](list(map(varying, sensors)), 1), [])
        links = by_number(direct(sensors))
        tallies[DIRECT].add_draw({pair: link.p_value for pair, link in links.items()}, [])
    return tallies


def measure_as_recorded(record: Record) -> Tally:
    """The share of pairs that are detected when the processes are left side by side."""
    sensors = [record.of_process(name) for name in record.processes]
    tally = Tally(draws=1)
    for edge in direct(sensors, SegmentClock.of_rows(record.segment, record.step)).links:
        tally.add("detected_as_recorded", edge.detected)
    return tally


def stretch_starts(record: Record, rows: int, multiple: int, rng: np.random.Generator) -> Indices:
    """A first row for each process, of an unbroken stretch far from the others'."""
    possible = np.flatnonzero(rows_since_break(record.segment) >= rows - 1) - (rows - 1)
    count = len(record.processes)
    fits_apart = len(possible) > 1.3 * (count - 1) * rows
    for _ in range(_ATTEMPTS if len(possible) else 0):
        phases = record.step[possible] % multiple
        starts = rng.choice(possible[phases == rng.choice(phases)], count)
        if np.diff(np.sort(starts)).min() >= (rows if fits_apart else _LEAST_APART * rows):
            return starts
    raise FedGCError(
        f"The record has no {count} unbroken stretches of {rows} rows that start well apart. "
        "Lower rows or multiple_of under calibration.records."
    )


# A rate from fewer cases than this says little, and is left out. So is one from a few random
# draws, whose pairs stand and fall together.
_FEWEST_CASES, _FEWEST_DRAWS = 10, 5
_WHOLE_RECORDS = ("known links", "as recorded")
# With fewer, the range over the cases would show little but chance.
_FEWEST_RUNS_FOR_A_RANGE = 10
_KNOWN = {
    "firm_true": "Firm links that are true",
    "firm_found": "True links that are firm",
    "detected_true": "Detected links that are true",
    "power": "True links detected",
    "false_positives": "Absent links at p < 0.05",
    "ranking": "AUROC of strength",
}
_SIMULATED = {
    "false_positives": "Absent links at p < 0.05",
    "indirect_false_positives": "Indirect ones",
    "power": "True links detected",
    "coverage": "Coverage",
}
_TEXTBOOK = {
    "exact_graph": "Firm links are just the true ones",
    "coverage": "Strength covered",
    "gain_coverage": "Gain covered",
    "right_delay": "Delay exact",
}
_REAL = {
    "false_positives": "Pairs at p < 0.05",
    "false_discoveries": "Draws with a link at q < 0.05",
    "untestable": "Untestable",
}


def summary_page(table: pd.DataFrame, notes: Sequence[str]) -> str:
    """`table` has one row for each case, method and measure."""
    study = table["study"]
    is_real = study.isin(["stretches", "as recorded"])
    is_factor = ~is_real & ~study.isin(["long record", "plant-like", "known links", "textbook"])
    sections = [
        "# Calibration of the edge test",
        *notes,
        f"A rate that rests on fewer than {_FEWEST_CASES} cases, or on fewer than "
        f"{_FEWEST_DRAWS} random draws, is left out.",
        *_known("Simulated plant-like records", table[study == "plant-like"], "family"),
        *_known("Records with known links", table[study == "known links"], "record"),
        "## Simulated textbook systems",
        _pivot(table[study == "textbook"], ["family"], _TEXTBOOK),
        "## Simulated factor plants",
        "Each figure is pooled over the cases of its row; their range is in brackets.",
        _pivot(table[is_factor], ["study", "noise"], _SIMULATED),
        "## Simulated long records",
        _pivot(
            table[study == "long record"], ["noise"], {"block_error": "Median error of a block"}
        ),
    ]
    if is_real.any():
        recorded = {"detected_as_recorded": "Pairs linked at q < 0.05"}
        sections += [
            "## Real records, each process from another time",
            _pivot(table[study == "stretches"], ["record", "rows", "multiple_of"], _REAL),
            "## Real records as recorded",
            _pivot(table[study == "as recorded"], ["record"], recorded),
        ]
    return "\n\n".join(sections) + "\n"


def _known(title: str, table: pd.DataFrame, key: str) -> list[str]:
    if table.empty:
        return []
    pooled = table[table[key] != "mirror"].assign(**{key: "all but mirror"})
    with_pooled = pd.concat([table, pooled]) if key == "family" else table
    return [f"## {title}", _pivot(with_pooled, [key], _KNOWN)]


def _pivot(table: pd.DataFrame, keys: list[str], measures: dict[str, str]) -> str:
    keys = ["method", *keys]
    lines = [[*(key.replace("_", " ").capitalize() for key in keys), "Runs", *measures.values()]]
    lines.append(["---"] * len(lines[0]))
    table = table.sort_values("method", key=lambda names: names.str.lower(), kind="stable")
    for labels, group in table.groupby(keys, sort=False):
        runs = group.groupby("measure")["draws"].sum().max()
        cells = [_cell(group[group["measure"] == measure]) for measure in measures]
        if any(cells):
            lines.append([*(str(x).replace("|", r"\|") for x in labels), str(runs), *cells])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cell(cases: pd.DataFrame) -> str:
    has_runs = cases["draws"].sum() >= _FEWEST_DRAWS or cases["study"].isin(_WHOLE_RECORDS).all()
    if cases["of"].sum() < _FEWEST_CASES or not has_runs:
        return ""
    percent = 100 * cases["value"]
    pooled = f"{(percent * cases['of']).sum() / cases['of'].sum():.1f}%"
    varies = cases["draws"].min() >= _FEWEST_RUNS_FOR_A_RANGE and percent.max() > percent.min()
    return f"{pooled} ({percent.min():.1f}-{percent.max():.1f})" if varies else pooled


def measure_system(name: str, runs: int, seed: int) -> Tally:
    """A link that is missed has the wrong delay, and intervals that do not cover."""
    (draw_system, rows), tally = SYSTEMS[name], Tally(draws=runs)
    for draw in progress(range(runs), name, leave=False, unit="system"):
        known = draw_system(rows, generator(seed, name, draw))
        sensors = [x[:, None] for x in known.sensors]
        links = by_number(findings := direct(sensors))
        effects = from_record(findings, numbered_record(sensors))
        responses = {(int(x.source), int(x.target)): x.response for x in effects}
        firm = {pair for pair, link in links.items() if link.grade == "firm"}
        tally.add("exact_graph", firm == set(known.delays))
        for pair, truth in known.strengths.items():
            tally.add("coverage", links[pair].strength_low <= truth <= links[pair].strength_high)
        for pair, truth in known.gains.items():
            found = responses.get(pair)
            tally.add("gain_coverage", bool(found and found.gain[1] <= truth <= found.gain[2]))
            tally.add("right_delay", bool(found and found.delay == known.delays[pair]))
    return tally
