"""Write the paper's synthetic case as reading and identification would leave any data set.

The record is never centred, since its means are the signal, and the model is the true one.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from fedgc.core.arrays import spectral_radius
from fedgc.core.errors import FedGCError
from fedgc.core.storage import replacing, write_arrays, write_json
from fedgc.pipeline.stages.job import Job
from fedgc.reading.record import Record, save_record
from fedgc.simulation.shifting import ShiftingRecord, shift_rows, shifting_record
from fedgc.study.identification.identify import IdentificationSettings, identify
from fedgc.study.identification.kalman import client_states, kalman_gain
from fedgc.study.identification.model import Model


def run(job: Job) -> None:
    settings, names = job.settings["simulation"], job.settings["processes"]
    simulated = _simulated(job.settings["seed"], settings, names)
    rows = settings["rows"]
    columns = {name: [f"{name}_{i + 1}" for i in range(settings["sensors"])] for name in names}
    record = Record(simulated.values, columns, np.zeros(rows, np.int64), np.arange(rows), None)
    with replacing(job.output("table")) as partial:
        table = pd.DataFrame(record.values, columns=record.columns)
        table.to_csv(partial, index=False, lineterminator="\n")
    save_record(job.output("record"), record)
    card = {
        "rows_used": rows,
        "segments": 1,
        "start": None,
        "end": None,
        "seconds_between_rows": None,
        "processes": columns,
        "dropped": {},
        "files": [],
        "rows_left_out": {},
        "values_held_forward": {},
        "mean_and_deviation": dict.fromkeys(record.columns, (0.0, 1.0)),
        "decisions": ["The record is neither centred nor scaled, and the model is the true one."],
        "warnings": [],
        "mean_shift_rows": shift_rows(rows),
        "simulated": True,
        "sha256": {},
    }
    write_json(job.output("card"), card)

    model = Model(**asdict(simulated.plant), processes=tuple(names))
    write_arrays(job.output("truth"), {**asdict(model), "Q": np.zeros_like(model.Q)})
    states = client_states(model, record.values, record.segment)
    write_arrays(job.output("states"), {"states": states})
    _write_model(job, model, record)


def _simulated(seed: int, settings: Mapping[str, Any], names: Sequence[str]) -> ShiftingRecord:
    if unknown := {name for link in settings["links"] for name in link} - set(names):
        raise FedGCError(
            f"simulation.links: {min(unknown)} is no process. Choose from {', '.join(names)}."
        )
    links = [(names.index(source), names.index(target)) for source, target in settings["links"]]
    sizes = {key: settings[key] for key in ("rows", "states", "sensors", "sensor_noise")}
    return shifting_record(seed, len(names), links, **sizes)


def _write_model(job: Job, model: Model, record: Record) -> None:
    """The true model, and for the diagnostic figures what identification sees in the record."""
    seen = identify(
        [record.values - record.values.mean(axis=0)],
        dict(zip(model.processes, model.sensor_dims, strict=True)),
        IdentificationSettings(order=len(model.A)),
    )
    (fit,) = seen.fits
    clients = {name: model.local(m) for m, name in enumerate(model.processes)}
    gains = block_diag(*(kalman_gain(*client) for client in clients.values()))
    extras = {"columns": record.columns, "K": gains, "C_identified": fit.C}
    write_arrays(job.output("model"), {**asdict(model), **extras, "C_rotated": seen.rotated_C})
    spectra = {key: getattr(fit, key).tolist() for key in ("singular_values", "correlations")}
    sizes = {"block_rows": fit.block_rows, "order": fit.order}
    summary = {
        "method": "known",
        "states": dict(zip(model.processes, model.state_dims, strict=True)),
        "unassigned_states": 0,
        "kept_share": seen.kept_share,
        "spectral_radius": spectral_radius(model.A),
        "block_spectral_radius": {name: spectral_radius(A) for name, (A, *_) in clients.items()},
        "warnings": [],
        "fits": [{"name": fit.name, **sizes, "order_rule": "known from the simulation", **spectra}],
    }
    write_json(job.output("summary"), summary)
