"""Tables 2 and 3: the variance of Â₂₁ as the sensors, or the clients, grow in number."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from fedgc.study.paper.plant import fan_out
from fedgc.study.training.problem import ClientProblem, Rates
from fedgc.study.training.rates import check_bounded, stable_rates
from fedgc.study.uncertainty.steady_state import steady_state
from fedgc.study.uncertainty.sweeps import run_sweeps

SENSOR_COUNTS = (16, 32, 64, 128)
CLIENT_COUNTS = (2, 4, 8, 16)


def second_client(
    seed: int, simulation: Mapping[str, Any], clients: int = 2, **sizes: int
) -> ClientProblem:
    """Client 2's problem among so many `clients`, with `sizes` in place of the simulation's."""
    _, _, problems = fan_out(seed, {**simulation, **sizes}, list(map(str, range(clients))))
    return problems[1]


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
