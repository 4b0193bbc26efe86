"""Gather the calibration's outcomes into one table and a page of summaries."""

import pandas as pd

from fedgc.core.storage import read_json, write_table, write_text
from fedgc.pipeline.stages.job import Job
from fedgc.pipeline.stages.runner import warn_all
from fedgc.studies.link_calibration import summary_page

_LAST = ["method", "draws", "measure", "value", "of"]


def run(job: Job) -> None:
    rows = [row for path in job.inputs["outcomes"] for row in read_json(path)["rows"]]
    table = pd.DataFrame(rows).convert_dtypes()
    table = table[[*table.columns.difference(_LAST, sort=False), *_LAST]]
    notes = [
        f"{library} is not installed, so its comparison was left out. Install fedgc[peers]."
        for library in ("statsmodels", "tigramite")
        if library not in job.settings["peers"]
    ]
    if "record" not in table:
        notes.append("No real record was measured. List some under calibration.records.")
    warn_all(job, notes)
    write_table(job.output("table"), table)
    write_text(job.output("summary"), summary_page(table, notes))
