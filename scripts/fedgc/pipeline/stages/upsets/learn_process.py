"""A site's job: learn one process's normal rows, and tell the server how they score."""

from fedgc.diagnosis.sending import add_reconstruction, readings_of
from fedgc.diagnosis.upsets import files
from fedgc.diagnosis.upsets.site.learning import learn_site
from fedgc.pipeline.stages.job import Job
from fedgc.reading.record import load_record
from fedgc.settings import EdgeSettings


def run(job: Job) -> None:
    record = load_record(job.input("record"), [job.settings["process"]])
    settings = EdgeSettings(**job.options("states"))
    model, evidence = learn_site(record, settings)
    files.save(job.output("model"), model)
    files.save(job.output("message"), evidence)
    add_reconstruction(job.output("message"), evidence.innovations, readings_of(record))
