"""Measure some families of simulated plant-like records."""

from fedgc.core.storage import write_json
from fedgc.pipeline.stages.job import Job
from fedgc.pipeline.stages.links.calibration.outcomes import rows_of, runs_by_method
from fedgc.studies.link_calibration import measure_family


def run(job: Job) -> None:
    rows = []
    for family in job.settings["families"]:
        tallies = measure_family(family, runs_by_method(job), job.settings["seed"])
        rows += rows_of(tallies, study="plant-like", family=family)
    write_json(job.output("outcomes"), {"rows": rows})
