"""Measure every case of one topology on simulated plants."""

from dataclasses import asdict

from fedgc.core.messages import progress
from fedgc.core.storage import write_json
from fedgc.pipeline.stages.job import Job
from fedgc.pipeline.stages.links.calibration.outcomes import rows_of, runs_by_method
from fedgc.studies.fedgc_calibration import fedgc_transition
from fedgc.studies.link_calibration import FEDGC, cases_of, measure_accuracy, measure_case
from fedgc.studies.plants import Case


def run(job: Job) -> None:
    topology, seed = job.wildcards["topology"], job.settings["seed"]
    rows = []
    for family, case in progress(list(cases_of(topology)), f"{topology} plants", unit="case"):
        tallies = measure_case(case, runs_by_method(job), seed)
        rows += rows_of(tallies, study=family, **asdict(case))
    for noise in (0.1, 1.0):
        case = Case(topology, noise, largest_pole=0.99)
        tallies = measure_accuracy(case, job.settings["long_runs"], seed, {FEDGC: fedgc_transition})
        rows += rows_of(tallies, study="long record", **asdict(case))
    write_json(job.output("outcomes"), {"rows": rows})
