"""Measure the consistent step and FedGC's test for links on one family of random plants."""

import pandas as pd

from fedgc.core.progress import progress
from fedgc.core.storage import write_table
from fedgc.pipeline.stages.job import Job
from fedgc.study.consistent.calibration import measure_plant


def run(job: Job) -> None:
    noise, rows = float(job.wildcards["noise"]), int(job.wildcards["rows"])
    draws = progress(range(job.settings["systems"]), f"plants of {rows} rows")
    pairs = [row for k in draws for row in measure_plant(job.settings["seed"], k, noise, rows)]
    write_table(job.output("pairs"), pd.DataFrame(pairs))
