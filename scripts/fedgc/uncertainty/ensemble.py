"""The same moments as the recursion gives, measured on many real trainings."""

from dataclasses import replace

import numpy as np

from fedgc.arrays import Indices
from fedgc.federation.problem import ClientProblem, Parameters, Rates, zero_parameters
from fedgc.federation.training import train
from fedgc.uncertainty.sources import Moments, Variances


def ensemble_moments(
    problem: ClientProblem,
    rates: Rates,
    variances: Variances,
    checkpoints: Indices,
    members: int,
    rng: np.random.Generator,
) -> Moments:
    """Train `members` times, each from a drawn start and with fresh noise on the sensors."""
    zero = zero_parameters(problem)
    runs = []
    for _ in range(members):
        noisy = rng.normal(problem.sensors, np.sqrt(variances.data_noise))
        start = Parameters(
            rng.normal(zero.theta, np.sqrt(variances.client_prior)),
            rng.normal(zero.A_hat, np.sqrt(variances.server_prior)),
        )
        runs.append(train(replace(problem, sensors=noisy), rates, checkpoints, start))
    theta, A_hat = np.stack([run.theta for run in runs]), np.stack([run.A_hat for run in runs])
    return Moments(
        Parameters(theta.mean(axis=0), A_hat.mean(axis=0)),
        theta.var(axis=0, ddof=1).sum(axis=1),
        A_hat.var(axis=0, ddof=1).sum(axis=1),
    )
