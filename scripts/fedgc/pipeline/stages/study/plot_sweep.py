"""Draw one sweep's grids of covariance and error."""

import pandas as pd

from fedgc.core.figures.style import dataset_title, save_figure
from fedgc.core.storage import write_table
from fedgc.pipeline.stages.job import Job
from fedgc.study.uncertainty.block_grids import covariance_figure, error_figure
from fedgc.study.uncertainty.block_maps import covariance_map, error_map

# Beyond this many processes, a panel for each block is too small to read.
_LARGEST_GRID = 8


def run(job: Job) -> None:
    curves = pd.concat(map(pd.read_parquet, job.inputs["curves"]))
    curves = curves[curves["sweep"] == job.wildcards["sweep"]]
    processes = list(curves["target"].unique())
    title = dataset_title(job.wildcards["dataset"], job.settings["simulated"])
    figures = {"covariance": covariance_figure, "error": error_figure}
    if len(processes) > _LARGEST_GRID:
        figures = {"covariance": covariance_map, "error": error_map}
    for role, draw in figures.items():
        save_figure(draw(curves, processes, title), job.outputs[role], job.settings["plots"]["dpi"])
    write_table(job.output("table"), curves)
