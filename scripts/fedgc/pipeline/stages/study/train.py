"""Train one process's share of FedGC, and propagate its uncertainty over the sweeps."""

from dataclasses import asdict, replace

import numpy as np

from fedgc.core.privacy import budget_of
from fedgc.core.storage import read_arrays, replacing, write_arrays
from fedgc.federated.result import train_client
from fedgc.federated.state_space import Model
from fedgc.pipeline.stages.job import Job
from fedgc.pipeline.stages.runner import warn_all
from fedgc.pipeline.stages.study.loading import load_problem


def run(job: Job) -> None:
    name, training = job.settings["process"], job.options("training")
    arrays = read_arrays(job.input("model"))
    model = Model.from_arrays(arrays)
    process = model.processes.index(name)
    problem = load_problem(job, model, name, training["max_rounds"])
    if budget := budget_of(job.settings["privacy"]):
        released = read_arrays(job.input("released"))["states"]
        others = np.ascontiguousarray(np.delete(released, model.states[process], axis=1))
        problem = replace(problem, other_states=others)
    columns = arrays["columns"][model.sensors[process]].tolist()
    trained = train_client(
        model, process, problem, columns, training, job.settings["uncertainty"], budget
    )
    warn_all(job, trained.warnings)
    for role, table in (("curves", trained.curves), ("shares", trained.shares)):
        with replacing(job.output(role)) as partial:
            table.to_parquet(partial)
    result = {
        "process": name,
        "theta": trained.history.theta[-1],
        "A_hat": trained.history.A_hat[-1],
        "rounds": len(problem.rounds),
        "checkpoints": trained.checkpoints,
        "A_hat_history": trained.history.A_hat,
        **{k if "ridge" in k else f"{k}_rate": x for k, x in asdict(trained.rates).items()},
        **trained.cross_covariances,
        "warnings": np.array(trained.warnings, dtype=str),
    }
    write_arrays(job.output("parameters"), result)
