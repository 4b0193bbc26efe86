"""The stops as their user sees them: the table of stops.csv, and a sentence on each process.

A stop is usually a guess, and its rows are not learned from. A wrong guess would silence a process,
so every answer says what was taken for a stop, and how to overrule that.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from fedgc.core.messages import format_percent, join_first
from fedgc.core.time_axis import TimeAxis, index_zone_name, labels_to_store
from fedgc.reading.record import Record
from fedgc.reading.running import stops_of
from fedgc.reading.stops import RUNNING, Stop

STOP_COLUMNS = ["process", "start", "end", "sensors"]
_HOW_TO_OVERRULE = (
    "The rows of a stop are not learned from. If a process was in fact running, give it the right "
    'rule under the setting "running", or "always" if it never stops.'
)
_HOW_TO_OVERRULE_LATER = (
    "A stopped process is watched only for readings out of range. If it was in fact running, "
    'correct the setting "running", and fit again.'
)


@dataclass(frozen=True, kw_only=True)
class StopSummary:
    """The stops in a plant's training data.

    Attributes
    ----------
    shares : process → the share of its rows that its stops take up, with their transitions
    is_dated, zone, row_labels : how the rows are labelled, as for `TimeAxis.from_stored`
    """

    stops: list[Stop] = field(default_factory=list)
    shares: dict[str, float] = field(default_factory=dict)
    is_dated: bool = False
    zone: str | None = None
    row_labels: dict[str, Any] | None = None

    @classmethod
    def of_record(cls, record: Record) -> Self:
        """Summarise a record that `with_stops` has labelled."""
        return cls(
            stops=stops_of(record),
            shares={name: float(np.mean(own != RUNNING)) for name, own in record.states.items()},
            is_dated=record.time is not None,
            zone="UTC" if record.in_utc else None,
        )

    def labelled_by(self, index: pd.Index) -> Self:
        """Show the rows as the user's `index` does: in its zone, or by its labels."""
        if isinstance(index, pd.DatetimeIndex):
            return replace(self, zone=index_zone_name(index))
        steps = [step for stop in self.stops for step in (stop.start, stop.end)]
        return replace(self, row_labels=labels_to_store(index, steps))

    def table(self) -> pd.DataFrame:
        """Return the table of ``stops.csv``."""
        axis = TimeAxis.from_stored(self.is_dated, self.zone, self.row_labels)
        return stop_table(self.stops, axis)

    def sentences(self) -> list[str]:
        """Describe each process's stops, and then say how to overrule them."""
        lines = [f"{name}: {self.describe(name)}" for name in _group_by_process(self.stops)]
        return [*lines, _HOW_TO_OVERRULE] if lines else []

    def describe(self, process: str, rows: str = "training rows") -> str:
        """Say how often a process stopped, for how long in all, and which tags showed it."""
        own = _group_by_process(self.stops)[process]
        count = "1 stop takes" if len(own) == 1 else f"{len(own):,} stops take"
        share = (
            f"about {format_percent(self.shares[process])}" if process in self.shares else "some"
        )
        return f"{count} up {share} of the {rows}, going by {join_first(own[0].sensors)}."


def with_how_to_overrule(sentences: Sequence[str]) -> list[str]:
    """Follow any sentences on the stops in new data with what to do about a wrong guess."""
    return [*sentences, _HOW_TO_OVERRULE_LATER] if sentences else []


def stop_table(stops: Sequence[Stop], axis: TimeAxis) -> pd.DataFrame:
    """Tabulate stops in order of time, with their rows labelled by the `axis`."""
    ordered = sorted(stops, key=lambda stop: stop.start)
    rows = [(stop.process, stop.start, stop.end, ", ".join(stop.sensors)) for stop in ordered]
    table = pd.DataFrame(rows, columns=STOP_COLUMNS)
    for name in "start", "end":
        labels = axis.labels(table[name])
        # As a list, the user's own labels get the type that they have in common.
        table[name] = labels if axis.user_labels is None else list(labels)
    return table


def unlisted_stops(stops: Iterable[Stop], listed: Sequence[Stop]) -> list[Stop]:
    """Leave out each stop that lies within a `listed` one of the same process."""
    by_process = _group_by_process(listed)
    return [
        stop
        for stop in stops
        if not any(
            x.start <= stop.start <= stop.end <= x.end for x in by_process.get(stop.process, ())
        )
    ]


def _group_by_process(stops: Iterable[Stop]) -> dict[str, list[Stop]]:
    groups: dict[str, list[Stop]] = {}
    for stop in stops:
        groups.setdefault(stop.process, []).append(stop)
    return groups
