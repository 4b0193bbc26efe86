"""Draw the aleatoric and epistemic shares of each block's variance."""

import pandas as pd

from fedgc.core.figures.style import dataset_title, save_figure
from fedgc.core.storage import write_table
from fedgc.pipeline.stages.job import Job
from fedgc.pipeline.stages.study.loading import load_shifts
from fedgc.study.uncertainty.share_figure import share_figure


def run(job: Job) -> None:
    shares = pd.concat(map(pd.read_parquet, job.inputs["shares"]))
    name = dataset_title(job.wildcards["dataset"], job.settings["simulated"])
    title = "" if job.settings.get("captioned") else f"{name}: the aleatoric share of the variance"
    figure = share_figure(shares, title, load_shifts(job, shares["round"].max()))
    save_figure(figure, job.outputs["figure"], job.settings["plots"]["dpi"])
    write_table(job.output("table"), shares)
