"""Tables 2 and 3: the variance of Â₂₁ as the sensors, or the clients, grow in number."""

from collections.abc import Callable, Mapping
from dataclasses import asdict

import numpy as np
import pandas as pd

from fedgc.simulation.shifting import shifting_record
from fedgc.study.identification.kalman import client_states
from fedgc.study.identification.model import Model
from fedgc.study.training.problem import ClientProblem, Rates, client_problem
from fedgc.study.training.rates import check_bounded, stable_rates
from fedgc.study.uncertainty.steady_state import steady_state
from fedgc.study.uncertainty.sweeps import run_sweeps

SENSOR_COUNTS = (16, 32, 64, 128)
CLIENT_COUNTS = (2, 4, 8, 16)


def second_client(
    seed: int, *, clients: int, sensors: int, states: int, rows: int, sensor_noise: float
) -> ClientProblem:
    """Client 2's problem in the synthetic plant of this size, where client 1 drives all others."""
    links = [(0, target) for target in range(1, clients)]
    simulated = shifting_record(
        seed, clients, links, rows=rows, states=states, sensors=sensors, sensor_noise=sensor_noise
    )
    model = Model(**asdict(simulated.plant), processes=tuple(map(str, range(clients))))
    segment = np.zeros(rows, np.int64)
    filtered = client_states(model, simulated.values, segment)
    return client_problem(model, 1, simulated.values[:, model.sensors[1]], filtered, segment)


def scaling_table(
    problems: Mapping[str, ClientProblem],
    choose_rates: Callable[[Rates], Rates],
    levels: list[float],
    baseline: float,
) -> pd.DataFrame:
    """A column for each problem: Tr Cov(Â₂₁) at the last round by server prior, then steady.

    All columns take the same rates, made by `choose_rates` from the largest that are stable for
    all, so that they differ by size alone.
    """
    each = [stable_rates(problem, max(baseline, *levels)) for problem in problems.values()]
    client, server = min(r.client for r in each), min(r.server for r in each)
    stable = Rates(client, client, server)
    rates = choose_rates(stable)
    table = {
        "when": ["last round"] * len(levels) + ["steady state"],
        "server_prior": [*levels, None],
    }
    columns = {}
    for name, problem in problems.items():
        p, last = len(problem.A), np.array([len(problem.rounds)])
        runs = run_sweeps(problem, rates, levels, baseline, last)["server_prior"]
        check_bounded([run.A_hat_variance for run in runs], rates, stable)
        steady = steady_state(problem, rates, baseline).moments
        limit = np.diag(steady.P)[problem.C.size :][: p * p].sum() if steady else np.nan
        columns[name] = [*(run.A_hat_variance[0, :p].sum() for run in runs), limit]
    return pd.DataFrame({**table, **columns})
