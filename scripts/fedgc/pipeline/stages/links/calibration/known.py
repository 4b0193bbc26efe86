"""Measure the records of plants whose links are known."""

from collections import defaultdict

from fedgc.core.storage import write_json
from fedgc.core.time_axis import SegmentClock
from fedgc.pipeline.stages.job import Job
from fedgc.pipeline.stages.links.calibration.outcomes import rows_of, runs_by_method
from fedgc.reading.record import load_record
from fedgc.studies.link_calibration import Tally, add_plant


def run(job: Job) -> None:
    rows, paths = [], iter(job.inputs["records"])
    for entry in job.settings["plants"]:
        tallies: dict[str, Tally] = defaultdict(Tally)
        for _ in entry["datasets"]:
            record = load_record(next(paths))
            names = list(record.processes)
            links = {
                (names.index(source), names.index(target)) for source, target in entry["links"]
            }
            sensors = [record.of_process(name) for name in names]
            clock = SegmentClock.of_rows(record.segment, record.step)
            add_plant(tallies, sensors, links, runs_by_method(job), clock)
        rows += rows_of(tallies, study="known links", record=entry["name"])
    write_json(job.output("outcomes"), {"rows": rows})
