"""The links over time and by frequency, and the oscillations: all from the links' own messages."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from fedgc.diagnosis.changes.finding import PeriodBounds, timeline_of
from fedgc.diagnosis.changes.periods import Periods
from fedgc.diagnosis.frequencies import Spectrum, spectra_of
from fedgc.diagnosis.oscillations.tracing import Oscillation, trace
from fedgc.links.findings import Findings
from fedgc.links.message import Message
from fedgc.links.server.conclusions import conclude, innovation_model
from fedgc.reading.frames import zone_name
from fedgc.settings import EdgeSettings

TABLES = ("changes", "oscillations", "strength_over_time", "strength_by_frequency")


@dataclass(frozen=True)
class Dynamics:
    """Each of `TABLES` is a method, and a file of that name.

    Times are in `zone`, if one is set. `row_labels` has the user's own for the steps that it names.
    """

    timeline: PeriodBounds
    spectra: list[Spectrum]
    cycles: list[Oscillation]
    interval_seconds: float | None
    zone: str | None = None
    row_labels: dict[str, Any] | None = None

    def labelled_by(self, index: pd.Index) -> "Dynamics":
        if isinstance(index, pd.DatetimeIndex):
            return replace(self, zone=zone_name(index))
        rows = [*self.timeline.bounds.ravel(), *(change.when for change in self.timeline.changes)]
        return replace(self, row_labels={str(row): index[row] for row in rows if row is not None})

    def changes(self) -> pd.DataFrame:
        changes = self.timeline.changes
        names = ["source", "target", "changed", "when", "q_value"]
        table = _table(changes, [*names, "strength_before", "strength_after", "kind"])
        return table.assign(when=self.labels([change.when for change in changes]))

    def strength_over_time(self) -> pd.DataFrame:
        rows = [
            (change.source, change.target, *bounds, *strengths)
            for change in self.timeline.changes
            if change.course is not None
            for bounds, strengths in zip(self.timeline.bounds, change.course, strict=True)
        ]
        names = ["source", "target", "start", "end", "strength", "strength_low", "strength_high"]
        table = pd.DataFrame(rows, columns=names)
        return table.assign(start=self.labels(table["start"]), end=self.labels(table["end"]))

    def strength_by_frequency(self) -> pd.DataFrame:
        rows = [
            (each.source, each.target, 2 / (low + high), -np.expm1(-measure), measure, low, high)
            for each in self.spectra
            for low, high, measure in zip(
                each.frequencies, each.frequencies[1:], each.measure, strict=False
            )
        ]
        names = [
            "source",
            "target",
            "period",
            "strength",
            "geweke",
            "frequency_low",
            "frequency_high",
        ]
        return self._with_seconds(pd.DataFrame(rows, columns=names))

    def oscillations(self) -> pd.DataFrame:
        names = ["period", "source", "grade", "processes", "sensors", "share", "harmonics", "note"]
        table = _table(self.cycles, names)
        for name in ("processes", "sensors", "harmonics"):
            table[name] = [", ".join(map(str, listed)) for listed in table[name]]
        return self._with_seconds(table)

    def labels(self, rows: Any) -> Any:
        numbers = pd.array(list(rows), dtype="Int64")
        if self.row_labels is not None:
            return pd.array([self.row_labels.get(str(number)) for number in numbers])
        if not self.timeline.has_clock:
            return numbers
        times = pd.DatetimeIndex(
            numbers.to_numpy(np.int64, na_value=np.iinfo(np.int64).min).view("M8[us]")
        )
        return times.tz_localize("UTC").tz_convert(self.zone) if self.zone else times

    def _with_seconds(self, table: pd.DataFrame) -> pd.DataFrame:
        return table.assign(period_seconds=table["period"] * (self.interval_seconds or np.nan))


def _table(items: Sequence[object], names: list[str]) -> pd.DataFrame:
    return pd.DataFrame([[getattr(item, name) for name in names] for item in items], columns=names)


def examine(
    messages: Sequence[Message],
    settings: EdgeSettings,
    periods: Periods | None = None,
    offsets: Sequence[str] = (),
) -> tuple[Findings, Dynamics]:
    """All that the server can say."""
    findings, model = conclude(messages, settings, offsets)
    if model is None and findings.rows_used:
        model = innovation_model(messages, findings.max_lag)
    timeline = timeline_of(findings, model, periods)
    shown = {(x.source, x.target) for x in timeline.changes if x.course is not None}
    spectra = list(spectra_of(model, shown)) if model else []
    return findings, Dynamics(
        timeline=timeline,
        spectra=spectra,
        cycles=trace(messages, findings),
        interval_seconds=findings.interval_seconds,
        zone="UTC" if any(message.in_utc for message in messages) else None,
    )
