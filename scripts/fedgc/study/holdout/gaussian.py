"""FedGC's client loss is quadratic in θ, so Gaussian measures over θ give closed forms.

With orthonormal C and ``A = U Σ Zᵀ``, the loss is a sum over the rows of ``φ = Zᵀθ``, and training
keeps those rows independent. Everything here is in terms of φ.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedgc.core.arrays import Indices, Matrix, Vector
from fedgc.core.messages import FedGCError
from fedgc.federated.train import ClientProblem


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
