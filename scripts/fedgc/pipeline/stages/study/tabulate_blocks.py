"""Collect every block's last round into blocks.csv."""

import pandas as pd

from fedgc.core.storage import write_table
from fedgc.pipeline.stages.job import Job


def run(job: Job) -> None:
    curves = pd.concat(map(pd.read_parquet, job.inputs["curves"]))
    is_last = curves["round"] == curves["round"].max()
    blocks = curves[is_last & (curves["source"] != curves["target"])]
    write_table(job.output("blocks"), blocks.drop(columns="round"))
