"""The steps that provide a data set: downloading it, simulating it, and reading it into a record.

Their rules are in workflow/rules/data.smk and synthetic.smk.
"""

import os

import pandas as pd

from fedgc.core.messages import FedGCError
from fedgc.core.storage import replacing, write_arrays, write_json
from fedgc.federated.state_space import StateSpace
from fedgc.pipeline.datasets import login_for, read_system
from fedgc.pipeline.runner import Job, log_stops, log_warnings
from fedgc.pipeline.simulated_data import (
    simulate_demo_plant,
    simulate_own_system,
    simulate_paper_case,
)
from fedgc.pipeline.steps_fedgc import write_identification
from fedgc.reading.download import download
from fedgc.reading.reader import label_stops, read_record, read_with_preset_inputs
from fedgc.reading.record import save_record
from fedgc.reading.stop_summary import StopSummary
from fedgc.settings import ReadingSettings

# The address is no setting, because Snakemake copies settings into its logs, metadata and reports.
_URL_VARIABLE = "FEDGC_SWAT_URL"
_HOW_TO_GET_SWAT = f"""SWaT is not here, and its licence forbids passing it on.
  1. Request it from iTrust: https://itrust.sutd.edu.sg/itrust-labs_datasets/
  2. Put SWaT_Dataset_Normal_v1.xlsx, or a CSV copy, in resources/swat/, and run again.
Or put a private address in the environment variable {_URL_VARIABLE}, and the file's SHA-256 in the
setting download.swat_sha256. Both are needed."""


def download_hai(job: Job) -> None:
    """Download one file of HAI, and verify its checksum."""
    url = job.settings["url"]
    download(
        url,
        job.output("data"),
        job.settings["checksum"],
        shown_as=url,
        login=login_for(url),
        attempts=job.settings["attempts"],
    )


def download_swat(job: Job) -> None:
    """Download SWaT from the user's private address, or say how to get it."""
    url = os.environ.get(_URL_VARIABLE)
    checksum = job.wildcards["checksum"]
    if not url or checksum == "missing":
        raise FedGCError(_HOW_TO_GET_SWAT)
    download(
        url,
        job.output("data"),
        f"sha256:{checksum}",
        shown_as=f"SWaT from ${_URL_VARIABLE}",
        attempts=job.settings["attempts"],
    )


def normalise_record(job: Job) -> None:
    """Read a data set's files into its record and its data card."""
    files = job.inputs["files"]
    processes = job.settings["processes"]
    label_files = [str(path) for path in job.inputs.get("labels", [])]
    settings = ReadingSettings(**{**job.options("reading"), "label_files": label_files})
    spare_inputs = job.settings["spare_inputs"]
    running = job.settings["running"]
    if spare_inputs:
        record, card = read_with_preset_inputs(files, processes, settings, spare_inputs, running)
    else:
        inputs = job.settings["inputs"]
        record, card = read_record(files, processes, settings, inputs=inputs, running=running)
    record = label_stops(record, running)
    card["warnings"] = list(dict.fromkeys([*card["warnings"], *record.warnings]))
    log_warnings(job, card["warnings"])
    log_stops(job, StopSummary.of_record(record).sentences())
    save_record(job.output("record"), record)
    provenance = {"simulated": job.settings["simulated"], "sha256": job.settings["sha256"]}
    write_json(job.output("card"), {**card, **provenance})


def simulate_demo(job: Job) -> None:
    """Write the demo's training data and new data as CSV exports, and the true plant."""
    settings = job.settings
    demo = simulate_demo_plant(settings["seed"], settings["simulation"], settings["processes"])
    for role, table in {"record": demo.training, "later": demo.new}.items():
        with replacing(job.output(role)) as partial:
            table.to_csv(partial, float_format="%.6f", lineterminator="\n")
    write_arrays(job.output("truth"), demo.truth)


def simulate_synthetic(job: Job) -> None:
    """Simulate a known system, and write the files that reading and identification would."""
    seed = job.settings["seed"]
    settings = job.settings["simulation"]
    if job.inputs["system"]:
        known = simulate_own_system(seed, settings["rows"], _load_system(str(job.input("system"))))
    else:
        known = simulate_paper_case(seed, settings, job.settings["processes"])
    log_warnings(job, known.identification.warnings)
    with replacing(job.output("table")) as partial:
        table = pd.DataFrame(known.record.values, columns=known.record.columns)
        table.to_csv(partial, index=False, lineterminator="\n")
    save_record(job.output("record"), known.record)
    write_json(job.output("card"), known.card)
    write_arrays(job.output("truth"), known.truth)
    write_identification(job, known.record, known.identification, "known", known.inputs)


def _load_system(path: str) -> StateSpace:
    """Load the file that ``simulation.system`` names. An error in its matrices names the file."""
    arguments = read_system(path)
    try:
        return StateSpace(**arguments)
    except FedGCError as error:
        raise FedGCError(f"simulation.system: {path}: {error}") from None
