"""A diagnosis as its user sees it: tables and sentences."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fedgc.core.storage import write_table
from fedgc.diagnosis.upsets.detection import Measure, against_labels
from fedgc.diagnosis.upsets.later_files import LaterNotes
from fedgc.diagnosis.upsets.server.events import Event
from fedgc.diagnosis.upsets.server.judging import Verdict
from fedgc.links.display.wording import listed

_COLUMNS = ["start", "end", "root", "grade", "runner_up", "sensors", "path", "also_alarmed", "peak"]
_LASTING_ROWS = 100
_LASTING_SHARE = 0.8
_RETRAIN = (
    "If that is a new way of running and no fault, the model will alarm for as long as it lasts: "
    "add a good stretch of it to the normal rows, and fit again."
)


class Diagnosis:
    """What `plant.diagnose` found. docs/diagnosis.md describes each part."""

    def __init__(self, verdict: Verdict, index: pd.Index, notes: LaterNotes | None = None):
        self._verdict, self._index, self._notes = verdict, index, notes

    @property
    def events(self) -> pd.DataFrame:
        """The table of ``events.csv``."""
        events = self._verdict.events
        rows = [
            (
                *(event.first, event.last, event.root, "firm" if event.firm else "weak"),
                *(event.runner_up, ", ".join(event.sensors), path_text(event)),
                *(", ".join(event.unexplained), round(event.peak, 2)),
            )
            for event in events
        ]
        return (
            pd.DataFrame(rows, columns=_COLUMNS)
            .astype({"peak": float})
            .assign(
                start=self._index[[event.first for event in events]],
                end=self._index[[event.last for event in events]],
            )
        )

    @property
    def scores(self) -> pd.DataFrame:
        """For each row and process: above 1 is an alarm, and NaN is no reading."""
        scores = np.where(self._verdict.known, self._verdict.scores, np.nan)
        return pd.DataFrame(scores.T, self._index, self._verdict.processes)

    @property
    def alarm(self) -> pd.Series:
        """For each row, whether any process alarms."""
        return pd.Series(self._verdict.scores.max(axis=0) > 1, self._index, name="alarm")

    @property
    def warnings(self) -> list[str]:
        """What limits these results, each with its cure."""
        read = self._notes.warnings if self._notes else []
        return [*read, *self._verdict.warnings, *self._lasting()]

    def __repr__(self) -> str:
        warnings = "".join(f"\n  Warning: {warning}" for warning in self.warnings)
        return f"<Diagnosis. {headline(self)}>{warnings}"

    def _lasting(self) -> list[str]:
        alarm = self.alarm.to_numpy()
        share_from = np.cumsum(alarm[::-1])[::-1] / np.arange(len(alarm), 0, -1)
        for event in self._verdict.events:
            if (
                len(alarm) - event.first >= _LASTING_ROWS
                and share_from[event.first] >= _LASTING_SHARE
            ):
                since = moment(self._index[event.first])
                return [f"The plant is in alarm from {since} to the last row. {_RETRAIN}"]
        return []


def diagnosis_of(verdict: Verdict, notes: LaterNotes | None = None) -> Diagnosis:
    """With the rows labelled by the messages' clock."""
    if (time := verdict.clock.time) is None:
        return Diagnosis(verdict, pd.Index(verdict.clock.step, name="step"), notes)
    zone = "UTC" if notes and notes.in_utc else None
    return Diagnosis(verdict, pd.DatetimeIndex(time.astype("M8[us]"), name="time", tz=zone), notes)


def measures(diagnosis: Diagnosis) -> list[Measure]:
    """Against the later files' labels, if they have any."""
    events = [(event.first, event.last, event.root) for event in diagnosis._verdict.events]
    labels = diagnosis._notes.labels if diagnosis._notes else {}
    return against_labels(diagnosis.alarm.to_numpy(), events, labels)


def write_tables(diagnosis: Diagnosis, events: Path, scores: Path, detection: Path) -> None:
    # As text, or a column whose times are all midnight would be written as dates.
    write_table(events, diagnosis.events.map(str))
    by_row = pd.concat([diagnosis.alarm, diagnosis.scores.round(3)], axis=1)
    write_table(scores, by_row.reset_index(allow_duplicates=True))
    columns = list(Measure.__annotations__)
    write_table(detection, pd.DataFrame(map(vars, measures(diagnosis)), columns=columns))


def headline(diagnosis: Diagnosis) -> str:
    count, alarm = len(diagnosis._verdict.events), diagnosis.alarm
    return (
        f"{count or 'No'} event{'s' * (count != 1)} in {len(alarm):,} later "
        f"row{'s' * (len(alarm) != 1)}, of which {alarm.mean():.1%} alarm."
    )


def sentences(diagnosis: Diagnosis) -> list[str]:
    """One for each event."""
    return [_sentence(event, diagnosis._index) for event in diagnosis._verdict.events]


def _sentence(event: Event, index: pd.Index) -> str:
    first, last = moment(index[event.first]), moment(index[event.last])
    rival = f", or else in {event.runner_up}" if event.runner_up and not event.firm else ""
    clauses = [
        f"At {first}, trouble {'began' if event.firm else 'may have begun'} in {event.root} "
        f"(most plainly in {listed(event.sensors)}){rival}"
    ]
    if event.path:
        clauses.append(f"it spread to {listed([target for _, target in event.path])}")
    if event.unexplained:
        clauses.append(f"{listed(event.unexplained)} alarmed too")
    if event.last > event.first:
        is_over = event.last < len(index) - 1
        clauses.append(f"the alarm lasted until {last if is_over else 'the last row'}")
    return f"{'; '.join(clauses)}."


def moment(label: Any) -> str:
    return str(label) if isinstance(label, pd.Timestamp) else f"row {label}"


def path_text(event: Event) -> str:
    """The tree as chains, such as ``a → b → c; a → d``."""
    chains: list[Sequence[str]] = [[event.root]]
    for source, target in event.path:
        ends = [chain[-1] for chain in chains]
        if source in ends:
            chains[ends.index(source)] = [*chains[ends.index(source)], target]
        else:
            chains.append([source, target])
    return "; ".join(" → ".join(chain) for chain in chains)
