"""Simulate a known system, and leave it as reading and identification would any data set.

It is the paper's synthetic case, whose means are the signal, or the user's own system. So the
record is never centred or scaled, and the model is the true one.
"""

from collections.abc import Sequence
from dataclasses import asdict, replace

import numpy as np
import pandas as pd

from fedgc.core.arrays import Matrix
from fedgc.core.messages import FedGCError
from fedgc.core.storage import replacing, write_arrays, write_json
from fedgc.federated.identify import IdentificationSettings, identify
from fedgc.federated.simulate import shift_rows
from fedgc.federated.state_space import Model, StateSpace
from fedgc.pipeline.settings.system_file import read_system
from fedgc.pipeline.stages.job import Job
from fedgc.pipeline.stages.runner import warn_all
from fedgc.pipeline.stages.study.identify import write_identification
from fedgc.reading.notes import Notes
from fedgc.reading.record import Record, data_card, save_record
from fedgc.studies.paper_figures import simulated_plant


def run(job: Job) -> None:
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
