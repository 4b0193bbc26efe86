"""Download one file of HAI.

Download SWaT from the user's private address, or say how to get it.

Read a data set's files into its record and its data card.

Write a simulated plant's record and later rows with an upset as exports, and the truth.

Simulate a known system, and leave it as reading and identification would any data set.

It is the paper's synthetic case, whose means are the signal, or the user's own system. So the
record is never centred or scaled, and the model is the true one.
"""

import logging
import os
from collections.abc import Sequence
from dataclasses import asdict, replace

import numpy as np
import pandas as pd

from fedgc.core.arrays import Matrix
from fedgc.core.messages import FedGCError
from fedgc.core.storage import replacing, write_arrays, write_json
from fedgc.federated.identify import IdentificationSettings, identify
from fedgc.federated.simulate import random_plant, shift_rows, simulate, upset_response
from fedgc.federated.state_space import Model, StateSpace
from fedgc.pipeline.datasets import login_for, read_system
from fedgc.pipeline.runner import Job, warn_all
from fedgc.pipeline.steps_fedgc import write_identification
from fedgc.reading.download import download
from fedgc.reading.notes import Notes
from fedgc.reading.reader import read_record, read_with_spare_inputs
from fedgc.reading.record import Record, data_card, save_record
from fedgc.settings import ReadingSettings
from fedgc.studies.paper_figures import simulated_plant


def download_hai(job: Job) -> None:
    url = job.settings["url"]
    download(
        url,
        job.output("data"),
        job.settings["checksum"],
        shown_as=url,
        login=login_for(url),
        attempts=job.settings["attempts"],
    )


# Not a setting, because Snakemake copies settings into its logs, metadata and reports.
URL_VARIABLE = "FEDGC_SWAT_URL"

HOW_TO_GET_IT = f"""SWaT is not here, and its licence forbids passing it on.
  1. Request it from iTrust: https://itrust.sutd.edu.sg/itrust-labs_datasets/
  2. Put SWaT_Dataset_Normal_v1.xlsx, or a CSV copy, in resources/swat/, and run again.
Or put a private address in the environment variable {URL_VARIABLE}, and the file's SHA-256 in the
setting download.swat_sha256. Both are needed."""


def download_swat(job: Job) -> None:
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


def normalise_record(job: Job) -> None:
    label_files = [str(path) for path in job.inputs.get("labels", [])]
    settings = ReadingSettings(**{**job.options("reading"), "label_files": label_files})
    source = job.inputs["files"], job.settings["processes"], settings
    if spare := job.settings["spare_inputs"]:
        record, card = read_with_spare_inputs(*source, spare)
    else:
        record, card = read_record(*source, inputs=job.settings["inputs"])
    warn_all(job, card["warnings"])
    save_record(job.output("record"), record)
    provenance = {"simulated": job.settings["simulated"], "sha256": job.settings["sha256"]}
    write_json(job.output("card"), {**card, **provenance})


_LATER_ROWS, _UPSET = 600, slice(300, 400)


def simulate_demo(job: Job) -> None:
    settings, names = job.settings["simulation"], job.settings["processes"]
    for link in settings["links"]:
        if not set(link) <= set(names):
            raise FedGCError(f"simulation.links: {link} must name two of {', '.join(names)}.")
    rng = np.random.default_rng(job.settings["seed"])
    plant = random_plant(
        rng,
        [settings["states"]] * len(names),
        [settings["sensors"]] * len(names),
        [(names.index(source), names.index(target)) for source, target in settings["links"]],
        sensor_noise=settings["sensor_noise"],
    )
    normal = simulate(plant, settings["rows"], rng)
    later = simulate(plant, _LATER_ROWS, rng) + upset_response(plant, _LATER_ROWS, _UPSET)
    table = pd.DataFrame(
        np.vstack([normal, later]),
        index=pd.date_range("2000-01-01", periods=len(normal) + len(later), freq="s", name="time"),
        columns=[f"{name}_{i + 1}" for name in names for i in range(settings["sensors"])],
    )
    for role, rows in ("record", table[: len(normal)]), ("later", table[len(normal) :]):
        with replacing(job.output(role)) as partial:
            rows.to_csv(partial, float_format="%.6f", lineterminator="\n")
    write_arrays(job.output("truth"), {**asdict(plant), "processes": names})


def simulate_synthetic(job: Job) -> None:
    (_own_system if job.inputs["system"] else _papers_case)(job)


def _own_system(job: Job) -> None:
    arguments = read_system(path := str(job.input("system")))
    try:
        system = StateSpace(**arguments)
    except FedGCError as error:
        raise FedGCError(f"simulation.system: {path}: {error}") from None
    frames = system.simulate(job.settings["simulation"]["rows"], job.settings["seed"])
    model = system.in_orthonormal_basis()
    record = _write_record(job, np.hstack(list(frames.values())), model, [])
    write_arrays(job.output("truth"), asdict(model) | {key: getattr(system, key) for key in "ACQ"})
    warn_all(job, system.warnings)
    _write_known(job, record, model, system.warnings)


def _papers_case(job: Job) -> None:
    settings, names = job.settings["simulation"], job.settings["processes"]
    model, simulated = simulated_plant(
        job.settings["seed"], settings, names, _numbered(settings["links"], names)
    )
    shifts = shift_rows(settings["rows"], settings["shift_every"])
    record = _write_record(job, simulated.values, model, shifts)
    write_arrays(job.output("truth"), {**asdict(model), "Q": np.zeros_like(model.Q)})
    _write_known(job, record, model, [], simulated.inputs if settings["known_input"] else None)


def _numbered(links: Sequence[Sequence[str]], names: Sequence[str]) -> list[tuple[int, int]]:
    if unknown := {name for link in links for name in link} - set(names):
        raise FedGCError(
            f"simulation.links: {min(unknown)} is no process. Choose from {', '.join(names)}."
        )
    return [(names.index(source), names.index(target)) for source, target in links]


def _write_record(job: Job, values: Matrix, model: Model, shifts: Sequence[int]) -> Record:
    clock = np.zeros(len(values), np.int64), np.arange(len(values)), None
    unscaled = np.tile([0.0, 1.0], (values.shape[1], 1))
    record = Record(np.ascontiguousarray(values), model.numbered_sensors, *clock, scales=unscaled)
    with replacing(job.output("table")) as partial:
        table = pd.DataFrame(record.values, columns=record.columns)
        table.to_csv(partial, index=False, lineterminator="\n")
    save_record(job.output("record"), record)
    notes = Notes(
        decisions=["The record is neither centred nor scaled, and the model is the true one."]
    )
    simulation = {"mean_shift_rows": shifts, "simulated": True, "sha256": {}}
    write_json(job.output("card"), {**data_card(record, notes), **simulation})
    return record


def _write_known(
    job: Job, record: Record, model: Model, warnings: list[str], inputs: Matrix | None = None
) -> None:
    """The true model, and for the diagnostic figures what identification sees in the record."""
    seen = identify(
        [record.values - record.values.mean(axis=0)],
        dict(zip(model.processes, model.sensor_dims, strict=True)),
        IdentificationSettings(order=len(model.A)),
    )
    fits = [replace(fit, order_rule="known from the simulation") for fit in seen.fits]
    known = replace(seen, model=model, fits=fits, unassigned_states=0, warnings=warnings)
    write_identification(job, record, known, "known", inputs)
