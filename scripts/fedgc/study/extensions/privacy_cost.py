"""What privacy costs in accuracy, on a simulated plant. Only here is the noise seeded."""

from dataclasses import replace

import numpy as np
import pandas as pd

from fedgc.core.arrays import Matrix
from fedgc.core.privacy import Noise, PrivacyBudget, release_rows
from fedgc.simulation.plants import random_plant, simulate
from fedgc.study.identification.identify import IdentificationSettings, identify
from fedgc.study.identification.kalman import client_states
from fedgc.study.identification.model import Model
from fedgc.study.training.descent import train
from fedgc.study.training.privacy_channels import fedgc_channels
from fedgc.study.training.private import train_privately
from fedgc.study.training.problem import ClientProblem, client_problem, reference_row
from fedgc.study.training.rates import stable_rates
from fedgc.study.uncertainty.propagation import propagate
from fedgc.study.uncertainty.sources import Variances

# Far past any real privacy, to show how little noise it takes to spoil the estimates.
_EPSILONS = (1.0, 3.0, 10.0, 30.0, 100.0, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8)
# The ensemble's variances are then good to about 10%.
_MEMBERS = 200
_SENSORS, _STATES = 8, 2


def privacy_study(rounds: int, rng: np.random.Generator) -> pd.DataFrame:
    """For each ε, the error in the one link of two processes: FedGC's, and that of site rows."""
    plant = random_plant(rng, [_STATES] * 2, [_SENSORS] * 2, [(0, 1)], link_norm=0.5)
    values = simulate(plant, rounds + 1, rng)
    values = (values - values.mean(axis=0)) / values.std(axis=0)
    settings = IdentificationSettings(method="local", order=_STATES)
    model = identify([values], {"source": _SENSORS, "target": _SENSORS}, settings).model
    segment, reference = np.zeros(len(values), dtype=np.int64), reference_row(model, 1)
    states = client_states(model, values, segment)
    problem = client_problem(model, 1, values[:, model.sensors[1]], states, segment)
    plain = train(problem, stable_rates(problem, 0), np.array([rounds])).A_hat[0]
    noise: Noise = rng.standard_normal
    return pd.DataFrame(
        {
            "epsilon": budget.epsilon,
            "delta": budget.delta,
            **_fedgc_errors(problem, reference, budget, noise),
            "error_without_privacy": np.linalg.norm(plain - reference),
            "site_median_error": np.median(
                [_site_error(model, values, budget, noise) for _ in range(_MEMBERS)]
            ),
            "reference_norm": np.linalg.norm(reference),
        }
        for budget in map(PrivacyBudget, _EPSILONS)
    )


def _fedgc_errors(
    problem: ClientProblem, reference: Matrix, budget: PrivacyBudget, noise: Noise
) -> dict[str, float]:
    """The recursion beside an ensemble, both given one release of the source's states."""
    last = np.array([len(problem.rounds)])
    channels = fedgc_channels(budget, _SENSORS, _STATES, len(problem.rounds))
    problem = replace(problem, other_states=channels.states.send(problem.other_states, noise))
    rates = stable_rates(problem, 0)
    runs = [train_privately(problem, rates, last, channels, noise) for _ in range(_MEMBERS)]
    estimates = np.concatenate([run.history.A_hat for run in runs])
    moments = propagate(problem, rates, Variances(0, 0, 0), last, messages=runs[0].messages)
    trace = moments.A_hat_variance.sum()
    return {
        "trace_cov": trace,
        "trace_cov_ensemble": estimates.var(axis=0, ddof=1).sum(),
        "rms_error": np.sqrt(np.sum((moments.mean.A_hat - reference) ** 2) + trace),
        "rms_error_ensemble": np.sqrt(np.sum((estimates - reference) ** 2) / _MEMBERS),
    }


def _site_error(model: Model, values: Matrix, budget: PrivacyBudget, noise: Noise) -> float:
    """The error of a regression on released states, with the noise taken off its Gram matrix."""
    implied = values @ model.C
    scale = implied.std(axis=0)
    releases = [release_rows((implied / scale)[:, own], budget, noise) for own in model.states]
    rows = np.hstack([release.rows for release in releases]) * scale
    added = np.repeat([release.noise_variance for release in releases], model.state_dims) * scale**2
    past, present = rows[:-1], rows[1:]
    A = np.linalg.solve(past.T @ past - len(past) * np.diag(added), past.T @ present).T
    source, target = model.states
    return float(np.linalg.norm((A - model.A)[target, source]))
