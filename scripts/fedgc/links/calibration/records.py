"""False links on a real record: processes taken from different times can have none."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from fedgc.core.arrays import Indices
from fedgc.core.messages import FedGCError, progress
from fedgc.core.regression import rows_since_break
from fedgc.core.time_axis import SegmentClock
from fedgc.links.calibration.methods import DIRECT, PEERS, by_number, direct, varying
from fedgc.links.calibration.scoring import Tally
from fedgc.links.calibration.simulated import generator
from fedgc.reading.record import Record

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
