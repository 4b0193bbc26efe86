"""Write the paper's synthetic case as reading and identification would leave any data set.

The record is never centred, since its means are the signal, and the model is the true one.
"""

from collections.abc import Sequence
from dataclasses import asdict, replace

import numpy as np
import pandas as pd

from fedgc.core.errors import FedGCError
from fedgc.core.storage import replacing, write_arrays, write_json
from fedgc.pipeline.stages.job import Job
from fedgc.pipeline.stages.study.identify import write_identification
from fedgc.reading.card import data_card
from fedgc.reading.notes import Notes
from fedgc.reading.record import Record, save_record
from fedgc.simulation.shifting import shift_rows
from fedgc.study.identification.identify import Identification, IdentificationSettings, identify
from fedgc.study.identification.model import Model
from fedgc.study.paper.plant import simulated_plant


def run(job: Job) -> None:
    settings, names = job.settings["simulation"], job.settings["processes"]
    model, simulated = simulated_plant(
        job.settings["seed"], settings, names, _numbered(settings["links"], names)
    )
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
    shifts = shift_rows(rows, settings["shift_every"])
    simulation = {"mean_shift_rows": shifts, "simulated": True, "sha256": {}}
    write_json(job.output("card"), {**data_card(record, notes), **simulation})

    write_arrays(job.output("truth"), {**asdict(model), "Q": np.zeros_like(model.Q)})
    inputs = simulated.inputs if settings["known_input"] else None
    write_identification(job, record, _known(model, record), "known", inputs)


def _numbered(links: Sequence[Sequence[str]], names: Sequence[str]) -> list[tuple[int, int]]:
    if unknown := {name for link in links for name in link} - set(names):
        raise FedGCError(
            f"simulation.links: {min(unknown)} is no process. Choose from {', '.join(names)}."
        )
    return [(names.index(source), names.index(target)) for source, target in links]


def _known(model: Model, record: Record) -> Identification:
    """The true model, and for the diagnostic figures what identification sees in the record."""
    seen = identify(
        [record.values - record.values.mean(axis=0)],
        dict(zip(model.processes, model.sensor_dims, strict=True)),
        IdentificationSettings(order=len(model.A)),
    )
    fits = [replace(fit, order_rule="known from the simulation") for fit in seen.fits]
    return replace(seen, model=model, fits=fits, unassigned_states=0, warnings=[])
