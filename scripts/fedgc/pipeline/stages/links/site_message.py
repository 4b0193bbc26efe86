"""A site's job: read one process's columns, and write its message."""

from fedgc.core.privacy.accounting import budget_of
from fedgc.diagnosis.sending import message_of
from fedgc.links.message_file import save_message
from fedgc.links.settings import EdgeSettings
from fedgc.pipeline.stages.job import Job
from fedgc.reading.record import load_record


def run(job: Job) -> None:
    record = load_record(job.input("record"), [job.settings["process"]])
    settings, budget = EdgeSettings(**job.options("states")), budget_of(job.settings["privacy"])
    save_message(job.output("message"), message_of(record, settings, budget))
