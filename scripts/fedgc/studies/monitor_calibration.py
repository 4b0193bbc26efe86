"""The methods that are compared. Each learns from a record, and then checks later frames.

Plants with control loops in which one tag goes wrong.

The methods on simulated upsets, and the table of how they did.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA

from fedgc.core.arrays import Mask, Matrix
from fedgc.core.messages import progress
from fedgc.monitor.plant_model import learn_plant
from fedgc.monitor.root_cause import Event
from fedgc.plant import Plant, find_links
from fedgc.reading.frames import record_of_frames
from fedgc.reading.record import Record
from fedgc.settings import EdgeSettings, default
from fedgc.studies.plants import Kind, Links, loop_plant

# The usual choice in monitoring by PCA.
_KEPT_VARIANCE = 0.9
# As in fedgc's own monitor, so that the comparison is fair.
_OPENING_ROWS = 12
_FOLDS = 5


@dataclass(frozen=True)
class Accusation:
    root: str
    sensor: str
    firm: bool = False
    path: list[tuple[str, str]] = field(default_factory=list)


@dataclass(frozen=True)
class Outcome:
    """`blame` names the origin of the trouble in some rows, if the method saw any there."""

    alarm: Mask
    blame: Callable[[slice], Accusation | None]
    events: list[Event] = field(default_factory=list)


Checker = Callable[[Mapping[str, Any]], Outcome]


def diagnosis(record: Record) -> Checker:
    """fedgc's, with its default settings. The first event that overlaps the rows is the answer."""
    settings = EdgeSettings()
    plant = Plant(findings=find_links(record, settings), normal=learn_plant(record, settings))

    def check(later: Mapping[str, Any]) -> Outcome:
        found = plant.diagnose(later)
        events = found.verdict.events

        def blame(rows: slice) -> Accusation | None:
            during = (x for x in events if x.first < rows.stop and x.last >= rows.start)
            return next((Accusation(x.root, x.sensors[0], x.firm, x.path) for x in during), None)

        return Outcome(found.alarm.to_numpy(), blame, events)

    return check


def pooled_pca(record: Record) -> Checker:
    """Yue and Qin's combined index of T² and SPE, with reconstruction-based contributions.

    Its threshold is cross-fitted at the same rate. It has no events, so it is told which rows are
    faulty, and blames the tag that contributes most from the first alarm among them.
    """
    assert record.scales is not None
    mean, deviation = record.scales.T
    owners = [(process, tag) for process, own in record.processes.items() for tag in own]
    fold = np.arange(len(record.values)) * _FOLDS // len(record.values)
    held_out = [
        np.sum(
            (rows := record.values[fold == f]) @ _index_matrix(record.values[fold != f]) * rows, 1
        )
        for f in range(_FOLDS)
    ]
    limit = np.quantile(np.concatenate(held_out), 1 - default("diagnose", "false_alarms"))
    matrix = _index_matrix(record.values)

    def check(later: Mapping[str, Any]) -> Outcome:
        tables = {name: pd.DataFrame(data).rename(columns=str) for name, data in later.items()}
        scaled = (np.column_stack([tables[name][tag] for name, tag in owners]) - mean) / deviation
        alarm = np.sum((weighted := scaled @ matrix) * scaled, axis=1) > limit

        def blame(rows: slice) -> Accusation | None:
            if not alarm[rows].any():
                return None
            opening = weighted[rows][alarm[rows].argmax() :][:_OPENING_ROWS]
            return Accusation(*owners[np.argmax(np.sum(opening**2, axis=0) / np.diag(matrix))])

        return Outcome(alarm, blame)

    return check


def _index_matrix(values: Matrix) -> Matrix:
    """T² and SPE, each over its normal 99th percentile, as one quadratic form."""
    pca = PCA(_KEPT_VARIANCE).fit(values)
    inside = pca.components_.T / pca.explained_variance_ @ pca.components_
    outside = np.eye(values.shape[1]) - pca.components_.T @ pca.components_
    limits = [np.quantile(np.sum(values @ x * values, axis=1), 0.99) for x in (inside, outside)]
    return inside / limits[0] + outside / max(limits[1], 1e-9)


METHODS = {"fedgc": diagnosis, "pooled PCA": pooled_pca}


# "stuck" is a frozen sensor, not a sticking valve.
FAULTS = ("step", "burst", "bias", "stuck")
# With quiet inlets, trouble can look largest downstream.
_PLANTS = Kind(quiet=0.2)


@dataclass(frozen=True)
class Upset:
    """Each unit's (rows, sensors). From later row `start`, `sensor` of `unit` goes wrong."""

    normal: list[Matrix]
    later: list[Matrix]
    links: Links
    start: int
    unit: int
    sensor: int


def upset(fault: str, rng: np.random.Generator, rows: int = 5000, later: int = 400) -> Upset:
    """A step or a burst disturbs the plant. A bias or a frozen sensor only misreports it."""
    outlets: list[int] = []
    while not outlets:
        plant = loop_plant(_PLANTS, rows + later, rng)
        valves = {loop.valve for loop in plant.loops}
        outlets = [wire.source for wire in plant.couplings if wire.source not in valves]
    tag, first, readings = int(rng.choice(outlets)), rows + later // 2, plant.readings()
    size = rng.choice([-1, 1]) * rng.uniform(2, 5) * readings[:, tag].std()
    if fault == "step":
        readings = plant.with_load(tag, size * (np.arange(len(readings)) >= first)).readings()
    elif fault == "burst":
        load = plant.load.copy()
        load[plant.step_of(first) :, tag] *= rng.uniform(3, 5)
        readings = replace(plant, load=load).readings()
    else:
        readings[first:, tag] = (
            readings[first:, tag] + size if fault == "bias" else readings[first, tag]
        )
    units = [readings[:, plant.unit == unit] for unit in range(plant.unit[-1] + 1)]
    unit = int(plant.unit[tag])
    sensor = int(np.count_nonzero(plant.unit[:tag] == unit))
    parts = [x[:rows] for x in units], [x[rows:] for x in units]
    return Upset(*parts, plant.links, first - rows, unit, sensor)


def simulated_upsets(count: int, seed: int) -> Iterator[tuple[str, Upset]]:
    for number in progress(range(count), "upsets"):
        fault = FAULTS[number % len(FAULTS)]
        yield fault, upset(fault, np.random.default_rng([seed, number]))


def outcomes(cases: Iterable[tuple[str, Upset]]) -> pd.DataFrame:
    """A row for each case and method."""
    rows = []
    for fault, case in cases:
        normal, later = ({str(m): y for m, y in enumerate(x)} for x in (case.normal, case.later))
        record, faulty = record_of_frames(normal).record, slice(case.start, len(case.later[0]))
        for method, learn in METHODS.items():
            found = learn(record)(later)
            blame = found.blame(faulty)
            firm = [event for event in found.events if event.firm]
            steps = [(int(s), int(t)) for s, t in blame.path] if blame else []
            rows.append(
                {
                    "method": method,
                    "fault": fault,
                    "found": blame is not None,
                    "root": (root := bool(blame and blame.root == str(case.unit))),
                    "tag": bool(root and blame and blame.sensor == str(case.sensor)),
                    "false_alarms": found.alarm[: case.start].mean(),
                    "firm_events": len(firm),
                    "firm_right": sum(
                        x.root == str(case.unit) and x.last >= case.start for x in firm
                    ),
                    "path_steps": len(steps),
                    "path_right": len(set(steps) & case.links),
                }
            )
    return pd.DataFrame(rows)


def summary(table: pd.DataFrame) -> str:
    """As Markdown."""
    lines = [
        "| Method | Fault | Plants | Found | Root first | Tag first | Normal rows in alarm "
        "| Firm events right | Steps of paths that are links |",
        "|---" * 9 + "|",
    ]
    everything = pd.concat([table.assign(fault="all"), table])
    for (fault, method), rows in everything.groupby(["fault", "method"], sort=False):
        cells: list[Any] = [method, fault, len(rows)]
        cells += [f"{rows[key].mean():.1%}" for key in ("found", "root", "tag")]
        cells.append(f"{rows.false_alarms.mean():.2%}")
        for right, total in ("firm_right", "firm_events"), ("path_right", "path_steps"):
            cells.append(f"{rows[right].sum()} of {rows[total].sum()}" * bool(rows[total].any()))
        lines.append(f"| {' | '.join(map(str, cells))} |")
    return "\n".join(lines) + "\n"
