"""A site's job: read one process's columns, and write its message."""

from fedgc.core.archives import save_dataclass
from fedgc.core.privacy.accounting import budget_of
from fedgc.diagnosis.oscillations.peaks import with_peaks
from fedgc.links.message_file import save_message
from fedgc.links.settings import EdgeSettings
from fedgc.links.site.sending import site_message
from fedgc.pipeline.stages.job import Job
from fedgc.reading.record import load_record


def run(job: Job) -> None:
    record = load_record(job.input("record"), [job.settings["process"]])
    settings = EdgeSettings(**job.options("states"))
    message, fit = site_message(record, settings, budget_of(job.settings["privacy"]))
    save_message(job.output("message"), with_peaks(message, record))
    save_dataclass(job.output("fit"), "site fit", fit)
