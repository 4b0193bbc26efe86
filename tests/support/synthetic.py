"""The paper's synthetic case as a study, at any length."""

from dataclasses import asdict, replace

import numpy as np

from fedgc.simulation.shifting import shifting_record
from fedgc.study.identification.kalman import client_states
from fedgc.study.identification.model import Model
from fedgc.study.training.problem import client_problem
from fedgc.study.training.rates import stable_rates
from fedgc.study.uncertainty.all_clients import Study


def synthetic_study(rows=301, levels=(1e-6, 1.0), clients=2, **rates):
    links = [(0, target) for target in range(1, clients)]
    record = shifting_record(0, clients, links, rows=rows, states=2, sensors=8, sensor_noise=1e-6)
    model = Model(**asdict(record.plant), processes=tuple(f"c{m + 1}" for m in range(clients)))
    segment = np.zeros(rows, np.int64)
    states = client_states(model, record.values, segment)
    problems = [
        client_problem(model, m, record.values[:, sensors], states, segment)
        for m, sensors in enumerate(model.sensors)
    ]
    chosen = [replace(stable_rates(problem, max(levels)), **rates) for problem in problems]
    return Study(model, problems, chosen, list(levels), 1e-6)
