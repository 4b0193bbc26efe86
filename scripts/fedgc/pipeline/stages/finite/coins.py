"""Compute and draw the exact errors of the finite systems."""

from fedgc.core.plotting import save_figure
from fedgc.core.storage import write_table
from fedgc.finite.coin_figures import coin_errors_figure, coin_terms_figure, triangle_figure
from fedgc.finite.coins import coin_table
from fedgc.pipeline.stages.job import Job

_FIGURES = {"errors": coin_errors_figure, "terms": coin_terms_figure, "triangle": triangle_figure}


def run(job: Job) -> None:
    table = coin_table()
    write_table(job.output("table"), table)
    for role, draw in _FIGURES.items():
        save_figure(draw(table), job.outputs[role], job.settings["plots"]["dpi"])
