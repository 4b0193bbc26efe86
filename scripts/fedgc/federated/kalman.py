"""A client's extended Kalman filter, for ``h[t] = f(h[t-1]) + w`` and ``y[t] = g(h[t]) + v``.

A client's own dynamics f, learnt as a Gaussian process from pairs of successive states.

Each client's steady-state Kalman filter, which knows nothing of the other processes.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import solve_discrete_are, solve_triangular
from scipy.optimize import least_squares
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

from fedgc.core.arrays import Indices, Matrix, Vector, block_slices, split_segments
from fedgc.core.compiled import linear_recursion
from fedgc.federated.state_space import Model

# A function's value and its Jacobian at a point.
Smooth = Callable[[Vector], tuple[Vector, Matrix]]


@dataclass(frozen=True)
class Filtered:
    """The filter's estimates, and the linear model that it used for each step.

    All but the first two have one entry fewer than the record: entry t is the step to row t + 1.
    """

    states: Matrix  # (rows, p)
    covariances: Matrix  # (rows, p, p)
    transitions: Matrix  # (rows - 1, p, p), the Jacobian of f at the state
    observations: Matrix  # (rows - 1, d, p), the Jacobian of g at the prediction f(state)
    innovations: Matrix  # (rows - 1, d), y less g(prediction)
    prediction_covariances: Matrix  # (rows - 1, p, p), of f(state), so without Q


def implied_state(observation: Smooth, sensors: Vector, states: int) -> Vector:
    """The state that best explains one sample on its own, which for a linear g is ``C⁺ y``."""
    fit = least_squares(
        lambda h: observation(h)[0] - sensors, np.zeros(states), lambda h: observation(h)[1]
    )
    return np.asarray(fit.x)


def extended_filter(
    transition: Smooth,
    observation: Smooth,
    Q: Matrix,
    R: Matrix,
    sensors: Matrix,
    transition_covariance: Callable[[Vector], Matrix] | None = None,
) -> Filtered:
    """Filter one unbroken stretch, from the implied state with covariance Q.

    If f is only an estimate, `transition_covariance` gives the covariance of its value.
    """
    states, covariances, steps = [implied_state(observation, sensors[0], len(Q))], [Q], []
    for sample in sensors[1:]:
        prediction, A = transition(states[-1])
        spread = A @ covariances[-1] @ A.T
        if transition_covariance:
            spread = spread + transition_covariance(states[-1])
        expected, J = observation(prediction)
        prior = spread + Q
        gain = np.linalg.solve(J @ prior @ J.T + R, J @ prior).T
        kept = np.eye(len(Q)) - gain @ J
        states.append(prediction + gain @ (sample - expected))
        # Joseph's form stays symmetric and positive under rounding.
        covariances.append(kept @ prior @ kept.T + gain @ R @ gain.T)
        steps.append((A, J, sample - expected, spread))
    return Filtered(
        np.array(states), np.array(covariances), *map(np.array, zip(*steps, strict=True))
    )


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


# A noise-free cycle has no innovation, and its Riccati equation no stabilising solution.
_INNOVATION_FLOOR = 1e-12


def kalman_gain(A: Matrix, C: Matrix, Q: Matrix, R: Matrix) -> Matrix:
    """K of ``h[t] = A h[t-1] + K (y[t] - C A h[t-1])``, of shape (states, sensors)."""
    predicted = solve_discrete_are(A.T, C.T, Q + _INNOVATION_FLOOR * np.eye(len(Q)), R)
    return np.linalg.solve(C @ predicted @ C.T + R, C @ predicted).T


def filter_states(
    A: Matrix, C: Matrix, gain: Matrix, sensors: Matrix, inputs: Matrix | None = None
) -> Matrix:
    """The filtered states of one unbroken stretch, which start from ``C⁺ y[0]``.

    `inputs` are what the client knows to be added to its state in each row.
    """
    drive = sensors @ gain.T
    if inputs is not None:
        drive += inputs - inputs @ (gain @ C).T
    drive[0] = np.linalg.lstsq(C, sensors[0])[0]
    return linear_recursion(A - gain @ C @ A, drive)


def client_states(
    model: Model, values: Matrix, segment: Indices, inputs: Matrix | None = None
) -> Matrix:
    """Every client's filtered states side by side, (rows, states), restarted in each segment."""
    states = []
    rows = block_slices(map(len, split_segments(values, segment)))
    for process, (own, sensors) in enumerate(zip(model.states, model.sensors, strict=True)):
        A, C, Q, R = model.local(process)
        gain = kalman_gain(A, C, Q, R)
        parts = [
            filter_states(
                A, C, gain, values[t, sensors], None if inputs is None else inputs[t, own]
            )
            for t in rows
        ]
        states.append(np.concatenate(parts))
    return np.hstack(states)
