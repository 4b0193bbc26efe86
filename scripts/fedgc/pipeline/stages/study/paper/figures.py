"""Draw one data set's numbered figures, each with its numbers beside it."""

import pandas as pd

from fedgc.core.figures.style import literal, save_figure
from fedgc.core.progress import progress
from fedgc.core.storage import write_table
from fedgc.pipeline.planning.paper import figures_of
from fedgc.pipeline.stages.job import Job
from fedgc.study.paper.figures import figure_table, paper_figure


def run(job: Job) -> None:
    curves = pd.read_parquet(job.input("curves"))
    label = literal(curves["data"].iloc[0], longest=120)
    files = zip(job.outputs["pdf"], job.outputs["png"], job.outputs["table"], strict=True)
    figures = progress(figures_of(job.settings["preset"]), "figures")
    for figure, (pdf, png, csv) in zip(figures, files, strict=True):
        table = figure_table(curves, figure.content, figure.sweep)
        title = f"{figure.label}\n{label}"
        save_figure(paper_figure(table, title), [pdf, png], job.settings["plots"]["dpi"])
        write_table(csv, table)
