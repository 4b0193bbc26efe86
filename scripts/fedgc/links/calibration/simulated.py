"""False links, power, coverage and accuracy on random plants whose links are known."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import product

import numpy as np

from fedgc.core.arrays import Matrix, block_slices
from fedgc.links.calibration.methods import DIRECT, PCMCI, PEERS, direct
from fedgc.links.calibration.scoring import Tally
from fedgc.links.calibration.truth import block_errors, true_strength
from fedgc.simulation.networks import Case, Network, random_network, record_of

# From a plant and its sensors: an estimate of A, and each process's change of basis.
Estimator = Callable[[Network, list[Matrix]], tuple[Matrix, list[Matrix]]]

_ROWS = 5000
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
    edges = {(edge.source, edge.target): edge for edge in direct(sensors)[0].edges}
    tally.add_draw({pair: edge.p_value for pair, edge in edges.items()}, network.links)
    for edge in edges.values():
        tally.add("doubtful", edge.status == "doubtful")
    for link in network.links:
        effect, truth = edges[link].effect, true_strength(network, *link)
        tally.add("coverage", effect is not None and effect.low <= truth <= effect.high)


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
            for error in block_errors(network, *estimate(network, sensors)):
                tallies[method].add("block_error", error)
    return tallies


def _direct_transition(network: Network, sensors: list[Matrix]) -> tuple[Matrix, list[Matrix]]:
    findings, _ = direct(sensors)
    lagged, plant = findings.lagged, network.plant
    assert lagged is not None
    A = np.zeros((len(lagged.values),) * 2)
    for edge in findings.edges:
        if edge.effect:
            first_lag = edge.effect.coefficients[:, : lagged.processes[edge.source].order]
            A[lagged.blocks[edge.target], lagged.blocks[edge.source]] = first_lag
    # The states are a fixed mix of the sensors, less a trend that a linear term takes up.
    trend = np.vander(np.linspace(-1, 1, len(sensors[0])), 2)
    bases = []
    for y, states, rows, columns in zip(
        sensors,
        lagged.processes,
        block_slices(plant.sensor_dims),
        block_slices(plant.state_dims),
        strict=True,
    ):
        both = np.hstack([y, trend])
        mix = np.linalg.solve(both.T @ both, both.T @ states.values)[:-2]
        bases.append(mix.T @ plant.C[rows, columns])
    return A, bases
