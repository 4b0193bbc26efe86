"""Download one file of HAI."""

from fedgc.pipeline.settings.logins import login_for
from fedgc.pipeline.stages.job import Job
from fedgc.reading.download import download


def run(job: Job) -> None:
    url = job.settings["url"]
    download(
        url,
        job.output("data"),
        job.settings["checksum"],
        shown_as=url,
        login=login_for(url),
        attempts=job.settings["attempts"],
    )
