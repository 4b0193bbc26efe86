"""Write the paper's synthetic case as reading and identification would leave any data set.

The record is never centred, since its means are the signal, and the model is the true one.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pandas as pd

from fedgc.core.errors import FedGCError
from fedgc.core.storage import replacing, write_arrays, write_json
from fedgc.pipeline.stages.job import Job
from fedgc.pipeline.stages.study.identify import write_identification
from fedgc.reading.card import Origin, data_card
from fedgc.reading.notes import Notes
from fedgc.reading.record import Record, save_record
from fedgc.simulation.shifting import ShiftingRecord, shift_rows, shifting_record
from fedgc.study.identification.identify import Identification, IdentificationSettings, identify
from fedgc.study.identification.model import Model


def run(job: Job) -> None:
    settings, names = job.settings["simulation"], job.settings["processes"]
    simulated = _simulated(job.settings["seed"], settings, names)
    rows = settings["rows"]
    columns = {name: [f"{name}_{i + 1}" for i in range(settings["sensors"])] for name in names}
    clock = np.zeros(rows, np.int64), np.arange(rows), None
    unscaled = np.tile([0.0, 1.0], (simulated.values.shape[1], 1))
    record = Record(simulated.values, columns, *clock, scales=unscaled)
    with replacing(job.output("table")) as partial:
        table = pd.DataFrame(record.values, columns=record.columns)
        table.to_csv(partial, index=False, lineterminator="\n")
    save_record(job.output("record"), record)
    notes = Notes(
        decisions=["The record is neither centred nor scaled, and the model is the true one."]
    )
    simulation = {"mean_shift_rows": shift_rows(rows), "simulated": True, "sha256": {}}
    write_json(job.output("card"), {**data_card(record, Origin(), notes), **simulation})

    model = Model(**asdict(simulated.plant), processes=tuple(names))
    write_arrays(job.output("truth"), {**asdict(model), "Q": np.zeros_like(model.Q)})
    write_identification(job, record, _known(model, record), "known")


def _simulated(seed: int, settings: Mapping[str, Any], names: Sequence[str]) -> ShiftingRecord:
    if unknown := {name for link in settings["links"] for name in link} - set(names):
        raise FedGCError(
            f"simulation.links: {min(unknown)} is no process. Choose from {', '.join(names)}."
        )
    links = [(names.index(source), names.index(target)) for source, target in settings["links"]]
    sizes = {key: settings[key] for key in ("rows", "states", "sensors", "sensor_noise")}
    return shifting_record(seed, len(names), links, **sizes)


def _known(model: Model, record: Record) -> Identification:
    """The true model, and for the diagnostic figures what identification sees in the record."""
    seen = identify(
        [record.values - record.values.mean(axis=0)],
        dict(zip(model.processes, model.sensor_dims, strict=True)),
        IdentificationSettings(order=len(model.A)),
    )
    fits = [replace(fit, order_rule="known from the simulation") for fit in seen.fits]
    return replace(seen, model=model, fits=fits, unassigned_states=0, warnings=[])
