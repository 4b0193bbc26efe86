"""Each client's steady-state Kalman filter, which knows nothing of the other processes."""

import numpy as np
from scipy.linalg import solve_discrete_are

from fedgc.core.arrays import Indices, Matrix, split_segments
from fedgc.core.compiled import linear_recursion
from fedgc.study.identification.model import Model

# A noise-free cycle has no innovation, and its Riccati equation no stabilising solution.
_INNOVATION_FLOOR = 1e-12


def kalman_gain(A: Matrix, C: Matrix, Q: Matrix, R: Matrix) -> Matrix:
    """K of ``h[t] = A h[t-1] + K (y[t] - C A h[t-1])``, of shape (states, sensors)."""
    predicted = solve_discrete_are(A.T, C.T, Q + _INNOVATION_FLOOR * np.eye(len(Q)), R)
    return np.linalg.solve(C @ predicted @ C.T + R, C @ predicted).T


def filter_states(A: Matrix, C: Matrix, gain: Matrix, sensors: Matrix) -> Matrix:
    """The filtered states of one unbroken stretch, which start from ``C⁺ y[0]``."""
    drive = sensors @ gain.T
    drive[0] = np.linalg.lstsq(C, sensors[0])[0]
    return linear_recursion(A - gain @ C @ A, drive)


def client_states(model: Model, values: Matrix, segment: Indices) -> Matrix:
    """Every client's filtered states side by side, (rows, states), restarted in each segment."""
    states = []
    for process, sensors in enumerate(model.sensors):
        A, C, Q, R = model.local(process)
        gain = kalman_gain(A, C, Q, R)
        stretches = split_segments(values[:, sensors], segment)
        states.append(np.concatenate([filter_states(A, C, gain, part) for part in stretches]))
    return np.hstack(states)
