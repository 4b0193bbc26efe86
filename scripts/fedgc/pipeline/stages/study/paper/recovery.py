"""Measure and draw FedGC's error against process noise."""

from fedgc.core.plotting import save_figure
from fedgc.core.storage import write_table
from fedgc.pipeline.stages.job import Job
from fedgc.studies.paper_figures import Setting, recovery_figure, recovery_table


def run(job: Job) -> None:
    table = recovery_table(Setting(**job.settings["recovery"]))
    write_table(job.output("table"), table)
    save_figure(recovery_figure(table), job.outputs["figure"], job.settings["plots"]["dpi"])
