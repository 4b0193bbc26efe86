"""Measure the consistent step and FedGC's test for links on plants of one length and noise."""

import pandas as pd

from fedgc.core.messages import progress
from fedgc.core.storage import write_table
from fedgc.pipeline.stages.job import Job
from fedgc.studies.fedgc_calibration import FEW_SENSORS, MANY_SENSORS, measure_plant


def run(job: Job) -> None:
    noise, rows = float(job.wildcards["noise"]), int(job.wildcards["rows"])
    draws = progress(range(job.settings["systems"]), f"plants of {rows} rows")
    pairs = [
        row
        for draw in draws
        for sensors in (MANY_SENSORS, FEW_SENSORS)
        for row in measure_plant(job.settings["seed"], draw, noise, rows, sensors)
    ]
    write_table(job.output("pairs"), pd.DataFrame(pairs))
