"""Least squares that forgets, and a simulated plant whose link changes half-way."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from fedgc.core.arrays import Matrix
from fedgc.core.compiled import linear_recursion
from fedgc.study.identification.kalman import client_states
from fedgc.study.identification.model import Model
from fedgc.study.training.descent import train
from fedgc.study.training.problem import client_problem
from fedgc.study.training.rates import stable_rates

_POLE, _LINK, _SENSORS, _SENSOR_NOISE = 0.7, 0.4, 4, 0.01
_MEMORIES = (1 / 10, 1 / 40)  # as shares of the record
_POINTS = 400
# Only there so that the first rounds, with fewer rows than unknowns, have a solution.
_RIDGE = 1e-6


@dataclass(frozen=True)
class Tracked:
    """The coefficients after each row, and their variances: both (rows, targets, regressors)."""

    coefficients: Matrix
    variances: Matrix


def discounted_fit(targets: Matrix, regressors: Matrix, forgetting: float) -> Tracked:
    """After each row t, minimise ``Σ_k forgetting^(t-k) ‖targets[k] - B regressors[k]‖²``.

    The variances are a sandwich with the same weights. They assume uncorrelated residuals, and do
    not count the lag behind a coefficient that moves.
    """
    if not 0 < forgetting <= 1:
        raise ValueError("The forgetting factor must be above 0 and at most 1.")
    outer = np.einsum("ti,tj->tij", regressors, regressors)
    inverse = np.linalg.inv(_discounted(outer, forgetting) + _RIDGE * np.eye(outer.shape[1]))
    coefficients = _discounted(np.einsum("ta,ti->tai", targets, regressors), forgetting) @ inverse
    residuals = targets - np.einsum("tai,ti->ta", coefficients, regressors)
    scores = _discounted(np.einsum("ta,tij->taij", residuals**2, outer), forgetting**2)
    return Tracked(coefficients, np.einsum("tij,tajk,tki->tai", inverse, scores, inverse))


def forgetting_study(rounds: int, rng: np.random.Generator) -> pd.DataFrame:
    """The link by round, as each method estimates it with each forgetting factor."""
    link = np.where(np.arange(rounds + 1) <= rounds // 2, _LINK, -_LINK)
    model, values = _changing_plant(link, rng)
    segment, every = np.zeros(rounds + 1, dtype=np.int64), np.arange(rounds + 1)
    states = client_states(model, values, segment)
    problem = client_problem(model, 1, values[:, model.sensors[1]], states, segment)
    history = train(problem, stable_rates(problem, 0), every)
    messages = np.einsum("ab,tbi,ti->ta", problem.A, history.theta[:-1], problem.sensors[:-1])

    curves: list[dict[str, Any]] = [{"method": "gradient", "estimate": history.A_hat[1:, 0, 0]}]
    for forgetting in (1.0, *(1 - 1 / (share * rounds) for share in _MEMORIES)):
        server = discounted_fit(messages, problem.other_states[:-1], forgetting)
        direct = discounted_fit(problem.own_states[1:], states[:-1], forgetting)
        curves += [
            {
                "method": "server",
                "forgetting": forgetting,
                "estimate": server.coefficients[:, 0, 0],
            },
            {
                "method": "states",
                "forgetting": forgetting,
                "estimate": direct.coefficients[:, 0, 0],
                "deviation": np.sqrt(np.maximum(direct.variances[:, 0, 0], 0)),
            },
        ]
    shown = np.unique(np.linspace(rounds // 40, rounds - 1, _POINTS).astype(int))
    tables = [pd.DataFrame({"round": every[1:], "truth": link[1:], **curve}) for curve in curves]
    table = pd.concat([table.iloc[shown] for table in tables], ignore_index=True)
    return table[["method", "forgetting", "round", "estimate", "deviation", "truth"]]


def _changing_plant(link: Matrix, rng: np.random.Generator) -> tuple[Model, Matrix]:
    """Two processes of one state: what the clients know of them, and their sensors."""
    drive, own = rng.standard_normal((len(link), 2)), np.array([[_POLE]])
    source = linear_recursion(own, drive[:, :1].copy())
    drive[1:, 1] += link[1:] * source[:-1, 0]
    states = np.hstack([source, linear_recursion(own, drive[:, 1:].copy())])
    C, R = np.kron(np.eye(2), np.full((_SENSORS, 1), _SENSORS**-0.5)), np.eye(2 * _SENSORS)
    layout = ("source", "target"), (1, 1), (_SENSORS, _SENSORS)
    model = Model(_POLE * np.eye(2), C, np.eye(2), _SENSOR_NOISE * R, *layout)
    return model, rng.normal(states @ C.T, np.sqrt(_SENSOR_NOISE))


def _discounted(terms: Matrix, factor: float) -> Matrix:
    return np.asarray(lfilter([1.0], [1.0, -factor], terms, axis=0))
