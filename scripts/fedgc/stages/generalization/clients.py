"""Reading each client's problem, and the rates that it was trained with."""

from collections.abc import Iterator
from dataclasses import dataclass

from fedgc.data.record import load_record
from fedgc.federation.problem import ClientProblem, Rates, client_problem
from fedgc.generalization.splits import Blocking, choose_blocking
from fedgc.identification.model import Model
from fedgc.stages.job import Job
from fedgc.storage import read_arrays


@dataclass(frozen=True)
class TrainedClient:
    name: str
    problem: ClientProblem
    rates: Rates


def trained_clients(job: Job, model: Model) -> Iterator[TrainedClient]:
    """One at a time, so that only one process's sensors are in memory."""
    states = read_arrays(job.input("states"))["states"]
    for trained in map(read_arrays, job.inputs["parameters"]):
        name = str(trained["process"])
        record = load_record(job.input("record"), [name])
        process, rounds = model.processes.index(name), int(trained["rounds"])
        rates = Rates(
            **{side: float(trained[f"{side}_rate"]) for side in ("client", "coupling", "server")},
            **{ridge: float(trained[ridge]) for ridge in ("client_ridge", "server_ridge")},
        )
        problem = client_problem(model, process, record.values, states, record.segment, rounds)
        yield TrainedClient(name, problem, rates)


def blocking_of(job: Job, model: Model, client: TrainedClient) -> Blocking:
    options = job.options("generalization")
    return choose_blocking(model.A, len(client.problem.rounds), options["folds"], options["gap"])
