"""False links, power, coverage and accuracy on random plants whose links are known."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import product

import numpy as np

from fedgc.core.arrays import Matrix, block_slices
from fedgc.links.calibration.methods import DIRECT, PCMCI, PEERS, by_number, direct, numbered_record
from fedgc.links.calibration.scoring import Tally
from fedgc.links.calibration.truth import block_errors, true_strength
from fedgc.links.message import StateMessage
from fedgc.links.server.conclusions import conclude
from fedgc.links.site.sending import site_message
from fedgc.settings import EdgeSettings
from fedgc.simulation.networks import Case, Network, random_network, record_of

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
