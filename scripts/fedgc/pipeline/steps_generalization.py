"""Tabulate each FedGC client's error against samples, rounds and λ.

Draw a data set's generalisation errors and their terms.

Say for each process whether its model holds on unseen data, or why that cannot be told.
"""

from collections.abc import Iterator
from dataclasses import fields
from typing import Any

import numpy as np
import pandas as pd

from fedgc.core.arrays import Indices, Matrix, rows_with_a_past
from fedgc.core.messages import FedGCError
from fedgc.core.plotting import dataset_title, save_figure
from fedgc.core.storage import read_arrays, read_table, write_json, write_table
from fedgc.federated.identify import IdentificationSettings
from fedgc.federated.simulate import LinearPlant
from fedgc.federated.state_space import Model
from fedgc.federated.train import ClientProblem, Rates, chosen_rates, stable_rates
from fedgc.generalization.holdout import (
    Blocking,
    Fit,
    cannot_estimate,
    caveats,
    choose_blocking,
    compare,
    held_out_risks,
    held_out_splits,
    refit,
    replica_problems,
    sentence,
    verdict,
)
from fedgc.generalization.learning_curves import (
    beginnings_of,
    client_curves,
    errors_figure,
    terms_figure,
    windows_of,
)
from fedgc.pipeline.runner import Job
from fedgc.pipeline.steps_fedgc import load_problem
from fedgc.reading.record import Record, load_record

# Every replica is trained at every size, so the longest sets the study's time.
_LONGEST_REPLICA = 4096


def measure_generalization(job: Job) -> None:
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


def plot_generalization(job: Job) -> None:
    table = read_table(job.input("table"), text=("process",))
    title = dataset_title(job.wildcards["dataset"], job.settings["simulated"])
    if job.settings["private"]:
        title += ", without privacy noise"
    for role, draw in (("errors", errors_figure), ("terms", terms_figure)):
        save_figure(draw(table, title), job.outputs[role], job.settings["plots"]["dpi"])


Entry = tuple[str, dict[str, Any]]


def summarise_generalization(job: Job) -> None:
    record, notes = load_record(job.input("record")), []
    try:
        blocking, risks = _hold_out(job, record)
    except FedGCError as reason:
        entries = [_refusal(name, reason) for name in record.processes]
    else:
        notes = caveats(blocking, job.settings["private"])
        entries = [
            _entry(job, name, own, float(record.of_process(name).var(axis=0).sum()), blocking)
            for name, own in zip(record.processes, risks, strict=True)
        ]
    sentences, clients = zip(*entries, strict=True)
    write_json(
        job.output("summary"), {"sentences": sentences, "caveats": notes, "clients": clients}
    )


def _hold_out(job: Job, record: Record) -> tuple[Blocking, Matrix]:
    model = Model.from_arrays(read_arrays(job.input("model")))
    training, options = job.options("training"), job.options("generalization")
    uncertainty = job.settings["uncertainty"]
    rounds = rows_with_a_past(record.segment)[: training["max_rounds"]]
    blocking = choose_blocking(model.A, len(rounds), options["folds"], options["gap"])

    def fit(rows: Indices) -> Fit:
        if job.settings["known_model"]:
            return Fit(np.zeros(len(model.C)), model)
        sensor_dims = dict(zip(record.processes, record.sensor_dims, strict=True))
        settings = IdentificationSettings(**job.options("identification"))
        return refit(record.values, rows, sensor_dims, settings)

    def choose_rates(problem: ClientProblem) -> Rates:
        largest_noise = max(uncertainty["baseline"], *uncertainty["levels"])
        return chosen_rates(training, stable_rates(problem, largest_noise))

    splits = held_out_splits(rounds, blocking)
    try:
        return blocking, held_out_risks(record.values, record.segment, splits, fit, choose_rates)
    except np.linalg.LinAlgError:
        raise FedGCError(
            "No model could be fitted with a stretch of the record left out. Give a longer record."
        ) from None


def _entry(job: Job, name: str, risks: Matrix, variance: float, blocking: Blocking) -> Entry:
    try:
        result = compare(risks, variance)
    except FedGCError as reason:
        return _refusal(name, reason)
    return sentence(name, result, job.settings["simulated"]), {
        "process": name,
        "verdict": verdict(result),
        "train_risk": result.train_risk,
        "test_risk": result.test_risk,
        **result.error.columns("error"),
        "block_errors": result.block_errors.tolist(),
        "alone_test_risk": result.alone_test_risk,
        **result.federation_cost.columns("federation_cost"),
        "variance": result.variance,
        "gap": blocking.gap,
    }


def _refusal(name: str, reason: FedGCError) -> Entry:
    return cannot_estimate(name, str(reason)), {"process": name, "verdict": "not_estimated"}
