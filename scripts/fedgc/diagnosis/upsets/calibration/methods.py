"""The methods that are compared. Each learns from a record, and then checks later frames."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA

from fedgc.core.arrays import Mask, Matrix
from fedgc.monitor.plant_model import learn_plant
from fedgc.monitor.root_cause import Event
from fedgc.plant import Plant, find_links
from fedgc.reading.record import Record
from fedgc.settings import EdgeSettings, default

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
