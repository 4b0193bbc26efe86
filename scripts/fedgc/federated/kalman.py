"""Kalman filters with which a client estimates its own states from its own sensors.

FedGC uses the steady-state Kalman filter. A client knows only its diagonal blocks A, C, Q and R,
and ignores the other processes::

    h[t] = A h[t-1] + K (y[t] - C A h[t-1]),        K = P Cᵀ (C P Cᵀ + R)⁻¹

P is the covariance of the predicted state, which solves the discrete algebraic Riccati equation.

The nonlinear studies of docs/extensions.md use the extended Kalman filter (Jazwinski, 1970) for
``h[t] = f(h[t-1]) + w`` and ``y[t] = g(h[t]) + v``. If f is unknown, `GaussianTransition` learns it
by Gaussian process regression (Rasmussen and Williams, 2006).

Shapes are given for a client with d sensors and p states.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import solve_discrete_are, solve_triangular

from fedgc.core.arrays import Indices, Matrix, Vector, block_slices, split_segments
from fedgc.core.compiled import linear_recursion
from fedgc.federated.state_space import BlockModel

# Added to the diagonal of Q. A noise-free cycle's Riccati equation has no stabilising solution.
_INNOVATION_FLOOR = 1e-12

# A function that returns its value and its Jacobian at a point.
Differentiable = Callable[[Vector], tuple[Vector, Matrix]]


def filter_client_states(
    model: BlockModel, values: Matrix, segment: Indices, inputs: Matrix | None = None
) -> Matrix:
    """Run every client's filter, and return all states side by side as (rows, states).

    Parameters
    ----------
    values : (rows, sensors), in the model's units
    segment : (rows,), each row's segment number; the filters restart in each segment
    inputs : (rows, states), known inputs that were added to the states
    """
    states = []
    segment_rows = block_slices(map(len, split_segments(values, segment)))
    for process, (own, sensors) in enumerate(zip(model.states, model.sensors, strict=True)):
        A, C, Q, R = model.local(process)
        gain = kalman_gain(A, C, Q, R)
        parts = []
        for rows in segment_rows:
            own_inputs = None if inputs is None else inputs[rows, own]
            parts.append(filter_states(A, C, gain, values[rows, sensors], own_inputs))
        states.append(np.concatenate(parts))
    return np.hstack(states)


def kalman_gain(A: Matrix, C: Matrix, Q: Matrix, R: Matrix) -> Matrix:
    """Return the steady-state Kalman gain K, of shape (p, d)."""
    predicted = solve_discrete_are(A.T, C.T, Q + _INNOVATION_FLOOR * np.eye(len(Q)), R)
    return np.linalg.solve(C @ predicted @ C.T + R, C @ predicted).T


def filter_states(
    A: Matrix, C: Matrix, gain: Matrix, sensors: Matrix, inputs: Matrix | None = None
) -> Matrix:
    """Filter one segment of `sensors`, (rows, d), and return its states, (rows, p).

    The first state is ``C⁺ y[0]``. `inputs`, (rows, p), are known inputs to the state.
    """
    drive = sensors @ gain.T
    if inputs is not None:
        drive += inputs - inputs @ (gain @ C).T
    drive[0] = np.linalg.lstsq(C, sensors[0])[0]
    return linear_recursion(A - gain @ C @ A, drive)


# Nonlinear clients


@dataclass(frozen=True)
class ExtendedFilterResult:
    """The extended Kalman filter's estimates, and its linearisation at each step.

    The last four arrays have one entry fewer than the record. Entry t is the step to row t + 1.
    """

    states: Matrix  # (rows, p)
    covariances: Matrix  # (rows, p, p)
    transitions: Matrix  # (rows - 1, p, p), the Jacobian of f at the state
    observations: Matrix  # (rows - 1, d, p), the Jacobian of g at the prediction f(state)
    innovations: Matrix  # (rows - 1, d), y less g(prediction)
    prediction_covariances: Matrix  # (rows - 1, p, p), of f(state), so without Q


def extended_kalman_filter(
    transition: Differentiable,
    observation: Differentiable,
    Q: Matrix,
    R: Matrix,
    sensors: Matrix,
    transition_covariance: Callable[[Vector], Matrix] | None = None,
) -> ExtendedFilterResult:
    """Run the extended Kalman filter over one segment of `sensors`, (rows, d).

    The filter starts from the first sample's `implied_state`, with covariance Q. If f is only an
    estimate, `transition_covariance` gives the covariance of its value at a state.
    """
    states = [implied_state(observation, sensors[0], len(Q))]
    covariances = [Q]
    steps = []
    for sample in sensors[1:]:
        prediction, A = transition(states[-1])
        prediction_covariance = A @ covariances[-1] @ A.T
        if transition_covariance:
            prediction_covariance = prediction_covariance + transition_covariance(states[-1])
        expected, J = observation(prediction)
        innovation = sample - expected
        prior = prediction_covariance + Q
        gain = np.linalg.solve(J @ prior @ J.T + R, J @ prior).T
        states.append(prediction + gain @ innovation)
        # Joseph's form stays symmetric and positive under rounding.
        kept = np.eye(len(Q)) - gain @ J
        covariances.append(kept @ prior @ kept.T + gain @ R @ gain.T)
        steps.append((A, J, innovation, prediction_covariance))
    linearisations = map(np.array, zip(*steps, strict=True))
    return ExtendedFilterResult(np.array(states), np.array(covariances), *linearisations)


def implied_state(observation: Differentiable, sensors: Vector, states: int) -> Vector:
    """Find the state that fits one sample best by least squares. For a linear g it is ``C⁺ y``."""
    # This import is slow, and only the nonlinear studies need it.
    from scipy.optimize import least_squares

    fit = least_squares(
        lambda h: observation(h)[0] - sensors, np.zeros(states), lambda h: observation(h)[1]
    )
    return np.asarray(fit.x)


@dataclass(frozen=True)
class GaussianTransition:
    """The Gaussian process posterior of a client's transition function f.

    The outputs of f are independent, and share one squared-exponential kernel. scikit-learn fits
    the kernel. Predictions are computed here, because scikit-learn gives no Jacobian and is slow
    for one point at a time.
    """

    inputs: Matrix  # (pairs, p)
    weights: Matrix  # (pairs, p), K⁻¹ times the outputs
    whitening: Matrix  # (pairs, pairs), the inverse of K's Cholesky factor
    amplitude: float
    length: float
    noise: float  # the variance of each entry of w

    @classmethod
    def fit(cls, states: Matrix) -> Self:
        """Fit to one segment, (rows, p), by maximum marginal likelihood. Time grows as rows³."""
        # These imports are slow, and only the nonlinear studies need them.
        from sklearn.gaussian_process import GaussianProcessRegressor
        from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

        kernel = ConstantKernel(states.var()) * RBF(states.std()) + WhiteKernel(states.var() / 2)
        fitted = GaussianProcessRegressor(kernel).fit(states[:-1], states[1:])
        signal = fitted.kernel_.k1
        white = fitted.kernel_.k2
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
        """The estimated covariance of the process noise w."""
        return self.noise * np.eye(self.inputs.shape[1])

    def transition(self, state: Vector) -> tuple[Vector, Matrix]:
        """Return the posterior mean of f at a state, (p,), and its Jacobian, (p, p)."""
        terms = self.weights.T * self._kernel(state)
        return terms.sum(axis=1), terms @ (self.inputs - state) / self.length**2

    def covariance(self, state: Vector) -> Matrix:
        """Return the posterior covariance of f at a state, (p, p), without the noise w."""
        explained = np.sum((self.whitening @ self._kernel(state)) ** 2)
        return max(self.amplitude - explained, 0.0) * np.eye(len(state))

    def _kernel(self, state: Vector) -> Vector:
        """Evaluate the kernel between a state and each training input."""
        distances = np.sum((self.inputs - state) ** 2, axis=1)
        return self.amplitude * np.exp(-distances / (2 * self.length**2))
