"""Draw a data set's generalisation errors and their terms."""

from fedgc.core.plotting import dataset_title, save_figure
from fedgc.core.storage import read_table
from fedgc.generalization.learning_curves import errors_figure, terms_figure
from fedgc.pipeline.stages.job import Job


def run(job: Job) -> None:
    table = read_table(job.input("table"), text=("process",))
    title = dataset_title(job.wildcards["dataset"], job.settings["simulated"])
    if job.settings["private"]:
        title += ", without privacy noise"
    for role, draw in (("errors", errors_figure), ("terms", terms_figure)):
        save_figure(draw(table, title), job.outputs[role], job.settings["plots"]["dpi"])
