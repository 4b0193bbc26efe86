"""The paper's simulated plant as FedGC's clients see it, in any of its settings."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from fedgc.settings import as_keywords
from fedgc.simulation.shifting import ShiftingRecord, shift_rows, shifting_record
from fedgc.study.identification.kalman import client_states
from fedgc.study.identification.model import Model
from fedgc.study.training.problem import ClientProblem, client_problem
from fedgc.study.uncertainty.all_clients import Study, study_of

SIMULATED_DATA = "synthetic (simulated)"
_PLANT_KEYS = ("rows", "states", "sensors", "sensor_noise", "shift_every")


def simulated_plant(
    seed: int,
    simulation: Mapping[str, Any],
    names: Sequence[str],
    links: Sequence[tuple[int, int]],
    process_noise: float = 0.0,
) -> tuple[Model, ShiftingRecord]:
    """The true model and a record, from the `simulation` section of the settings."""
    options = {key: simulation[key] for key in _PLANT_KEYS}
    record = shifting_record(seed, len(names), links, **options, process_noise=process_noise)
    return Model(**asdict(record.plant), processes=tuple(names)), record


def fan_out(
    seed: int,
    simulation: Mapping[str, Any],
    names: Sequence[str],
    process_noise: float = 0.0,
) -> tuple[Model, ShiftingRecord, list[ClientProblem]]:
    """The plant in which the first client drives all others, and each client's problem."""
    links = [(0, m) for m in range(1, len(names))]
    model, record = simulated_plant(seed, simulation, names, links, process_noise)
    segment = np.zeros(len(record.values), np.int64)
    inputs = record.inputs if simulation["known_input"] else None
    states = client_states(model, record.values, segment, inputs)
    problems = [
        client_problem(model, m, record.values[:, sensors], states, segment, inputs=inputs)
        for m, sensors in enumerate(model.sensors)
    ]
    return model, record, problems


@dataclass(frozen=True)
class Setting:
    """A named variant of the synthetic data set, with its sections of the configuration."""

    name: str
    processes: Sequence[str]
    seed: int
    simulation: Mapping[str, Any]
    training: Mapping[str, Any]
    uncertainty: Mapping[str, Any]

    @property
    def shifts(self) -> list[int]:
        return shift_rows(self.simulation["rows"], self.simulation["shift_every"])

    def study(self) -> Study:
        model, _, problems = fan_out(self.seed, self.simulation, self.processes)
        problems = [self.cut_short(problem) for problem in problems]
        return study_of(model, problems, as_keywords(self.training), self.uncertainty)

    def cut_short(self, problem: ClientProblem) -> ClientProblem:
        return replace(problem, rounds=problem.rounds[: self.training["max_rounds"]])
