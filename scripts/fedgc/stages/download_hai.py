"""Download one file of HAI."""

from urllib.parse import urlsplit

from fedgc.data.download import download
from fedgc.stages.job import Job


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
