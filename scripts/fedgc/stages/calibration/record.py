"""Measure false links on stretches of one real record."""

from fedgc.calibration.methods import DIRECT
from fedgc.calibration.records import measure_as_recorded, measure_record
from fedgc.data.record import load_record
from fedgc.stages.calibration.outcomes import rows_of, runs_by_method
from fedgc.stages.job import Job
from fedgc.storage import write_json


def run(job: Job) -> None:
    record, name = load_record(job.input("record")), job.wildcards["dataset"]
    rows = rows_of({DIRECT: measure_as_recorded(record)}, study="as recorded", record=name)
    for entry in job.settings["stretches"]:
        length, multiple = entry["rows"], entry.get("multiple_of", 1)
        tallies = measure_record(
            record, length, multiple, runs_by_method(job), job.settings["seed"]
        )
        rows += rows_of(tallies, study="stretches", record=name, rows=length, multiple_of=multiple)
    write_json(job.output("outcomes"), {"rows": rows})
