"""Independent records of a simulated plant, as its clients would have read and filtered them."""

from collections.abc import Callable

import numpy as np

from fedgc.core.arrays import Matrix
from fedgc.federated.kalman import client_states
from fedgc.federated.simulate import LinearPlant, simulate
from fedgc.federated.state_space import Model
from fedgc.federated.train import ClientProblem, client_problem


def replica_problems(
    plant: LinearPlant,
    normalise: Callable[[Matrix], Matrix],
    model: Model,
    samples: int,
    records: int,
    rng: np.random.Generator,
) -> dict[str, list[ClientProblem]]:
    """Each process's problem on each new record. The scaling and the model stay as they are."""
    segment = np.zeros(samples + 1, dtype=np.int64)
    problems: dict[str, list[ClientProblem]] = {name: [] for name in model.processes}
    for _ in range(records):
        values = normalise(simulate(plant, samples + 1, rng))
        states = client_states(model, values, segment)
        for m, (name, sensors) in enumerate(zip(model.processes, model.sensors, strict=True)):
            problems[name].append(client_problem(model, m, values[:, sensors], states, segment))
    return problems
