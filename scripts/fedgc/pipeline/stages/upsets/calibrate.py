"""Measure diagnosis on simulated upsets, beside pooled PCA."""

from fedgc.core.storage import write_table, write_text
from fedgc.pipeline.stages.job import Job
from fedgc.studies.monitor_calibration import outcomes, simulated_upsets, summary


def run(job: Job) -> None:
    table = outcomes(simulated_upsets(job.settings["plants"], job.settings["seed"]))
    write_table(job.output("table"), table)
    write_text(job.output("summary"), f"# Diagnosis of simulated upsets\n\n{summary(table)}")
