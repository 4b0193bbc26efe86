"""FedGC's client loss is quadratic in θ, so Gaussian measures over θ give closed forms.

With orthonormal C and ``A = U Σ Zᵀ``, the loss is a sum over the rows of ``φ = Zᵀθ``, and training
keeps those rows independent. Everything here is in terms of φ.

The Gaussian measure that FedGC's training makes of a Gaussian start, given the data.

Training is affine in its start, so the mean is one training from zero, and the covariance comes
from Φ, the product of the steps' matrices. The relative entropies need all of that covariance and
its determinant, where `uncertainty.propagation` gives only its diagonal.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedgc.core.arrays import Indices, Matrix, Vector
from fedgc.core.compiled import compiled
from fedgc.core.messages import FedGCError
from fedgc.federated.train import ClientProblem, Rates, train


@dataclass(frozen=True)
class Gaussian:
    """A measure over φ with independent rows.

    The log determinant is carried along because a trained covariance is singular in floating point.
    """

    mean: Matrix  # (p, d)
    covariance: Matrix  # (p, d, d)
    log_determinant: float


@dataclass(frozen=True)
class Risk:
    """A data set's mean of ``‖w - C A (c + θ u)‖²``, as a function of the rows φ_a::

    constant + Σ_a (φ_aᵀ curvature_a φ_a - 2 pull_aᵀ φ_a)
    """

    constant: float
    pull: Matrix  # (p, d)
    curvature: Matrix  # (p, d, d)

    def at(self, phi: Matrix) -> float:
        square = np.einsum("ai,aij,aj->", phi, self.curvature, phi)
        return float(self.constant - 2 * np.vdot(self.pull, phi) + square)


def expected_risks(measures: Sequence[Gaussian], risks: Sequence[Risk]) -> Matrix:
    """Each risk's mean under each measure, of shape (measures, risks)."""
    moments = [
        np.r_[1.0, m.mean.ravel(), (m.covariance + m.mean[:, :, None] * m.mean[:, None]).ravel()]
        for m in measures
    ]
    weights = [np.r_[r.constant, -2 * r.pull.ravel(), r.curvature.ravel()] for r in risks]
    return np.stack(moments) @ np.stack(weights).T


def rotated(problem: ClientProblem, theta: Matrix) -> Matrix:
    """φ for this θ."""
    return np.linalg.svd(problem.A).Vh @ theta


def empirical_risk(problem: ClientProblem, rounds: Indices) -> Risk:
    """The client's risk on these rows of its record."""
    B = problem.C @ problem.A
    past = problem.sensors[rounds - 1]
    residual = problem.sensors[rounds] - problem.own_states[rounds - 1] @ B.T
    gains = np.linalg.svdvals(problem.A)
    return Risk(
        constant=float(np.vdot(residual, residual)) / len(rounds),
        pull=rotated(problem, (residual @ B).T @ past) / len(rounds),
        curvature=np.multiply.outer(gains**2, past.T @ past / len(rounds)),
    )


def gibbs_measure(risk: Risk, temperature: float) -> Gaussian:
    """The measure with density proportional to ``exp(-risk / λ)`` against a standard normal."""
    precision = np.eye(risk.pull.shape[1]) + 2 * risk.curvature / temperature
    eigenvalues = np.linalg.eigvalsh(precision)
    if eigenvalues.min() <= 0:
        limit = -2 * np.linalg.eigvalsh(risk.curvature).max()
        raise FedGCError(
            f"There is no Gibbs measure at λ = {temperature:g}: its partition function is "
            f"infinite. Choose λ above 0 or below {limit:.4g}."
        )
    covariance = np.linalg.inv(precision)
    mean = np.einsum("aij,aj->ai", covariance, 2 * risk.pull / temperature)
    return Gaussian(mean, covariance, -float(np.log(eigenvalues).sum()))


def relative_entropies(measures: Sequence[Gaussian], reference: Gaussian) -> Vector:
    """``D(measure ‖ reference)`` of each, in nats."""
    precision = np.linalg.inv(reference.covariance)
    shifts = np.stack([measure.mean for measure in measures]) - reference.mean
    distances = np.einsum("rai,aij,raj->r", shifts, precision, shifts, optimize=True)
    spreads = [np.vdot(precision, m.covariance) - m.log_determinant for m in measures]
    return (distances + spreads + reference.log_determinant - reference.mean.size) / 2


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
