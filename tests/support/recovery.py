"""How well identification recovers random simulated plants."""

from itertools import permutations

import numpy as np

from fedgc.federated.simulate import random_plant, simulate
from support.plants import identified


def recovery(method, plants=50, rows=5000, sensor_noise=0.1):
    """The share of plants with every state count right, and those plants' block errors."""
    right, errors = 0, {"present": [], "absent": []}
    for seed in range(plants):
        rng = np.random.default_rng([2026, seed])
        states = rng.integers(1, 5, rng.integers(2, 7))
        sensors = [rng.integers(max(4, 2 * p + 1), 31) for p in states]
        links = [(m, m + 1) for m in range(len(states) - 1)]
        plant = random_plant(rng, states, sensors, links, sensor_noise=sensor_noise)
        values = simulate(plant, rows, rng)
        scale = values.std(axis=0)
        model = identified((values - values.mean(axis=0)) / scale, sensors, method=method).model
        if model.state_dims != tuple(states):
            continue
        right += 1
        to_model = model.C.T @ (plant.C / scale[:, None])
        difference = np.linalg.solve(to_model, model.A @ to_model) - plant.A
        for source, target in permutations(range(len(states)), 2):
            block = difference[model.states[target], model.states[source]]
            errors["present" if (source, target) in links else "absent"].append(
                np.linalg.norm(block, 2)
            )
    return right / plants, errors
