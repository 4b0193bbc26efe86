"""A client's extended Kalman filter, for ``h[t] = f(h[t-1]) + w`` and ``y[t] = g(h[t]) + v``."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import least_squares

from fedgc.core.arrays import Matrix, Vector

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
