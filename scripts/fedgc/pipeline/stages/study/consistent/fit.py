"""Fit one process's row of A from the states that the server was sent, and nothing else."""

import numpy as np

from fedgc.core.errors import FedGCError
from fedgc.core.storage import read_arrays, write_arrays
from fedgc.pipeline.stages.job import Job
from fedgc.pipeline.stages.runner import warn_all
from fedgc.study.consistent.server import fit_row, unexplained_memory
from fedgc.study.identification.model import Model
from fedgc.study.training.problem import log_spaced_rounds

_CHECKPOINTS = 60
# With fewer, the fit is all but exact, and its residuals say nothing of its error.
_ROUNDS_PER_STATE = 3
_NOTABLE_MEMORY = 0.05
_UNRESOLVED = (
    "Some states do not stand above their noise, so the consistent step has no confidence region. "
    "It needs more rounds, fewer states (identification.order), or less privacy noise."
)
# It names no process, so that a run shows it once: on a real plant it holds for nearly all.
_MORE_MEMORY = (
    "The plant has more memory than the consistent step's model, so take that step's estimates "
    "and bands as rough, and read the links from edges.csv."
)


def run(job: Job) -> None:
    name, model = job.settings["process"], Model.from_arrays(read_arrays(job.input("model")))
    own, sent = model.states[model.processes.index(name)], read_arrays(job.input("sent"))
    states, rounds = sent["states"], sent["rounds"][: job.settings["max_rounds"]]
    if not len(rounds):
        raise FedGCError("No two released rows follow each other. Raise training.max_rounds.")
    targets = states[:, own] - sent["inputs"][:, own] if "inputs" in sent else states[:, own]
    checkpoints = log_spaced_rounds(len(rounds), _CHECKPOINTS)
    checkpoints = checkpoints[checkpoints >= min(_ROUNDS_PER_STATE * len(model.A), len(rounds))]
    fits = fit_row(targets, states, sent["noise"], model.states, rounds, checkpoints)
    warnings = []
    # Every row has the same regressors, so the first process speaks for all.
    if not fits[-1].resolved and name == model.processes[0]:
        warnings.append(_UNRESOLVED)
    if unexplained_memory(targets, states, fits[-1].A, rounds) > _NOTABLE_MEMORY:
        warnings.append(_MORE_MEMORY)
    warn_all(job, warnings)
    result = {
        "process": name,
        "rounds": checkpoints,
        "A": [fit.A for fit in fits],
        **{f"covariance_{n}": [f.covariances[n] for f in fits] for n in range(len(model.states))},
        "resolved": [fit.resolved for fit in fits],
        "warnings": np.array(warnings, dtype=str),
    }
    write_arrays(job.output("fit"), result)
