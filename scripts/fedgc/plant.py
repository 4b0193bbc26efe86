"""Every site's work and the server's in one place, as far as the verdicts on the links.

The fitted model of a plant: its links, and what its normal rows look like.

The steps from the messages to a plant, which the stages, the commands and Python all take.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from fedgc.core.codec import about_of, load_dataclass, save_dataclass
from fedgc.core.messages import FedGCError, mapped, warn_of
from fedgc.core.time_axis import index_of
from fedgc.links.changes import Dynamics, Periods, examine
from fedgc.links.findings import Findings
from fedgc.links.gains import TagEffect, from_messages, from_record
from fedgc.links.message import Message
from fedgc.links.server import conclude
from fedgc.links.site import site_message
from fedgc.links.tables import coupling_table, edge_table, headline, tag_table
from fedgc.monitor.diagnosis import Diagnosis, following
from fedgc.monitor.new_data import FilesRead, Later, later_of_files, later_of_frames
from fedgc.monitor.plant_model import Normal, State
from fedgc.reading.record import Record
from fedgc.settings import DiagnoseSettings, EdgeSettings, default

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def find_links(record: Record, settings: EdgeSettings, offsets: Sequence[str] = ()) -> Findings:
    messages = mapped(
        lambda name: site_message(record.only(name), settings), record.processes, "sites"
    )
    return conclude(messages, settings, offsets)[0]


KIND = "plant model"
_RATE = default("diagnose", "false_alarms")
_READ_BEFORE = (
    "Only the rows and readings that fedgc.read kept were checked, as its files have changed since "
    "or the inputs came apart from them. To check all, give diagnose the files' paths."
)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Plant:
    """What `fedgc.fit` learned of a plant, without any of its rows."""

    # The fields are private. The notes are the warnings of reading the rows.
    findings: Findings
    effects: list[TagEffect] = field(default_factory=list)
    normal: Normal | None = None
    dynamics: Dynamics | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def processes(self) -> list[str]:
        """The processes' names."""
        return list(self.findings.processes)

    @property
    def edges(self) -> pd.DataFrame:
        """The table of ``edges.csv``: one row for each ordered pair of processes."""
        return edge_table(self.findings)

    @property
    def couplings(self) -> pd.DataFrame:
        """The table of ``couplings.csv``: the processes that move together within one sample."""
        self._refuse_if_sealed("couplings")
        if self.findings.couplings is None:
            raise FedGCError(
                "This model is of an earlier release, which sought none. Fit it again."
            )
        return coupling_table(self.findings.couplings)

    @property
    def tags(self) -> pd.DataFrame:
        """The table of ``tags.csv``: which sensor drives which, with its delay and gain."""
        return tag_table(self.effects)

    @property
    def changes(self) -> pd.DataFrame:
        """The table of ``changes.csv``: whether each link changed, when, and how."""
        return self._dynamics().changes()

    @property
    def oscillations(self) -> pd.DataFrame:
        """The table of ``oscillations.csv``: each sustained oscillation, and its likely source."""
        return self._dynamics().oscillations()

    @property
    def strength_over_time(self) -> pd.DataFrame:
        """The table of ``strength_over_time.csv``."""
        return self._dynamics().strength_over_time()

    @property
    def strength_by_frequency(self) -> pd.DataFrame:
        """The table of ``strength_by_frequency.csv``."""
        return self._dynamics().strength_by_frequency()

    @property
    def sensitivity(self) -> pd.DataFrame:
        """The table of ``sensitivity.csv``: the step in each tag that alarms nine times in ten."""
        return self._watching().sensitivity(_RATE)

    @property
    def episodes(self) -> pd.DataFrame:
        """The table of ``episodes.csv``: the normal rows that the monitor did not learn from."""
        return self._watching().episodes()

    @property
    def warnings(self) -> list[str]:
        """Whatever was left out or is in doubt, each with its cure."""
        return list(dict.fromkeys(line for own in self.warnings_by_step().values() for line in own))

    def plot(self, ax: Any = None) -> Figure:
        """Draw the graph of links.

        Parameters
        ----------
        ax : matplotlib axes or None
            Where to draw. Without them, in a new pyplot figure.

        Returns
        -------
        figure : Figure
            The one that was drawn in.
        """
        from fedgc.links.plots import draw_graph

        return draw_graph(self.findings, ax)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, for `fedgc.load` and ``fedgc diagnose`` to open.

        Parameters
        ----------
        path : path
            The npz file to write.
        """
        save_dataclass(Path(path), KIND, self)

    def diagnose(
        self,
        later: Any,
        *,
        false_alarms: float = _RATE,
        inputs: Any = None,
        after: Diagnosis | None = None,
    ) -> Diagnosis:
        """Check later rows against the normal ones that were fitted.

        Parameters
        ----------
        later : mapping, path or list of paths
            A mapping like the one that was fitted, or files. Columns are matched by name, and those
            of arrays by position. Any tag, process or value may be missing. Files are read as the
            normal ones were, with every row.
        false_alarms : float
            The share of a steady plant's normal rows that may alarm.
        inputs : array or DataFrame
            The inputs' later values, if `fit` was given them as an array or a data frame.
        after : Diagnosis or None
            An earlier diagnosis to carry on from, as if its rows and these were one file.

        Returns
        -------
        diagnosis : Diagnosis
            The events, the notices and each row's scores.

        Examples
        --------
        >>> monday = plant.diagnose("monday.csv")
        >>> plant.diagnose("tuesday.csv", after=monday).events[["start", "root", "sensors"]]
        """
        settings, normal = DiagnoseSettings(false_alarms=false_alarms), self.learned()
        rows, index = self._later(later, inputs)
        state, spans, labels = State(), tuple[tuple[int, int], ...](), None
        if after is not None:
            if not isinstance(after, Diagnosis) or after.verdict.processes != [*normal.sites]:
                raise FedGCError(
                    "after takes what diagnose returned for this plant's earlier rows."
                )
            rows, index = following(after, rows, index)
            state, spans, labels = after.state, after.spans, after.own_labels
        if after is not None and not len(index):
            verdict = after.verdict.without_rows()
        else:
            verdict, state = normal.check(rows, settings, self.firm_pairs(), state)
            spans = (*spans, (int(rows.stamps[0]), int(rows.stamps[-1])))
        if not rows.is_dated:
            labels = pd.concat([labels, pd.Series(index, rows.stamps)])
        diagnosis = Diagnosis(
            verdict=verdict,
            normal=normal,
            notes=rows.notes,
            later=rows,
            own_index=index,
            own_labels=labels,
            state=state,
            spans=spans,
            end_before=after.spans[-1][1] if after else None,
        )
        warn_of([*diagnosis.left_out, *normal.unwatched()])
        return diagnosis

    def accept(self, rows: Any, *, inputs: Any = None) -> Plant:
        """Take further rows as normal: a standby pump's run, say, or some weeks of winter.

        Parameters
        ----------
        rows : mapping, path or list of paths
            As `later` for `diagnose`.
        inputs : array or DataFrame
            As for `diagnose`.

        Returns
        -------
        plant : Plant
            A new model. This one stays as it is.

        Examples
        --------
        >>> plant = plant.accept({name: frame["2024-12-01":] for name, frame in later.items()})
        """
        accepted, _ = self._later(rows, inputs)
        if not accepted.count_readings():
            raise FedGCError("These rows have no reading to accept. Check the period.")
        warn_of(accepted.notes.left_out)
        return replace(self, normal=self.learned().accept(accepted))

    def learned(self) -> Normal:
        self._refuse_if_sealed("diagnosis")
        if self.normal is None:
            raise FedGCError(
                "This model does not know the plant's normal rows. It was fitted on a handful "
                "of rows, with privacy noise, by an earlier release, or "
                "combined without the messages of fedgc site --save-model. Fit it again."
            )
        return self.normal

    def firm_pairs(self) -> set[tuple[str, str]]:
        return {(link.source, link.target) for link in self.findings.links if link.grade == "firm"}

    def warnings_by_step(self) -> dict[str, list[str]]:
        findings, normal = self.findings, self.normal
        own = (line for site in findings.processes.values() for line in site.warnings)
        watch = [*normal.left_out(), *normal.blind_spots(_RATE)] if normal else []
        return {"data": self.notes, "links": [*findings.warnings, *own], "monitor": watch}

    def _later(self, given: Any, inputs: Any) -> tuple[Later, pd.Index]:
        """The one way from whatever the user has to its rows, and their labels."""
        models, read = self.learned().own_models(), getattr(given, "files_read", None)
        paths = [given] if isinstance(given, str | os.PathLike) else given
        if isinstance(paths, list | tuple) and all(isinstance(x, str | os.PathLike) for x in paths):
            read = FilesRead.now(list(map(Path, paths)), {}) if paths else None
        if isinstance(read, FilesRead) and read.are_unchanged and inputs is None:
            later = later_of_files(read.paths, models.values(), read.chosen)
            return later, index_of(later.stamps, later.is_dated, later.notes.zone)
        if read and isinstance(given, Mapping):
            inputs = getattr(given, "inputs", None) if inputs is None else inputs
            later, index = later_of_frames(given, inputs, models)
            return replace(later, notes=later.notes.with_loss(_READ_BEFORE)), index
        return later_of_frames(given, inputs, models)

    def _watching(self) -> Normal:
        if not (normal := self.learned()).server.watched:
            raise FedGCError("This model is of an earlier release, and cannot say. Fit it again.")
        return normal

    def _dynamics(self) -> Dynamics:
        self._refuse_if_sealed("changes or oscillations")
        if self.dynamics is None:
            raise FedGCError("This model holds no changes or oscillations. Fit it again.")
        return self.dynamics

    def _refuse_if_sealed(self, what: str) -> None:
        if self.findings.is_sealed:
            raise FedGCError(
                f"This model is of a sealed exchange, whose sums give no {what}. For that, the "
                "sites must send plain messages."
            )

    def __repr__(self) -> str:
        return f"<Plant of {', '.join(self.processes)}. {headline(self.findings.links)}>"

    def _repr_html_(self) -> str:
        from fedgc.links.plots import summary_html

        return summary_html(self.findings, self.effects, self.warnings)


def load_plant(path: Path) -> Plant:
    return load_dataclass(path, KIND, Plant, "Use an unchanged plant.npz, or fit again.")


def plant_of_messages(
    messages: Sequence[Message],
    settings: EdgeSettings,
    periods: Periods | None = None,
    offsets: Sequence[str] = (),
) -> Plant:
    """The server's work."""
    findings, dynamics = examine(messages, settings, periods, offsets)
    return Plant(findings=findings, effects=from_messages(findings), dynamics=dynamics)


def with_files_sent(plant: Plant, paths: Sequence[Path]) -> Plant:
    """With these further messages counted in their senders' totals."""
    senders = dict(plant.findings.processes)
    for path in paths:
        site = senders[name := about_of(path)["process"]]
        senders[name] = replace(site, total_bytes=(site.bytes_sent or 0) + path.stat().st_size)
    return replace(plant, findings=replace(plant.findings, processes=senders))


def completed(plant: Plant, record: Record, normal: Normal | None) -> Plant:
    """With what only the record's holder can add. Gains are not covered by a privacy budget."""
    effects = plant.effects if plant.findings.is_private else from_record(plant.findings, record)
    return replace(plant, effects=effects, normal=normal, notes=record.warnings)
