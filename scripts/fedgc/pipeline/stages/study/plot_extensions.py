"""Draw the studies of privacy, nonlinear filters and forgetting."""

from fedgc.core.plotting import save_figure
from fedgc.core.storage import read_table
from fedgc.pipeline.stages.job import Job
from fedgc.studies.extensions import forgetting_figure, nonlinear_figure, privacy_figure

_FIGURES = {
    "privacy": privacy_figure,
    "nonlinear": nonlinear_figure,
    "forgetting": forgetting_figure,
}


def run(job: Job) -> None:
    for name, draw in _FIGURES.items():
        figure = draw(read_table(job.input(name)))
        save_figure(figure, job.outputs[name], job.settings["plots"]["dpi"])
