"""The public model of a plant: its links, and what its normal rows look like."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedgc.core.archives import load_dataclass
from fedgc.core.defaults import default
from fedgc.core.errors import FedGCError
from fedgc.diagnosis.upsets.later_frames import rows_of_frames
from fedgc.diagnosis.upsets.normal import Normal
from fedgc.diagnosis.upsets.result import Diagnosis
from fedgc.links import plant as links


@dataclass(frozen=True, repr=False, eq=False)
class Plant(links.Plant):
    """What `fedgc.fit` learned of a plant, without any of its rows. Its fields are private."""

    normal: Normal | None = None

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


def with_normal(plant: links.Plant, normal: Normal | None) -> Plant:
    return Plant(**{**vars(plant), "normal": normal})


def load_plant(path: Path) -> Plant:
    return load_dataclass(path, "plant model", Plant, "Use an unchanged plant.npz, or fit again.")
