"""Step sizes that keep FedGC stable, and what to say when the user's do not."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fedgc.core.arrays import Matrix, Vector
from fedgc.core.messages import FedGCError
from fedgc.study.training.problem import ClientProblem, Rates

# Gaussian samples stay well below this ratio, so only a rare event gives the warning.
_STALLING_PEAK = 100.0
# Far above any stable run, and far below overflow.
_DIVERGED = 1e12
_TINY = 1e-12


def stable_rates(problem: ClientProblem, largest_noise: float) -> Rates:
    """Rates at which no single round overshoots, at any data noise up to `largest_noise`.

    They follow the largest sample: rates scaled by the mean one diverge on real plants.
    """
    B = problem.C @ problem.A
    curvature = np.linalg.eigvalsh(B.T @ B + problem.A.T @ problem.A)[-1]
    peak = _squared_norms(problem, problem.sensors).max()
    # Nearly white sensors have A near zero; a larger step would make the ridge overshoot.
    stiffness = max(curvature * (peak + largest_noise * (len(B) + 2)), 1.0)
    server_stiffness = max(_squared_norms(problem, problem.other_states).max(), 1.0)
    return Rates(1 / (4 * stiffness), 1 / (4 * stiffness), 1 / (4 * server_stiffness))


def chosen_rates(training: Mapping[str, Any], stable: Rates) -> Rates:
    """The rates of the `training` options, with the stable ones where they are None."""
    given = {name: training[f"{name}_rate"] for name in ("client", "coupling", "server")}
    return Rates(
        **{name: getattr(stable, name) if rate is None else rate for name, rate in given.items()},
        client_ridge=training["client_ridge"],
        server_ridge=training["server_ridge"],
    )


def stalling_warnings(problem: ClientProblem, process: str, columns: Sequence[str]) -> list[str]:
    """Say so if a rare event, such as a pump that switches once, sets the client's rate alone."""
    norms = _squared_norms(problem, problem.sensors)
    if (ratio := norms.max() / max(norms.mean(), _TINY)) < _STALLING_PEAK:
        return []
    column = columns[np.abs(problem.sensors[problem.rounds[norms.argmax()] - 1]).argmax()]
    return [
        f"One sample of {process} is {ratio:.0f} times the mean in squared norm, mostly through "
        f"{column}. It sets the automatic learning rate, so FedGC learns slowly. "
        f"Add {column} to reading.ignore_columns if that is a rare switch or a fault."
    ]


def check_bounded(results: Sequence[Matrix], rates: Rates, stable: Rates) -> None:
    """Refuse a training that diverged, naming the rate that is furthest above its stable value."""
    if all(np.all(np.abs(result) < _DIVERGED) for result in results):
        return
    excess = {
        "client_rate": (rates.client, stable.client),
        "coupling_rate": (rates.coupling, stable.coupling),
        "server_rate": (rates.server, stable.server),
        "client_ridge": (rates.client_ridge, 1 / (4 * stable.client)),
        "server_ridge": (rates.server_ridge, 1 / (4 * stable.server)),
    }
    name = max(excess, key=lambda name: excess[name][0] / excess[name][1])
    raise FedGCError(
        f"FedGC diverged. Lower training.{name} from {excess[name][0]:.3g} to "
        f"{excess[name][1]:.3g} or less."
    )


def _squared_norms(problem: ClientProblem, rows: Matrix) -> Vector:
    return np.einsum("ti,ti->t", rows, rows)[problem.rounds - 1]
