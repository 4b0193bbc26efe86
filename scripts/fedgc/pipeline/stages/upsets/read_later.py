"""Read the later files, for the columns of the data set's record."""

from dataclasses import replace

from fedgc.diagnosis.upsets import files
from fedgc.diagnosis.upsets.later_files import read_later
from fedgc.pipeline.stages.job import Job
from fedgc.reading.record import load_record, save_record

_SEEN_BEFORE = (
    "The rows checked include the normal rows that the model learned from, which alarm less than "
    "new ones will. For a fair rate of false alarms, give other files under diagnose.files."
)


def run(job: Job) -> None:
    normal = load_record(job.input("record"))
    tags = {name: [*own, *normal.set_aside.get(name, {})] for name, own in normal.processes.items()}
    labels = [str(path) for path in job.inputs["labels"]]
    reading = {**job.settings["reading"], **job.settings["period"], "label_files": labels}
    record, notes = read_later(job.inputs["files"], tags, normal.inputs, reading)
    if job.settings["seen_before"]:
        notes = replace(notes, warnings=[*notes.warnings, _SEEN_BEFORE])
    save_record(job.output("later"), record)
    files.save(job.output("notes"), notes)
