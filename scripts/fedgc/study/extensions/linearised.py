"""FedGC on a filter's linear model of each step, and its covariance. See docs/extensions.md.

With the step's Jacobians A and J, its innovation ν and an error δ in the predicted state, the
residuals are ``e = ν - J (A θ u + δ)`` and ``r = A θ u - Â h``. The updates are plain FedGC's.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fedgc.core.arrays import Indices, Matrix
from fedgc.study.identification.extended_kalman import Filtered
from fedgc.study.training.problem import Parameters, Rates
from fedgc.study.uncertainty.sources import Moments


@dataclass(frozen=True)
class LinearisedProblem:
    """One client's unbroken record. Round k goes from row k to row k + 1."""

    filtered: Filtered
    sensors: Matrix  # (rows, d)
    other_states: Matrix  # (rows, q)

    @property
    def sizes(self) -> tuple[int, int, int]:
        """p, d and q."""
        return self.filtered.states.shape[1], self.sensors.shape[1], self.other_states.shape[1]

    def rounds(self) -> Iterator[tuple[Matrix, ...]]:
        """u, h, A, J, ν and the covariance of δ."""
        return zip(
            self.sensors[:-1],
            self.other_states[:-1],
            self.filtered.transitions,
            self.filtered.observations,
            self.filtered.innovations,
            self.filtered.prediction_covariances,
            strict=True,
        )


def propagate_linearised(
    problem: LinearisedProblem, rates: Rates, prior: float, checkpoints: Indices
) -> Moments:
    """The exact moments of ``x = [vec θ; vec Â]``, which starts with mean 0 and variance `prior`.

    A round is ``x ← F x + G (ν - J δ)``, and δ is drawn afresh in each.
    """
    p, d, q = problem.sizes
    decay = np.repeat(rates.decays, [p * d, p * q])
    mean, P = np.zeros(len(decay)), prior * np.eye(len(decay))
    means, variances = [], []
    for done, (u, h, A, J, innovation, spread) in enumerate(problem.rounds(), start=1):
        correction = np.hstack([np.kron(u, A), np.zeros((p, p * q))])  # A θ u, as a map of x
        effect = np.hstack([np.zeros((p, p * d)), np.kron(h, np.eye(p))])  # Â h
        G = 2 * rates.client * (J @ correction).T
        per_residual = 2 * (rates.server * effect - rates.coupling * correction).T
        F = np.diag(decay) - G @ J @ correction + per_residual @ (correction - effect)
        mean = F @ mean + G @ innovation
        P = F @ P @ F.T + G @ J @ spread @ (G @ J).T
        if done in checkpoints:
            means.append(mean.reshape(d + q, p).T)
            variances.append(np.diag(P).reshape(d + q, p).sum(axis=1))
    (theta, A_hat), by_column = np.split(np.array(means), [d], axis=2), np.array(variances)
    return Moments(Parameters(theta, A_hat), by_column[:, :d], by_column[:, d:])


def ensemble_linearised(
    problem: LinearisedProblem,
    rates: Rates,
    prior: float,
    checkpoints: Indices,
    members: int,
    rng: np.random.Generator,
) -> Moments:
    """The same moments from `members` trainings, each with its own start and its own δ."""
    p, d, q = problem.sizes
    theta, A_hat = (rng.normal(0, np.sqrt(prior), (members, p, size)) for size in (d, q))
    client_decay, server_decay = rates.decays
    history = []
    for done, (u, h, A, J, innovation, spread) in enumerate(problem.rounds(), start=1):
        delta = rng.multivariate_normal(np.zeros(p), spread, members, method="eigh")
        correction = theta @ u @ A.T
        client_residual = innovation - (correction + delta) @ J.T
        server_residual = correction - A_hat @ h
        push = 2 * (rates.client * client_residual @ J - rates.coupling * server_residual) @ A
        theta = client_decay * theta + push[:, :, None] * u
        A_hat = server_decay * A_hat + 2 * rates.server * server_residual[:, :, None] * h
        if done in checkpoints:
            history.append((theta, A_hat))
    runs = [np.array(part) for part in zip(*history, strict=True)]
    mean = Parameters(*(part.mean(axis=1) for part in runs))
    return Moments(mean, *(part.var(axis=1, ddof=1).sum(axis=1) for part in runs))
