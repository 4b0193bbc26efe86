"""Measure the simulated textbook systems."""

from fedgc.core.storage import write_json
from fedgc.pipeline.stages.job import Job
from fedgc.pipeline.stages.links.calibration.outcomes import rows_of
from fedgc.studies.link_calibration import DIRECT, measure_system
from fedgc.studies.plants import SYSTEMS


def run(job: Job) -> None:
    rows = []
    for name in SYSTEMS:
        tally = measure_system(name, job.settings["runs"], job.settings["seed"])
        rows += rows_of({DIRECT: tally}, study="textbook", family=name)
    write_json(job.output("outcomes"), {"rows": rows})
