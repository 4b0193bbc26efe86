"""Download SWaT from the user's private address, or say how to get it."""

import logging
import os

from fedgc.core.messages import FedGCError
from fedgc.pipeline.stages.job import Job
from fedgc.reading.download import download

# Not a setting, because Snakemake copies settings into its logs, metadata and reports.
URL_VARIABLE = "FEDGC_SWAT_URL"

HOW_TO_GET_IT = f"""SWaT is not here, and its licence forbids passing it on.
  1. Request it from iTrust: https://itrust.sutd.edu.sg/itrust-labs_datasets/
  2. Put SWaT_Dataset_Normal_v1.xlsx, or a CSV copy, in resources/swat/, and run again.
Or put a private address in the environment variable {URL_VARIABLE}, and the file's SHA-256 in the
setting download.swat_sha256. Both are needed."""


def run(job: Job) -> None:
    url, checksum = os.environ.get(URL_VARIABLE), job.wildcards["checksum"]
    if not url or checksum == "missing":
        raise FedGCError(HOW_TO_GET_IT)
    # urllib3 quotes the address in its own warnings.
    logging.getLogger("urllib3").setLevel(logging.CRITICAL)
    download(
        url,
        job.output("data"),
        f"sha256:{checksum}",
        shown_as=f"SWaT from ${URL_VARIABLE}",
        attempts=job.settings["attempts"],
    )
