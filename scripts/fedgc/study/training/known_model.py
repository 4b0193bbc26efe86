"""FedGC on a simulated plant whose local models are known."""

import numpy as np

from fedgc.core.arrays import Matrix
from fedgc.simulation.networks import Network
from fedgc.study.identification.kalman import client_states
from fedgc.study.identification.model import Model
from fedgc.study.training.descent import train
from fedgc.study.training.problem import client_problem
from fedgc.study.training.rates import stable_rates


def fedgc_transition(network: Network, sensors: list[Matrix]) -> tuple[Matrix, list[Matrix]]:
    """FedGC as the paper has it: each client is given its true A, C, Q and R."""
    plant = network.plant
    names = tuple(map(str, range(len(sensors))))
    model = Model(plant.A, plant.C, plant.Q, plant.R, names, plant.state_dims, plant.sensor_dims)
    segment = np.zeros(len(sensors[0]), dtype=np.int64)
    states = client_states(model, np.hstack(sensors), segment)
    A = np.zeros_like(plant.A)
    for m, own in enumerate(model.states):
        problem = client_problem(model, m, sensors[m], states, segment)
        last = np.array([len(problem.rounds)])
        others = np.delete(np.arange(len(A)), own)
        A[own, others] = train(problem, stable_rates(problem, 0.0), last).A_hat[-1]
    return A, [np.eye(size) for size in plant.state_dims]
