"""A diagnosis as its user sees it."""

from __future__ import annotations

from dataclasses import dataclass, field
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fedgc.core.time_axis import index_of
from fedgc.diagnosis.upsets import wording
from fedgc.diagnosis.upsets.detection import Measure, against_labels
from fedgc.diagnosis.upsets.later import Later, LaterNotes
from fedgc.diagnosis.upsets.normal import Normal, State
from fedgc.diagnosis.upsets.server.events import Event
from fedgc.diagnosis.upsets.server.gathering import interval_between
from fedgc.diagnosis.upsets.server.judging import Verdict
from fedgc.diagnosis.upsets.site.channels import LONG_WINDOW

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_EVENTS = [
    *("start", "end", "root", "grade", "runner_up", "sensors", "path", "also_alarmed", "peak"),
    *("id", "status"),
]
_NOTICES = ["start", "end", "process", "sensor", "status", "deviations", "normal", "level"]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Diagnosis:
    """What `plant.diagnose` found. In a notebook it shows its events, notices and warnings."""

    # The fields are private.
    verdict: Verdict
    normal: Normal
    notes: LaterNotes = field(default_factory=LaterNotes)
    later: Later | None = None  # The readings, unless the sites keep them.
    own_index: pd.Index | None = None  # The user's labels for these rows.
    own_labels: pd.Series | None = None  # Without dates, those of all rows so far, by stamp.
    accepted: frozenset[int] = frozenset()  # The ids of the events that were taken as normal.
    state: State = field(default_factory=State)  # What the next diagnosis carries on from.
    spans: tuple[tuple[int, int], ...] = ()  # The stretches checked so far.
    end_before: int | None = None  # The last stamp of the rows that these follow.

    @property
    def events(self) -> pd.DataFrame:
        """The table of ``events.csv``, with the events of the diagnoses that this carries on."""
        events = self.verdict.events
        rows = [
            (
                *(event.first, event.last, event.root, "firm" if event.firm else "weak"),
                *(event.runner_up, ", ".join(event.sensors), wording.path_text(event)),
                *(", ".join(event.unexplained), round(event.peak, 2), event.id, self.status(event)),
            )
            for event in events
        ]
        table = pd.DataFrame(rows, columns=_EVENTS).astype({"peak": float, "id": int})
        return table.assign(start=self.labels(table["start"]), end=self.labels(table["end"]))

    @property
    def notices(self) -> pd.DataFrame:
        """The table of ``notices.csv``: the tags that have stayed at a new level."""
        notices = [notice for notice in self.verdict.notices if not notice.is_accepted]
        rows = [
            (
                *(x.start, x.start if x.end is None else x.end, x.process, x.sensor),
                *("standing" if x.end is None else "returned", round(x.deviations, 2)),
                *(float(f"{value:.6g}") for value in (x.normal, x.level)),
            )
            for x in notices
        ]
        table = pd.DataFrame(rows, columns=_NOTICES)
        end = pd.Series(self.labels(table["end"])).convert_dtypes()
        end = end.where(table["status"] == "returned")
        return table.assign(start=self.labels(table["start"]), end=end)

    @property
    def scores(self) -> pd.DataFrame:
        """For each later row and each process: above 1 is an alarm, and NaN is no reading."""
        scores = np.where(self.verdict.known, self.verdict.scores, np.nan)
        return pd.DataFrame(scores.T, self.index, self.verdict.processes)

    @property
    def alarm(self) -> pd.Series:
        """For each row, whether any process alarms."""
        return pd.Series(self.verdict.scores.max(axis=0) > 1, self.index, name="alarm")

    @property
    def warnings(self) -> list[str]:
        """What limits these results, each with its cure."""
        lines = [*self.notes.warnings, *self.verdict.warnings]
        lines += [*wording.gaps(self), *wording.staleness(self)]
        lines += [*self.normal.blind_spots(self.verdict.false_alarms), *self.normal.unwatched()]
        return list(dict.fromkeys(lines))

    def plot(self) -> Figure:
        """Draw each process's score, with the events shaded where they began.

        Returns
        -------
        figure : Figure
            A new pyplot figure, with a panel for each process.
        """
        from fedgc.diagnosis.upsets.figure import draw_scores

        return draw_scores(self)

    @property
    def left_out(self) -> list[str]:
        return [*self.notes.left_out, *self.verdict.left_out]

    @property
    def index(self) -> pd.Index:
        if self.own_index is not None:
            return self.own_index
        return index_of(self.verdict.stamps, self.verdict.is_dated, self.notes.zone)

    @property
    def gaps(self) -> list[tuple[int, int]]:
        """The stamps on either side of each long stretch without a row."""
        stamps, server = self.verdict.stamps, self.normal.server
        if self.end_before is not None:
            stamps = np.append(self.end_before, stamps)
        longest = LONG_WINDOW * interval_between(server, stamps, self.verdict.is_dated)
        return [(stamps[row], stamps[row + 1]) for row in np.flatnonzero(np.diff(stamps) > longest)]

    def labels(self, stamps: Any) -> pd.Index:
        stamps = np.asarray(stamps, dtype=np.int64)
        if self.own_labels is not None:
            # A notice can begin in a hole between two rows.
            rows = self.own_labels.index.searchsorted(stamps).clip(max=len(self.own_labels) - 1)
            return pd.Index(self.own_labels.iloc[rows])
        if not isinstance(own := self.own_index, pd.DatetimeIndex):
            return index_of(stamps, self.verdict.is_dated, self.notes.zone)
        if np.isin(stamps, self.verdict.stamps).all():
            return own[np.searchsorted(self.verdict.stamps, stamps)]
        return index_of(stamps, True, own.tz).as_unit(own.unit)

    def moment(self, stamp: int) -> str:
        (label,) = self.labels([stamp])
        return str(label) if isinstance(label, pd.Timestamp) else f"row {label}"

    def status(self, event: Event) -> str:
        return "accepted" if event.id in self.accepted else "open" if event.is_open else "ended"

    def measures(self) -> list[Measure]:
        """Against the later files' labels, if they have any."""
        stamps = self.verdict.stamps
        events = [
            (int(np.searchsorted(stamps, x.first)), int(np.searchsorted(stamps, x.last)), x.root)
            for x in wording.present(self)
        ]
        labels = {name: np.isin(stamps, own) * 1 for name, own in self.notes.labels.items()}
        return against_labels(self.alarm.to_numpy(), events, labels)

    def __repr__(self) -> str:
        warnings = "".join(f"\n  Warning: {warning}" for warning in self.warnings)
        return f"<Diagnosis. {wording.headline(self)} {wording.assurance(self)}>{warnings}"

    def _repr_html_(self) -> str:
        parts = [
            f"<p><b>{escape(wording.headline(self))}</b> {escape(wording.assurance(self))}</p>"
        ]
        parts += [f"<p>Warning: {escape(warning)}</p>" for warning in self.warnings]
        tables = {
            "Events, the largest first": self.events.nlargest(20, "peak"),
            "Notices": self.notices,
        }
        for title, table in tables.items():
            if len(table):
                parts.append(f"<p>{title}</p>{table.to_html(index=False, na_rep='', max_rows=20)}")
        return "".join(parts)
