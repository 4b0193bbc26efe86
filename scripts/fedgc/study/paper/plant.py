"""The paper's simulated plant as FedGC's clients see it, in any of its settings."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from fedgc.simulation.shifting import ShiftingRecord, shifting_record
from fedgc.study.identification.kalman import client_states
from fedgc.study.identification.model import Model
from fedgc.study.training.problem import ClientProblem, client_problem

_SIMULATED = ("rows", "states", "sensors", "sensor_noise", "shift_every")


def simulated_plant(
    seed: int,
    simulation: Mapping[str, Any],
    names: Sequence[str],
    links: Sequence[tuple[int, int]],
    process_noise: float = 0.0,
) -> tuple[Model, ShiftingRecord]:
    """The true model and a record, from the `simulation` section of the settings."""
    options = {key: simulation[key] for key in _SIMULATED}
    record = shifting_record(seed, len(names), links, **options, process_noise=process_noise)
    return Model(**asdict(record.plant), processes=tuple(names)), record


def fan_out(
    seed: int, simulation: Mapping[str, Any], clients: int = 2, process_noise: float = 0.0
) -> tuple[Model, ShiftingRecord]:
    """The plant in which client 1 drives all others."""
    names, links = [f"c{m + 1}" for m in range(clients)], [(0, m) for m in range(1, clients)]
    return simulated_plant(seed, simulation, names, links, process_noise)


def problems_of(model: Model, record: ShiftingRecord, known_input: bool) -> list[ClientProblem]:
    segment, inputs = np.zeros(len(record.values), np.int64), record.inputs if known_input else None
    states = client_states(model, record.values, segment, inputs)
    return [
        client_problem(model, m, record.values[:, sensors], states, segment, inputs=inputs)
        for m, sensors in enumerate(model.sensors)
    ]
