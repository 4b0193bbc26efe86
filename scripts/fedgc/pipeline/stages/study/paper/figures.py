"""Draw one data set's numbered figures, each with its numbers beside it."""

import pandas as pd

from fedgc.core.messages import progress
from fedgc.core.plotting import save_figure
from fedgc.core.storage import write_table
from fedgc.pipeline.planning.paper import figures_of
from fedgc.pipeline.stages.job import Job
from fedgc.studies.paper_figures import figure_table, paper_figure


def run(job: Job) -> None:
    curves = pd.concat(map(pd.read_parquet, job.inputs["curves"]))
    processes = list(curves["target"].unique())
    files = zip(job.outputs["pdf"], job.outputs["png"], job.outputs["table"], strict=True)
    figures = progress(figures_of(job.settings["preset"]), "figures")
    for figure, (pdf, png, csv) in zip(figures, files, strict=True):
        shown = curves[curves["setting"] == figure.setting]
        table = figure_table(shown, figure.content, figure.sweep)
        save_figure(paper_figure(table, processes), [pdf, png], job.settings["plots"]["dpi"])
        write_table(csv, table)
