"""The public model of a plant: its links, and what its normal rows look like."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from fedgc.core.archives import load_dataclass
from fedgc.core.defaults import default
from fedgc.core.errors import FedGCError
from fedgc.diagnosis.changes.periods import Periods
from fedgc.diagnosis.dynamics import Dynamics, examine
from fedgc.diagnosis.oscillations.peaks import with_peaks
from fedgc.diagnosis.upsets.later_frames import rows_of_frames
from fedgc.diagnosis.upsets.normal import Normal
from fedgc.diagnosis.upsets.result import Diagnosis
from fedgc.links import plant as links
from fedgc.links.message import Message
from fedgc.links.settings import EdgeSettings
from fedgc.links.site.sending import site_message
from fedgc.links.tags.effects import from_messages
from fedgc.reading.record import Record


@dataclass(frozen=True, repr=False, eq=False)
class Plant(links.Plant):
    """What `fedgc.fit` learned of a plant, without any of its rows. Its fields are private."""

    normal: Normal | None = None
    dynamics: Dynamics | None = None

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

    def _dynamics(self) -> Dynamics:
        if self.dynamics is None:
            raise FedGCError("This model holds no changes or oscillations. Fit it again.")
        return self.dynamics

    def diagnose(
        self,
        later: Mapping[str, Any],
        *,
        false_alarms: float = default("diagnose", "false_alarms"),
        inputs: Any = None,
    ) -> Diagnosis:
        """Check later rows against the normal ones that were fitted.

        Parameters
        ----------
        later : a mapping like the one that was fitted
            Columns are matched by name, and those of arrays by position. Any tag, process or
            value may be missing.
        false_alarms : the share of normal rows that may alarm
        inputs : the inputs' later values, if `fit` was given them as an array or a data frame

        Returns
        -------
        diagnosis : with ``events``, ``scores``, ``alarm`` and ``warnings``

        Examples
        --------
        >>> diagnosis = fedgc.fit(march).diagnose(april)
        >>> diagnosis.events[["start", "root", "sensors"]]
        """
        normal = self.learned()
        rows, index, warnings = rows_of_frames(later, inputs, normal.own_models())
        return Diagnosis(normal.check(rows, false_alarms, self.firm_pairs(), warnings), index)

    def learned(self) -> Normal:
        if self.normal is None:
            raise FedGCError(
                "This model does not know the plant's normal rows. It was fitted on a handful "
                "of rows, with privacy noise, by an earlier release, or "
                "combined without the messages of fedgc site --save-model. Fit it again."
            )
        return self.normal

    def firm_pairs(self) -> set[tuple[str, str]]:
        return {(link.source, link.target) for link in self.findings.links if link.grade == "firm"}


def plant_of_messages(
    messages: Sequence[Message],
    settings: EdgeSettings,
    periods: Periods | None = None,
    offsets: Sequence[str] = (),
) -> Plant:
    findings, dynamics = examine(messages, settings, periods, offsets)
    return Plant(findings, effects=from_messages(findings), dynamics=dynamics)


def plant_of_record(
    record: Record, settings: EdgeSettings, periods: Periods | None, offsets: Sequence[str]
) -> Plant:
    """Every site's work and the server's, in one place."""
    sent = {name: site_message(record.only(name), settings) for name in record.processes}
    messages = [with_peaks(message, record.only(name)) for name, (message, _) in sent.items()]
    plant = plant_of_messages(messages, settings, periods, offsets)
    return replace(plant, sites={name: fit for name, (_, fit) in sent.items()})


def with_normal(plant: links.Plant, normal: Normal | None) -> Plant:
    return Plant(**{**vars(plant), "normal": normal})


def load_plant(path: Path) -> Plant:
    return load_dataclass(path, "plant model", Plant, "Use an unchanged plant.npz, or fit again.")
