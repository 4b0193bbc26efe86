"""Compute and draw the exact errors of the finite systems."""

from fedgc.figures.coins import coin_errors_figure, coin_terms_figure, triangle_figure
from fedgc.figures.style import save_figure
from fedgc.generalization.coins import coin_table
from fedgc.stages.job import Job
from fedgc.storage import write_table

_FIGURES = {"errors": coin_errors_figure, "terms": coin_terms_figure, "triangle": triangle_figure}


def run(job: Job) -> None:
    table = coin_table()
    write_table(job.output("table"), table)
    for role, draw in _FIGURES.items():
        save_figure(draw(table), job.outputs[role], job.settings["plots"]["dpi"])
