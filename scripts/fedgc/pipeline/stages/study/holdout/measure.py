"""Tabulate each FedGC client's error against samples, rounds and λ."""

from collections.abc import Iterator
from dataclasses import fields

import numpy as np
import pandas as pd

from fedgc.core.storage import read_arrays, write_table
from fedgc.federated.simulate import LinearPlant
from fedgc.federated.state_space import Model
from fedgc.federated.train import ClientProblem, Rates
from fedgc.generalization.holdout import choose_blocking, replica_problems
from fedgc.generalization.learning_curves import beginnings_of, client_curves, windows_of
from fedgc.pipeline.stages.job import Job
from fedgc.pipeline.stages.study.loading import load_problem
from fedgc.reading.record import load_record

# Every replica is trained at every size, so the longest sets the study's time.
_LONGEST_REPLICA = 4096


def run(job: Job) -> None:
    model = Model.from_arrays(read_arrays(job.input("model")))
    replicas = _replicas(job, model) if job.inputs.get("truth") else None
    options, tables = job.options("generalization"), []
    for name, problem, rates in _trained_clients(job, model):
        if replicas:
            method, records = "independent records", beginnings_of(replicas[name])
            longest = len(replicas[name][0].rounds)
        else:
            method, samples = "blocks of one record", len(problem.rounds)
            blocking = choose_blocking(model.A, samples, options["folds"], options["gap"])
            records = windows_of(problem, blocking, options["records"])
            longest = samples // blocking.folds - blocking.gap
        table = client_curves(records, longest, rates, job.settings["prior_variance"])
        table.insert(0, "process", name)
        tables.append(table.assign(method=method))
    write_table(job.output("table"), pd.concat(tables))


def _trained_clients(job: Job, model: Model) -> Iterator[tuple[str, ClientProblem, Rates]]:
    """One at a time, so that only one process's sensors are in memory."""
    for trained in map(read_arrays, job.inputs["parameters"]):
        name = str(trained["process"])
        rates = Rates(
            **{side: float(trained[f"{side}_rate"]) for side in ("client", "coupling", "server")},
            **{ridge: float(trained[ridge]) for ridge in ("client_ridge", "server_ridge")},
        )
        yield name, load_problem(job, model, name, int(trained["rounds"])), rates


def _replicas(job: Job, model: Model) -> dict[str, list[ClientProblem]] | None:
    """None if reading did more than choose and scale columns, which new records would lack."""
    record, raw = load_record(job.input("record")), pd.read_csv(job.input("raw"), index_col=0)
    columns = raw.columns.get_indexer(record.columns)
    original = raw.to_numpy()[:, columns]
    mean, deviation = original.mean(axis=0), original.std(axis=0)
    if original.shape != record.values.shape or not np.allclose(
        (original - mean) / deviation, record.values, atol=1e-4
    ):
        return None
    truth = read_arrays(job.input("truth"))
    return replica_problems(
        LinearPlant(**{field.name: truth[field.name] for field in fields(LinearPlant)}),
        lambda values: (values[:, columns] - mean) / deviation,
        model,
        min(len(original), _LONGEST_REPLICA),
        job.settings["generalization"]["records"],
        # The seed's own stream drew the plant and the record that the model was fitted to.
        np.random.default_rng(job.settings["seed"]).spawn(1)[0],
    )
