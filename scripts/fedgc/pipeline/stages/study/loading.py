"""Loading one of a data set's clients, or all of them for the stages that study them together."""

from fedgc.core.storage import read_arrays, read_json
from fedgc.federated.result import Study, study_of
from fedgc.federated.state_space import Model
from fedgc.federated.train import ClientProblem, client_problem
from fedgc.pipeline.stages.job import Job
from fedgc.reading.record import load_record


def load_problem(job: Job, model: Model, name: str, max_rounds: int | None) -> ClientProblem:
    """From the inputs record and states. No other process's sensors are read."""
    record, filtered = load_record(job.input("record"), [name]), read_arrays(job.input("states"))
    return client_problem(
        model,
        model.processes.index(name),
        record.values,
        filtered["states"],
        record.segment,
        max_rounds,
        filtered.get("inputs"),
    )


def load_shifts(job: Job, rounds: int) -> list[int]:
    """From the input card: where a synthetic record's mean shifts within so many rounds."""
    return [row for row in read_json(job.input("card")).get("mean_shift_rows", []) if row <= rounds]


def load_study(job: Job) -> Study:
    """From the inputs record, model and states, and the sections training and uncertainty."""
    training, model = job.options("training"), Model.from_arrays(read_arrays(job.input("model")))
    problems = [load_problem(job, model, name, training["max_rounds"]) for name in model.processes]
    return study_of(model, problems, training, job.settings["uncertainty"])
