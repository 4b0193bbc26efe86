"""The sites' and the server's models of the normal plant, together in one place."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from fedgc.core.arrays import rows_with_a_past
from fedgc.core.errors import FedGCError
from fedgc.core.progress import progress
from fedgc.diagnosis.upsets.evidence import Evidence
from fedgc.diagnosis.upsets.server.judging import ServerNormal, Verdict, judge, learn_server
from fedgc.diagnosis.upsets.site.checking import check_site
from fedgc.diagnosis.upsets.site.learning import learn_site
from fedgc.diagnosis.upsets.site.model import SiteNormal
from fedgc.diagnosis.upsets.site.rows import SiteRows, site_rows
from fedgc.links.settings import MOST_SERIES, EdgeSettings
from fedgc.reading.limits import FEWEST_ROWS
from fedgc.reading.record import Record

_ONLY_FOR_NORMAL_FILES = ("start", "end", "exclude", "label_files")


@dataclass(frozen=True)
class Normal:
    """`sites` is empty where their owners keep them."""

    server: ServerNormal
    sites: dict[str, SiteNormal] = field(default_factory=dict)

    def own_models(self) -> dict[str, SiteNormal]:
        if not self.sites:
            raise FedGCError(
                "This model came from fedgc combine, so each site keeps its own part. Run fedgc "
                "site --model at each site, and give fedgc combine this model and their messages."
            )
        return self.sites

    def check(
        self,
        rows: Mapping[str, SiteRows],
        false_alarms: float,
        links: Collection[tuple[str, str]] = (),
        warnings: Sequence[str] = (),
    ) -> Verdict:
        models = progress(self.own_models().items(), "checking processes", leave=False)
        evidence = [check_site(model, rows[process]) for process, model in models]
        verdict = judge(self.server, evidence, false_alarms, links)
        return replace(verdict, warnings=[*warnings, *verdict.warnings])


def learn_process(
    record: Record, settings: EdgeSettings, reading: Mapping[str, Any]
) -> tuple[SiteNormal, Evidence]:
    """From the record of one process. The model remembers how its files were read."""
    rows = site_rows(record)
    most = settings.order_of(rows.process) or settings.max_states or MOST_SERIES
    model, evidence = learn_site(rows, most)
    lasting = {key: x for key, x in reading.items() if key not in _ONLY_FOR_NORMAL_FILES}
    return replace(model, reading=json.dumps(lasting)), evidence


def learn_plant(
    record: Record, settings: EdgeSettings, reading: Mapping[str, Any]
) -> Normal | None:
    """Every site's work and the server's. None if the record is too short."""
    # What the shortest record that reading accepts has, if it comes in pairs of rows.
    if len(rows_with_a_past(record.segment)) < FEWEST_ROWS // 2:
        return None
    learned = {
        process: learn_process(record.only(process), settings, reading)
        for process in progress(record.processes, "learning normal rows", leave=False)
    }
    server = learn_server([evidence for _, evidence in learned.values()])
    return Normal(server, {process: model for process, (model, _) in learned.items()})
