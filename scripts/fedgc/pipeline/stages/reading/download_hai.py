"""Download one file of HAI."""

from urllib.parse import urlsplit

from fedgc.pipeline.stages.job import Job
from fedgc.reading.download import download


def run(job: Job) -> None:
    url = job.settings["url"]
    parts = urlsplit(url)
    without_login = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    download(
        url,
        job.output("data"),
        job.settings["checksum"],
        shown_as=without_login,
        attempts=job.settings["attempts"],
    )
