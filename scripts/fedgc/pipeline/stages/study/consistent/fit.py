"""Fit one process's row of A from the states that the server was sent, and nothing else."""

from fedgc.core.storage import read_arrays, write_arrays
from fedgc.federated.estimates import SentStates, fit_process
from fedgc.federated.state_space import Model
from fedgc.pipeline.stages.job import Job
from fedgc.pipeline.stages.runner import warn_all


def run(job: Job) -> None:
    name, model = job.settings["process"], Model.from_arrays(read_arrays(job.input("model")))
    arrays = read_arrays(job.input("sent"))
    course = fit_process(
        model,
        model.processes.index(name),
        SentStates.from_arrays(arrays, model),
        arrays["rounds"][: job.settings["max_rounds"]],
        arrays.get("inputs"),
    )
    warn_all(job, course.warnings)
    write_arrays(job.output("fit"), {"process": name, **course.to_arrays()})
