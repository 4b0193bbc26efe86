"""Read a data set's files into its record and its data card."""

from fedgc.core.storage import write_json
from fedgc.pipeline.stages.job import Job
from fedgc.pipeline.stages.runner import warn_all
from fedgc.reading.reader import ReadingSettings, read_record
from fedgc.reading.record import save_record


def run(job: Job) -> None:
    label_files = [str(path) for path in job.inputs.get("labels", [])]
    settings = ReadingSettings(**{**job.options("reading"), "label_files": label_files})
    record, card = read_record(
        job.inputs["files"], job.settings["processes"], settings, inputs=job.settings["inputs"]
    )
    warn_all(job, card["warnings"])
    save_record(job.output("record"), record)
    provenance = {"simulated": job.settings["simulated"], "sha256": job.settings["sha256"]}
    write_json(job.output("card"), {**card, **provenance})
