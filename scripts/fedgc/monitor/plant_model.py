"""The sites' and the server's models of the normal plant, together in one place."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from fedgc.core.arrays import rows_with_a_past
from fedgc.core.messages import FedGCError, listing, mapped, progress
from fedgc.core.time_axis import index_of
from fedgc.monitor.fit import learn_site
from fedgc.monitor.messages import SiteScores, Watch
from fedgc.monitor.model import SiteNormal
from fedgc.monitor.new_data import Later
from fedgc.monitor.score import SiteState, accept_rows, check_site
from fedgc.monitor.server import ServerState, Verdict, judge
from fedgc.monitor.server_model import Gathered, ServerNormal, gather, learn_server
from fedgc.reading.frames import zone_name
from fedgc.reading.notes import FEWEST_ROWS
from fedgc.reading.record import Record
from fedgc.settings import DiagnoseSettings, EdgeSettings

SENSITIVITY = ["process", "sensor", "step", "deviations"]
EPISODES = ["process", "sensor", "start", "end"]
# A constant alarms at any move that rounding cannot explain. This one is safely beyond that.
_CONSTANT_STEP = 1e-3
# In deviations.
_NEARLY_BLIND = 10


@dataclass(frozen=True)
class State:
    """Where checking stands, at the sites and at the server."""

    sites: dict[str, SiteState] = field(default_factory=dict)
    server: ServerState | None = None


@dataclass(frozen=True)
class Normal:
    """`sites` is empty where their owners keep them. `row_labels` are as in `Dynamics`."""

    server: ServerNormal
    sites: dict[str, SiteNormal] = field(default_factory=dict)
    row_labels: dict[str, Any] | None = None

    @classmethod
    def of_sites(cls, evidence: Sequence[SiteScores], models: Sequence[SiteNormal] = ()) -> Self:
        return cls(learn_server(evidence), {model.process: model for model in models})

    def labelled_by(self, index: pd.Index) -> Self:
        if isinstance(index, pd.DatetimeIndex):
            return replace(self, server=replace(self.server, zone=zone_name(index)))
        rows = self.episodes()[["start", "end"]].to_numpy().ravel()
        return replace(self, row_labels={str(row): index[row] for row in rows})

    def own_models(self) -> dict[str, SiteNormal]:
        if not self.sites:
            raise FedGCError(
                "This model came from fedgc combine, so each site keeps its own part. Run fedgc "
                "site --model at each site, and give fedgc combine this model and their messages."
            )
        return self.sites

    def check(
        self,
        later: Later,
        settings: DiagnoseSettings,
        links: Collection[tuple[str, str]],
        state: State,
    ) -> tuple[Verdict, State]:
        """Every site's work and the server's, on rows that follow those of `state`."""
        checked = {
            process: check_site(model, later, state.sites.get(process))
            for process, model in progress(self.own_models().items(), "checking", leave=False)
        }
        rows = gather(self.server, [evidence for evidence, _ in checked.values()])
        sites = {process: own for process, (_, own) in checked.items()}
        return self.judge(rows, settings, links, replace(state, sites=sites))

    def judge(
        self,
        rows: Gathered,
        settings: DiagnoseSettings,
        links: Collection[tuple[str, str]],
        state: State,
    ) -> tuple[Verdict, State]:
        """The server's work alone."""
        verdict, server = judge(self.server, rows, settings, links, state.server)
        return verdict, replace(state, server=server)

    def accept(self, rows: Later) -> Self:
        return replace(self, sites={p: accept_rows(x, rows) for p, x in self.own_models().items()})

    def sensitivity(self, rate: float) -> pd.DataFrame:
        """A `step` needs the site's own model, which has the units."""
        thresholds, rows = self.server.thresholds(rate), []
        for process, own in self.server.watched.items():
            tags = self.sites[process].tags if self.sites else {}
            for sensor, size in zip(
                own.sensors, own.smallest_steps(thresholds[process]), strict=True
            ):
                step = np.nan
                if tag := tags.get(sensor):
                    least = _CONSTANT_STEP * max(abs(tag.mean), 1)
                    step = size * tag.deviation if tag.deviation else least
                rows.append((process, sensor, step, size))
        return pd.DataFrame(rows, columns=SENSITIVITY)

    def blind_spots(self, rate: float) -> Iterator[str]:
        table = self.sensitivity(rate)
        for process in self.server.watched:
            blind = table[(table.process == process) & (table.deviations > _NEARLY_BLIND)]
            if len(blind):
                yield (
                    f"{process} is nearly blind to {listing(blind.sensor)}: a step of "
                    f"{_NEARLY_BLIND} deviations may go unseen. Fit on calmer normal rows."
                )

    def unwatched(self) -> Iterator[str]:
        for process, own in self.server.watched.items():
            yield from _unwatched(process, own.watch)

    def episodes(self) -> pd.DataFrame:
        rows = [
            (process, episode.sensor, episode.start, episode.end)
            for process, own in self.server.watched.items()
            for episode in own.watch.episodes
        ]
        table = pd.DataFrame(rows, columns=EPISODES)
        for name in "start", "end":
            table[name] = index_of(table[name], self.server.is_dated, self.server.zone)
            if self.row_labels is not None:
                table[name] = [self.row_labels[str(step)] for step in table[name]]
        return table

    def left_out(self) -> Iterator[str]:
        for process, own in self.server.watched.items():
            yield from left_out_by(process, own.watch)


def left_out_by(process: str, watch: Watch) -> Iterator[str]:
    yield from _unwatched(process, watch)
    if count := len(watch.episodes):
        tags = listing(dict.fromkeys(episode.sensor for episode in watch.episodes))
        yield (
            f"{process}: the monitor did not learn from {count} episode{'s' * (count > 1)} in the "
            f"normal rows, in {tags}. episodes.csv and plant.episodes have the times. The like "
            "will alarm unless it is accepted."
        )


def _unwatched(process: str, watch: Watch) -> Iterator[str]:
    if unwatched := listing(f"{tag} ({why})" for tag, why in watch.unwatched.items()):
        yield f"{process}: {unwatched} is not watched."


def learn_plant(record: Record, settings: EdgeSettings) -> Normal | None:
    """Every site's work and the server's. None if the record is too short."""
    # What the shortest record that reading accepts has, if it comes in pairs of rows.
    if len(rows_with_a_past(record.segment)) < FEWEST_ROWS // 2:
        return None
    learned = mapped(
        lambda process: learn_site(record.only(process), settings),
        record.processes,
        "learning normal rows",
        leave=False,
    )
    return Normal.of_sites([evidence for _, evidence in learned], [model for model, _ in learned])
