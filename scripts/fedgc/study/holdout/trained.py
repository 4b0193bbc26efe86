"""The Gaussian measure that FedGC's training makes of a Gaussian start, given the data.

Training is affine in its start, so the mean is one training from zero, and the covariance comes
from Φ, the product of the steps' matrices. The relative entropies need all of that covariance and
its determinant, where `uncertainty.propagation` gives only its diagonal.
"""

from dataclasses import replace

import numpy as np

from fedgc.core.arrays import Indices, Matrix, Vector
from fedgc.core.compiled import compiled
from fedgc.core.messages import FedGCError
from fedgc.federated.train import ClientProblem, Rates, train
from fedgc.study.holdout.gaussian import Gaussian, rotated

# Few enough that no direction shrinks to rounding error between two orthogonalisations.
_STEPS_BETWEEN = 16
# Far above any stable run, and far below overflow.
_DIVERGED = 1e12


def alone(rates: Rates) -> Rates:
    """The rates of a client that ignores the server."""
    return replace(rates, coupling=0.0)


def check_converged(risks: Matrix, usual: float) -> None:
    if not np.all(np.abs(risks) <= _DIVERGED * usual):
        raise FedGCError("FedGC diverged on a part of the record. Lower the rates under training.")


def trained_mean(problem: ClientProblem, rates: Rates, rounds: Indices) -> Matrix:
    """φ after a step on each of these rows, from zero."""
    history = train(replace(problem, rounds=rounds), rates, np.array([len(rounds)]))
    return rotated(problem, history.theta[-1])


def trained_measure(
    problem: ClientProblem, rates: Rates, rounds: Indices, prior_variance: float
) -> Gaussian:
    """The measure of φ when every entry of θ and Â starts with mean 0 and this variance."""
    d, q = problem.sensors.shape[1], problem.other_states.shape[1]
    decay = np.repeat(
        rates.decays,
        [d, q],
    )
    covariances, log_determinant = [], 0.0
    for gain in np.linalg.svdvals(problem.A):
        coupling = 2 * np.array(
            [
                [-(rates.client + rates.coupling) * gain**2, rates.coupling * gain],
                [rates.server * gain, -rates.server],
            ]
        )
        factor, log_volume = _factor(problem.sensors, problem.other_states, rounds, decay, coupling)
        covariances.append(prior_variance * factor @ factor.T)
        log_determinant += 2 * log_volume + d * np.log(prior_variance)
    return Gaussian(trained_mean(problem, rates, rounds), np.stack(covariances), log_determinant)


@compiled
def _factor(
    sensors: Matrix, other_states: Matrix, rounds: Indices, decay: Vector, coupling: Matrix
) -> tuple[Matrix, float]:
    """T and log det T, where the rows of one state's Φ that give φ are T × orthonormal rows.

    A step is ``diag(decay) + X coupling Xᵀ`` for ``X = [[u, 0], [0, h]]``. Multiplying from the
    last round back needs only φ's rows, and keeping them orthonormal keeps the determinant exact.
    """
    d, n = sensors.shape[1], len(decay)
    rows, factor, log_volume = np.eye(d, n), np.eye(d), 0.0
    for step in range(len(rounds) - 1, -1, -1):
        u, h = sensors[rounds[step] - 1], other_states[rounds[step] - 1]
        for i in range(d):
            with_u = with_h = 0.0
            for j in range(d):
                with_u += rows[i, j] * u[j]
            for j in range(n - d):
                with_h += rows[i, d + j] * h[j]
            along_u = with_u * coupling[0, 0] + with_h * coupling[1, 0]
            along_h = with_u * coupling[0, 1] + with_h * coupling[1, 1]
            for j in range(d):
                rows[i, j] = decay[j] * rows[i, j] + along_u * u[j]
            for j in range(n - d):
                rows[i, d + j] = decay[d + j] * rows[i, d + j] + along_h * h[j]
        if step % _STEPS_BETWEEN:
            continue
        for i in range(d):
            for k in range(i + 1):
                overlap = 0.0
                for j in range(n):
                    overlap += rows[i, j] * rows[k, j]
                if k < i:
                    for j in range(n):
                        rows[i, j] -= overlap * rows[k, j]
                    for j in range(i, d):
                        factor[j, k] += overlap * factor[j, i]
            length = np.sqrt(overlap)
            log_volume += np.log(length)
            for j in range(n):
                rows[i, j] /= length
            for j in range(i, d):
                factor[j, i] *= length
    return factor, log_volume
