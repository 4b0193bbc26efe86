"""What the calibration's measuring stages share."""

from collections.abc import Mapping
from typing import Any

from fedgc.pipeline.stages.job import Job
from fedgc.studies.link_calibration import DIRECT, PCMCI, VAR, Tally


def runs_by_method(job: Job) -> dict[str, int]:
    """How many plants or draws each method gets. A peer that is not installed gets none."""
    settings = job.settings
    peers = {"statsmodels": (VAR, "var_runs"), "tigramite": (PCMCI, "pcmci_runs")}
    runs = {peer: settings[key] for peer, key in map(peers.__getitem__, settings["peers"])}
    return {DIRECT: settings["runs"], **runs}


def rows_of(tallies: Mapping[str, Tally], **labels: Any) -> list[dict[str, Any]]:
    return [
        {**labels, "method": method, **row}
        for method, tally in tallies.items()
        for row in tally.summary()
    ]
