"""A client's own dynamics f, learnt as a Gaussian process from pairs of successive states."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import solve_triangular
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

from fedgc.core.arrays import Matrix, Vector


@dataclass(frozen=True)
class GaussianTransition:
    """The posterior of f, whose outputs are independent and share one squared-exponential kernel.

    scikit-learn fits it, but gives no Jacobian and is slow for one point at a time.
    """

    inputs: Matrix  # (pairs, p)
    weights: Matrix  # (pairs, p), K⁻¹ times the outputs
    whitening: Matrix  # (pairs, pairs), the inverse of K's Cholesky factor
    amplitude: float
    length: float
    noise: float  # the variance of each entry of w

    @classmethod
    def fit(cls, states: Matrix) -> Self:
        """Fit to one unbroken stretch, by maximum marginal likelihood. Time grows as rows³."""
        kernel = ConstantKernel(states.var()) * RBF(states.std()) + WhiteKernel(states.var() / 2)
        fitted = GaussianProcessRegressor(kernel).fit(states[:-1], states[1:])
        signal, white = fitted.kernel_.k1, fitted.kernel_.k2
        return cls(
            inputs=states[:-1],
            weights=fitted.alpha_,
            whitening=solve_triangular(fitted.L_, np.eye(len(fitted.L_)), lower=True),
            amplitude=signal.k1.constant_value,
            length=signal.k2.length_scale,
            noise=white.noise_level,
        )

    @property
    def Q(self) -> Matrix:
        return self.noise * np.eye(self.inputs.shape[1])

    def transition(self, state: Vector) -> tuple[Vector, Matrix]:
        """The posterior mean of f, and its Jacobian."""
        terms = self.weights.T * self._similarity(state)
        return terms.sum(axis=1), terms @ (self.inputs - state) / self.length**2

    def covariance(self, state: Vector) -> Matrix:
        """The posterior covariance of f, which leaves out w."""
        explained = np.sum((self.whitening @ self._similarity(state)) ** 2)
        return max(self.amplitude - explained, 0.0) * np.eye(len(state))

    def _similarity(self, state: Vector) -> Vector:
        distances = np.sum((self.inputs - state) ** 2, axis=1)
        return self.amplitude * np.exp(-distances / (2 * self.length**2))
