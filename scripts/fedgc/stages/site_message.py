"""A site's job: read one process's columns, and write its message."""

from fedgc.data.record import Record, load_record
from fedgc.edges.message import Clock, Message
from fedgc.edges.message_file import save_message
from fedgc.edges.settings import EdgeSettings
from fedgc.edges.site import fit_site, with_privacy
from fedgc.privacy.accounting import Budget, budget_of
from fedgc.stages.job import Job


def message_of(record: Record, settings: EdgeSettings, budget: Budget | None) -> Message:
    """The message of a record that holds one process."""
    (name,) = record.processes
    clock = Clock.of_rows(record.segment, record.step, record.time)
    message = fit_site(name, record.values, record.columns, clock, settings)
    return with_privacy(message, budget) if budget else message


def run(job: Job) -> None:
    record = load_record(job.input("record"), [job.settings["process"]])
    settings = EdgeSettings(**job.options("states"))
    message = message_of(record, settings, budget_of(job.settings["privacy"]))
    save_message(job.output("message"), message)
