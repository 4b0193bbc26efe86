"""Say for each process whether its model holds on unseen data, or why that cannot be told."""

from typing import Any

from fedgc.errors import FedGCError
from fedgc.generalization.holdout import hold_out
from fedgc.generalization.wording import cannot_estimate, caveats, sentence, verdict
from fedgc.identification.model import Model
from fedgc.stages.generalization.clients import blocking_of, trained_clients
from fedgc.stages.job import Job
from fedgc.storage import read_arrays, write_json


def run(job: Job) -> None:
    model = Model.from_arrays(read_arrays(job.input("model")))
    summary: dict[str, list[Any]] = {"sentences": [], "caveats": [], "clients": []}
    for client in trained_clients(job, model):
        try:
            blocking = blocking_of(job, model, client)
            result = hold_out(client.problem, client.rates, blocking)
        except FedGCError as reason:
            summary["sentences"].append(cannot_estimate(client.name, str(reason)))
            summary["clients"].append({"process": client.name, "verdict": "not_estimated"})
            continue
        summary["sentences"].append(sentence(client.name, result, job.settings["simulated"]))
        summary["caveats"] = caveats(blocking)
        summary["clients"].append(
            {
                "process": client.name,
                "verdict": verdict(result),
                "train_risk": result.train_risk,
                "test_risk": result.test_risk,
                **result.error.columns("error"),
                "alone_test_risk": result.alone_test_risk,
                **result.federation_cost.columns("federation_cost"),
                "variance": result.variance,
                "gap": blocking.gap,
            }
        )
    write_json(job.output("summary"), summary)
