"""Say for each process whether its model holds on unseen data, or why that cannot be told."""

from typing import Any

import numpy as np

from fedgc.core.arrays import Indices, Matrix, rows_with_a_past
from fedgc.core.messages import FedGCError
from fedgc.core.storage import read_arrays, write_json
from fedgc.federated.identify import IdentificationSettings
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
    sentence,
    verdict,
)
from fedgc.pipeline.stages.job import Job
from fedgc.reading.record import Record, load_record

Entry = tuple[str, dict[str, Any]]


def run(job: Job) -> None:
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
