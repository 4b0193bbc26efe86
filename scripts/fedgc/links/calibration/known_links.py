"""Firm links, detections and false ones, on plant-like records whose links are known."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from fedgc.core.arrays import Matrix
from fedgc.core.messages import progress
from fedgc.core.time_axis import SegmentClock
from fedgc.links.calibration.methods import DIRECT, PCMCI, PEERS, VAR, by_number, direct, varying
from fedgc.links.calibration.scoring import Tally
from fedgc.links.calibration.simulated import generator
from fedgc.simulation.families import FAMILIES

_ROWS = 5000
# PCMCI's time grows with the square of sensors times lags.
_PCMCI_LAGS, _MOST_SENSORS_FOR_PCMCI = 5, 24


def measure_family(family: str, runs: Mapping[str, int], seed: int) -> dict[str, Tally]:
    tallies: dict[str, Tally] = defaultdict(Tally)
    for draw in progress(range(runs[DIRECT]), family, leave=False, unit="plant"):
        sensors, links = FAMILIES[family](_ROWS, generator(seed, family, draw))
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
    is_small = sum(part.shape[1] for part in sensors) <= _MOST_SENSORS_FOR_PCMCI
    for peer, lags in {VAR: None, PCMCI: _PCMCI_LAGS}.items():
        if tallies[peer].draws < runs.get(peer, 0) and (peer != PCMCI or is_small):
            tallies[peer].add_draw(PEERS[peer](list(map(varying, sensors)), lags), links)
