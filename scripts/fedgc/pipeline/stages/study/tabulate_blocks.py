"""Collect every block's last round into blocks.csv."""

import pandas as pd

from fedgc.core.storage import write_table
from fedgc.federated.result import last_blocks
from fedgc.pipeline.stages.job import Job


def run(job: Job) -> None:
    curves = pd.concat(map(pd.read_parquet, job.inputs["curves"]))
    write_table(job.output("blocks"), last_blocks(curves))
