"""A user's own system, in which a drives b. Its C is not orthonormal, and its R not diagonal."""

import numpy as np
from scipy.linalg import block_diag

A = np.array([[0.7, 0.2, 0, 0], [-0.1, 0.6, 0, 0], [0.3, 0.1, 0.5, 0.2], [0, 0.25, -0.2, 0.7]])
C_A, C_B = np.random.default_rng(0).normal(size=(2, 6, 2)) * [1, 3]
SYSTEM = {
    "A": A,
    "C": block_diag(C_A, C_B),
    "Q": np.eye(4) + 0.3 * np.fliplr(np.eye(4)),
    "R": np.kron(np.eye(2), 0.5 * np.eye(6) + 0.2),
    "states": {"a": 2, "b": 2},
    "sensors": {"a": 6, "b": 6},
}
# The link as the sensors see it, which no change of the states' basis alters.
LINK_NORM = np.linalg.norm(C_B @ A[2:, :2] @ np.linalg.pinv(C_A))


def save_system(path, **changes):
    """As a user would, without a format version. None leaves an array out."""
    layout = {"processes": ["a", "b"], "state_dims": [2, 2], "sensor_dims": [6, 6]}
    arrays = {key: SYSTEM[key] for key in "ACQR"} | layout | changes
    np.savez(path, **{key: array for key, array in arrays.items() if array is not None})
    return str(path)
