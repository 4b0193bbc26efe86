"""A site's job: read one process's columns, and write its message."""

from fedgc.core.privacy import budget_of
from fedgc.links.message import save_message
from fedgc.links.site import cost_of_holds, message_of, with_reconstruction
from fedgc.pipeline.stages.job import Job
from fedgc.pipeline.stages.runner import warn_all
from fedgc.reading.record import load_record
from fedgc.settings import EdgeSettings


def run(job: Job) -> None:
    record = load_record(job.input("record"), [job.settings["process"]])
    settings, budget = EdgeSettings(**job.options("states")), budget_of(job.settings["privacy"])
    message = with_reconstruction(message_of(record, settings, budget), record)
    warn_all(job, cost_of_holds(record, message.process) if budget else [])
    save_message(job.output("message"), message)
