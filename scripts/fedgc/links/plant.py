"""The fitted model of a plant."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import pandas as pd

from fedgc.core.archives import save_dataclass
from fedgc.links.display.wording import headline
from fedgc.links.findings import Findings
from fedgc.links.server.conclusions import conclude
from fedgc.links.settings import EdgeSettings
from fedgc.links.site.sending import SiteFit, site_message
from fedgc.links.tables import edge_table, tag_table
from fedgc.links.tags.effects import TagEffect, from_record
from fedgc.reading.record import Record

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False, eq=False)
class Plant:
    """What `fedgc.fit` learned of a plant, without any of its rows.

    Its fields are private. One that `fedgc combine` made has none of the sites' own fits.
    """

    findings: Findings
    sites: dict[str, SiteFit] = field(default_factory=dict)
    effects: list[TagEffect] = field(default_factory=list)

    @property
    def processes(self) -> list[str]:
        """The processes' names."""
        return list(self.findings.processes)

    @property
    def edges(self) -> pd.DataFrame:
        """The table of ``edges.csv``: one row for each ordered pair of processes."""
        return edge_table(self.findings)

    @property
    def tags(self) -> pd.DataFrame:
        """The table of ``tags.csv``: which sensor drives which, with its delay and gain."""
        return tag_table(self.effects)

    def plot(self, ax: Any = None) -> Figure:
        """Draw the graph of links, on matplotlib axes or in a new figure, and return the figure."""
        from fedgc.links.display.drawing import draw_graph

        return draw_graph(self.findings, ax)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as an npz file, which `fedgc.load` opens."""
        save_dataclass(Path(path), "plant model", self)

    def __repr__(self) -> str:
        return f"<Plant of {', '.join(self.processes)}. {headline(self.findings.links)}>"

    def _repr_html_(self) -> str:
        from fedgc.links.display.markup import summary_html

        return summary_html(self.findings, self.effects)


AnyPlant = TypeVar("AnyPlant", bound=Plant)


def fit_links(record: Record, settings: EdgeSettings, offsets: Sequence[str] = ()) -> Plant:
    """Every site's work and the server's, as far as the verdicts on the links."""
    fitted = {name: site_message(record.only(name), settings) for name in record.processes}
    findings = conclude([message for message, _ in fitted.values()], settings, offsets)[0]
    return Plant(findings, {name: fit for name, (_, fit) in fitted.items()})


def with_gains(plant: AnyPlant, record: Record) -> AnyPlant:
    return replace(plant, effects=from_record(plant.findings, record))
