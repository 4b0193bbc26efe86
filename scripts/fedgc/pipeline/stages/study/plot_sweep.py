"""Draw one sweep's grids of covariance and error."""

import pandas as pd

from fedgc.core.plotting import dataset_title, save_figure
from fedgc.core.storage import write_table
from fedgc.federated.plots import QUANTITIES, sweep_figure
from fedgc.pipeline.stages.job import Job


def run(job: Job) -> None:
    curves = pd.concat(map(pd.read_parquet, job.inputs["curves"]), ignore_index=True)
    curves = curves[curves["sweep"] == job.wildcards["sweep"]]
    name = dataset_title(job.wildcards["dataset"], job.settings["simulated"])
    against = "truth" if job.settings["known_model"] else "reference"
    for quantity in QUANTITIES:
        figure = sweep_figure(quantity, curves, name, against)
        save_figure(figure, job.outputs[quantity], job.settings["plots"]["dpi"])
    write_table(job.output("table"), curves)
