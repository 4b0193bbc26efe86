"""Loading all of a data set's clients, for the stages that study them together."""

import numpy as np

from fedgc.core.storage import read_arrays
from fedgc.pipeline.stages.job import Job
from fedgc.reading.record import load_record
from fedgc.study.identification.model import Model
from fedgc.study.training.problem import client_problem
from fedgc.study.training.rates import check_bounded, chosen_rates, stable_rates
from fedgc.study.uncertainty.all_clients import Study
from fedgc.study.uncertainty.propagation import propagate
from fedgc.study.uncertainty.sources import Variances


def load_study(job: Job) -> Study:
    """From the inputs record, model and states, and the sections training and uncertainty."""
    training, uncertainty = job.options("training"), job.settings["uncertainty"]
    levels, baseline = sorted(uncertainty["levels"]), uncertainty["baseline"]
    model = Model.from_arrays(read_arrays(job.input("model")))
    record, states = load_record(job.input("record")), read_arrays(job.input("states"))["states"]
    noisiest = Variances(max(baseline, *levels), baseline, baseline)
    problems, rates = [], []
    for process, name in enumerate(model.processes):
        problem = client_problem(
            model, process, record.of_process(name), states, record.segment, training["max_rounds"]
        )
        stable = stable_rates(problem, noisiest.data_noise)
        problems.append(problem)
        rates.append(chosen_rates(training, stable))
        if rates[-1] != stable:
            with np.errstate(invalid="ignore", over="ignore"):
                end = propagate(problem, rates[-1], noisiest, np.array([len(problem.rounds)]))
            check_bounded([end.theta_variance, end.A_hat_variance], rates[-1], stable)
    return Study(model, problems, rates, levels, baseline)
