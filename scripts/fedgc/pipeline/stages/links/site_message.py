"""A site's job: read one process's columns, and write its message."""

from fedgc.core.privacy.accounting import PrivacyBudget, budget_of
from fedgc.links.message import Message, SegmentClock
from fedgc.links.message_file import save_message
from fedgc.links.settings import EdgeSettings
from fedgc.links.site.sending import fit_site, with_privacy
from fedgc.pipeline.stages.job import Job
from fedgc.reading.record import Record, load_record


def message_of(record: Record, settings: EdgeSettings, budget: PrivacyBudget | None) -> Message:
    """The message of a record that holds one process."""
    (name,) = record.processes
    clock = SegmentClock.of_rows(record.segment, record.step, record.time)
    message = fit_site(name, record.values, record.columns, clock, settings)
    return with_privacy(message, budget) if budget else message


def run(job: Job) -> None:
    record = load_record(job.input("record"), [job.settings["process"]])
    settings = EdgeSettings(**job.options("states"))
    message = message_of(record, settings, budget_of(job.settings["privacy"]))
    save_message(job.output("message"), message)
