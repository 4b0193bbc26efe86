"""Read a data set's files into its record and its data card."""

from fedgc.core.storage import write_json
from fedgc.pipeline.stages.job import Job
from fedgc.pipeline.stages.runner import warn_all
from fedgc.reading.reader import read_record, read_with_spare_inputs
from fedgc.reading.record import save_record
from fedgc.settings import ReadingSettings


def run(job: Job) -> None:
    label_files = [str(path) for path in job.inputs.get("labels", [])]
    settings = ReadingSettings(**{**job.options("reading"), "label_files": label_files})
    source = job.inputs["files"], job.settings["processes"], settings
    if spare := job.settings["spare_inputs"]:
        record, card = read_with_spare_inputs(*source, spare)
    else:
        record, card = read_record(*source, inputs=job.settings["inputs"])
    warn_all(job, card["warnings"])
    save_record(job.output("record"), record)
    provenance = {"simulated": job.settings["simulated"], "sha256": job.settings["sha256"]}
    write_json(job.output("card"), {**card, **provenance})
