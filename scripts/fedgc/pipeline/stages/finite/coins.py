"""Compute and draw the exact errors of the finite systems."""

from fedgc.core.plotting import save_figure
from fedgc.core.storage import write_table
from fedgc.pipeline.stages.job import Job
from fedgc.studies.coins import coin_errors_figure, coin_table, coin_terms_figure, triangle_figure

_FIGURES = {"errors": coin_errors_figure, "terms": coin_terms_figure, "triangle": triangle_figure}


def run(job: Job) -> None:
    table = coin_table()
    write_table(job.output("table"), table)
    for role, draw in _FIGURES.items():
        save_figure(draw(table), job.outputs[role], job.settings["plots"]["dpi"])
