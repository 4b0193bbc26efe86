"""Collect every block's last round into blocks.csv."""

import pandas as pd

from fedgc.stages.job import Job
from fedgc.storage import write_table


def run(job: Job) -> None:
    curves = pd.concat(map(pd.read_parquet, job.inputs["curves"]))
    is_last = curves["round"] == curves["round"].max()
    blocks = curves[is_last & (curves["source"] != curves["target"])]
    write_table(job.output("blocks"), blocks.drop(columns="round"))
