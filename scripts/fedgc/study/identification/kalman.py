"""Each client's steady-state Kalman filter, which knows nothing of the other processes."""

import numpy as np
from scipy.linalg import solve_discrete_are

from fedgc.core.arrays import Indices, Matrix, block_slices, split_segments
from fedgc.core.compiled import linear_recursion
from fedgc.study.identification.model import Model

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
