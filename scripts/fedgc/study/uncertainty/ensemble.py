"""The same moments as the recursion gives, measured on many real trainings."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fedgc.core.arrays import Indices, Matrix
from fedgc.study.training.descent import train
from fedgc.study.training.problem import ClientProblem, Parameters, Rates, zero_parameters
from fedgc.study.uncertainty.sources import Moments, Variances


def ensemble_moments(
    problem: ClientProblem,
    rates: Rates,
    variances: Variances,
    checkpoints: Indices,
    members: int,
    rng: np.random.Generator,
) -> Moments:
    """Train `members` times, each from a drawn start and with fresh noise on the sensors."""
    runs = [run for _, run in _trainings(problem, rates, variances, checkpoints, members, rng)]
    theta, A_hat = np.stack([run.theta for run in runs]), np.stack([run.A_hat for run in runs])
    return Moments(
        Parameters(theta.mean(axis=0), A_hat.mean(axis=0)),
        theta.var(axis=0, ddof=1).sum(axis=1),
        A_hat.var(axis=0, ddof=1).sum(axis=1),
    )


def ensemble_draws(
    problem: ClientProblem,
    rates: Rates,
    variances: Variances,
    checkpoints: Indices,
    members: int,
    rng: np.random.Generator,
) -> dict[str, Matrix]:
    """Each variable of `covariances.PAIRS` in each training, as (checkpoints, members, entries)."""
    draws = [
        training_variables(noisy, run, checkpoints)
        for noisy, run in _trainings(problem, rates, variances, checkpoints, members, rng)
    ]
    return {name: np.stack([draw[name] for draw in draws], axis=1) for name in draws[0]}


def training_variables(
    problem: ClientProblem, run: Parameters, checkpoints: Indices
) -> dict[str, Matrix]:
    """One training's parameters, data and next messages, each as (checkpoints, entries)."""
    rows = problem.rounds[checkpoints - 1]
    y = problem.sensors[rows]
    added = np.matvec(run.theta, y)
    residual = added @ problem.A.T - np.matvec(run.A_hat, problem.other_states[rows])
    return {
        "theta": run.theta.mT.reshape(len(rows), -1),
        "A_hat": run.A_hat.mT.reshape(len(rows), -1),
        "y": y,
        "h_a": problem.own_states[rows] + added,
        "g": 2 * residual @ problem.A,
    }


def sample_covariance(first: Matrix, second: Matrix) -> tuple[Matrix, float]:
    """Of two (members, entries) arrays, with its expected Monte Carlo error in Frobenius norm."""
    members = len(first)
    first, second = first - first.mean(axis=0), second - second.mean(axis=0)
    covariance = first.T @ second / members
    spread = np.mean(np.vecdot(first, first) * np.vecdot(second, second)) - np.sum(covariance**2)
    return covariance * members / (members - 1), float(np.sqrt(max(spread, 0) / members))


def sample_trace(draws: Matrix) -> tuple[float, float]:
    """The trace of the covariance of a (members, entries) array, and its standard error."""
    squares = np.sum((draws - draws.mean(axis=0)) ** 2, axis=1)
    return float(squares.sum() / (len(draws) - 1)), float(squares.std() / np.sqrt(len(draws)))


def _trainings(
    problem: ClientProblem,
    rates: Rates,
    variances: Variances,
    checkpoints: Indices,
    members: int,
    rng: np.random.Generator,
) -> Iterator[tuple[ClientProblem, Parameters]]:
    zero = zero_parameters(problem)
    for _ in range(members):
        noise = np.sqrt(variances.data_noise) * rng.standard_normal(problem.sensors.shape)
        noisy = replace(problem, sensors=problem.sensors + noise)
        start = Parameters(
            rng.normal(zero.theta, np.sqrt(variances.client_prior)),
            rng.normal(zero.A_hat, np.sqrt(variances.server_prior)),
        )
        yield noisy, train(noisy, rates, checkpoints, start)
