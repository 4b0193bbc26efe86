"""Measure false links on stretches of one real record."""

from fedgc.core.storage import write_json
from fedgc.pipeline.stages.job import Job
from fedgc.pipeline.stages.links.calibration.outcomes import rows_of, runs_by_method
from fedgc.reading.record import load_record
from fedgc.studies.link_calibration import DIRECT, measure_as_recorded, measure_record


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
