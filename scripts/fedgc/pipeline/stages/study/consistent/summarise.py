"""Sum up the calibration of the consistent step and of FedGC's test for links."""

import pandas as pd

from fedgc.core.storage import write_table, write_text
from fedgc.pipeline.stages.job import Job
from fedgc.studies.fedgc_calibration import summary_markdown, summary_table


def run(job: Job) -> None:
    table = summary_table(pd.concat(map(pd.read_csv, job.inputs["pairs"])))
    write_table(job.output("table"), table)
    write_text(job.output("summary"), summary_markdown(table))
