"""What a client sends: its state as each sample alone shows it, and once, that state's noise."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag

from fedgc.core.arrays import Matrix, Vector
from fedgc.study.identification.model import Model

# A sensor that seems free of noise would otherwise get all the weight.
_SMALLEST_NOISE_SHARE = 0.1
# Along a weaker direction of the equations, sampling noise would swamp the solution.
_IDENTIFIED = 1e-3


@dataclass(frozen=True)
class InstantStates:
    """All clients' ``z[t] = readout y[t]``. Unlike a Kalman state's, its error is white.

    Attributes
    ----------
    states : (rows, states)
    noise : (states, states), N, the block-diagonal covariance of that error
    readout : (states, sensors), block-diagonal; it stays with the clients
    """

    states: Matrix
    noise: Matrix
    readout: Matrix


def instant_states(model: Model, values: Matrix) -> InstantStates:
    """Weighted least squares on each sample. A client needs only its own sensors and blocks."""
    noises, readouts = [], []
    for process, sensors in enumerate(model.sensors):
        _, C, _, R = model.local(process)
        own = values[:, sensors]
        weighted = C.T / sensor_noise(C, own.T @ own / len(own), np.diag(R))
        noises.append(np.linalg.inv(weighted @ C))
        readouts.append(noises[-1] @ weighted)
    readout = block_diag(*readouts)
    return InstantStates(values @ readout.T, block_diag(*noises), readout)


def sensor_noise(C: Matrix, covariance: Matrix, first_guess: Vector) -> Vector:
    """Each sensor's noise variance r, from ``(U ∘ U) r = diag(U Σ U)`` for ``U = I - C Cᵀ``.

    The residuals' own variances are too low, since they lack the noise that lies in C's span.
    With few sensors to a state the equations leave r open, and it stays nearest to `first_guess`.
    """
    outside = np.eye(len(C)) - C @ C.T
    mixing = outside**2
    missing = np.diag(outside @ covariance @ outside) - mixing @ first_guess
    # U ∘ U has eigenvalues from 0 to 1, and all are 0 if there are as many states as sensors.
    strengths, directions = np.linalg.eigh(mixing)
    seen = strengths > _IDENTIFIED
    noise = first_guess + directions[:, seen] @ (missing @ directions[:, seen] / strengths[seen])
    return np.maximum(noise, _SMALLEST_NOISE_SHARE * first_guess)
