"""Identify the reference model, and give each client's states: filtered, and sample by sample."""

from dataclasses import asdict

from scipy.linalg import block_diag

from fedgc.core.arrays import Matrix, rows_with_a_past, spectral_radius
from fedgc.core.storage import write_arrays, write_json
from fedgc.federated.estimates import instant_states
from fedgc.federated.identify import Identification, IdentificationSettings, identify_record
from fedgc.federated.kalman import client_states, kalman_gain
from fedgc.pipeline.stages.job import Job
from fedgc.pipeline.stages.runner import warn_all
from fedgc.reading.record import Record, load_record


def run(job: Job) -> None:
    record = load_record(job.input("record"))
    settings = IdentificationSettings(**job.options("identification"))
    result = identify_record(record, settings)
    warn_all(job, result.warnings)
    write_identification(job, record, result, settings.method)


def write_identification(
    job: Job, record: Record, result: Identification, method: str, inputs: Matrix | None = None
) -> None:
    """Write the outputs model, states, instant and summary. The clients know any `inputs`."""
    model, known = result.model, {} if inputs is None else {"inputs": inputs}
    instant = instant_states(model, record.values)
    sent = {**instant.sent(), **known}
    write_arrays(job.output("instant"), {**sent, "rounds": rows_with_a_past(record.segment)})
    clients = {name: model.local(m) for m, name in enumerate(model.processes)}
    arrays = {
        **asdict(model),
        "columns": record.columns,
        "K": block_diag(*(kalman_gain(*client) for client in clients.values())),
        "readout": instant.readout,
        "C_identified": block_diag(*(fit.C for fit in result.fits)),
        "C_rotated": result.rotated_C,
    }
    write_arrays(job.output("model"), arrays)
    states = client_states(model, record.values, record.segment, inputs)
    write_arrays(job.output("states"), {"states": states, **known})
    summary = {
        "method": method,
        "states": dict(zip(model.processes, model.state_dims, strict=True)),
        "unassigned_states": result.unassigned_states,
        "kept_share": result.kept_share,
        "spectral_radius": spectral_radius(model.A),
        "block_spectral_radius": {name: spectral_radius(A) for name, (A, *_) in clients.items()},
        "warnings": result.warnings,
        "fits": [
            {
                "name": fit.name,
                "block_rows": fit.block_rows,
                "order": fit.order,
                "order_rule": fit.order_rule,
                "singular_values": fit.singular_values.tolist(),
                "correlations": fit.correlations.tolist(),
            }
            for fit in result.fits
        ],
    }
    write_json(job.output("summary"), summary)
