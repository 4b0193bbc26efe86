"""Measure the simulated textbook systems."""

from fedgc.core.storage import write_json
from fedgc.links.calibration.methods import DIRECT
from fedgc.links.calibration.textbook import measure_system
from fedgc.pipeline.stages.job import Job
from fedgc.pipeline.stages.links.calibration.outcomes import rows_of
from fedgc.simulation.textbook import SYSTEMS


def run(job: Job) -> None:
    rows = []
    for name in SYSTEMS:
        tally = measure_system(name, job.settings["runs"], job.settings["seed"])
        rows += rows_of({DIRECT: tally}, study="textbook", family=name)
    write_json(job.output("outcomes"), {"rows": rows})
