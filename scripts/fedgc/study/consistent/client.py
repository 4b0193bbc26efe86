"""What a client sends: its state as each sample alone shows it, and once, that state's noise."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.linalg import block_diag, khatri_rao

from fedgc.core.arrays import Mask, Matrix, Vector
from fedgc.study.identification.model import Model

# A sensor that seems free of noise would otherwise get all the weight.
_SMALLEST_NOISE_SHARE = 0.1
# Along a weaker direction of the equations, sampling noise would swamp the solution.
_IDENTIFIED = 1e-3
# A model may say that a sensor has no noise at all.
_ROUNDING = 1e-12


@dataclass(frozen=True)
class SentStates:
    """All that the server has. Unlike a Kalman state's, the error of these states is white.

    Attributes
    ----------
    states : (rows, states)
    noise : (states, states), N, the block-diagonal covariance of that error
    noise_covariance : (Σ p², Σ p²), block-diagonal: how far off each process's vec N may be
    identified : for each process, whether its rows determine its N
    """

    states: Matrix
    noise: Matrix
    noise_covariance: Matrix
    identified: Mask

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any], model: Model) -> Self:
        """Noise that comes without a covariance is known exactly, as that of privacy is."""
        size, everyone = sum(p**2 for p in model.state_dims), np.ones(len(model.processes), bool)
        covariance = arrays.get("noise_covariance", np.zeros((size, size)))
        identified = arrays.get("identified", everyone)
        return cls(arrays["states"], arrays["noise"], covariance, identified)


@dataclass(frozen=True)
class InstantStates(SentStates):
    """``z[t] = readout y[t]``. The block-diagonal readout stays with the clients."""

    readout: Matrix

    def sent(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "readout"}


@dataclass(frozen=True)
class SensorNoise:
    variances: Vector
    covariance: Matrix  # of the sampling error in `variances`
    identified: bool


def instant_states(model: Model, values: Matrix) -> InstantStates:
    """Weighted least squares on each sample. A client needs only its own sensors and blocks."""
    noises, covariances, identified, readouts = [], [], [], []
    for process, sensors in enumerate(model.sensors):
        _, C, _, R = model.local(process)
        own = values[:, sensors]
        R = R + _ROUNDING * np.mean(own**2) * np.eye(len(R))
        # The identity, unless the model says that the sensors' noises are correlated.
        separate = np.sqrt(np.diag(R))[:, None] * np.linalg.inv(np.linalg.cholesky(R))
        C = separate @ C
        found = sensor_noise(C, own @ separate.T, np.diag(R))
        weighted = C.T / found.variances
        noises.append(np.linalg.inv(weighted @ C))
        readout = noises[-1] @ weighted
        into_noise = khatri_rao(readout, readout)
        covariances.append(into_noise @ found.covariance @ into_noise.T)
        identified.append(found.identified)
        readouts.append(readout @ separate)
    readout = block_diag(*readouts)
    return InstantStates(
        states=values @ readout.T,
        noise=block_diag(*noises),
        noise_covariance=block_diag(*covariances),
        identified=np.array(identified),
        readout=readout,
    )


def sensor_noise(C: Matrix, values: Matrix, first_guess: Vector) -> SensorNoise:
    """Each sensor's noise variance r, from ``(U ∘ U) r = diag(U Σ U)`` for ``U = I - C C⁺``.

    The residuals' own variances are too low, since they lack the noise that lies in C's span.
    With few sensors to a state the equations leave r open, and it stays nearest to `first_guess`.
    """
    outside = np.eye(len(C)) - C @ np.linalg.pinv(C)
    mixing, squares = outside**2, (values @ outside) ** 2
    # U ∘ U has eigenvalues from 0 to 1, and all are 0 if there are as many states as sensors.
    strengths, directions = np.linalg.eigh(mixing)
    seen = strengths > _IDENTIFIED
    solve = directions[:, seen] / strengths[seen] @ directions[:, seen].T
    mean, floor = squares.mean(axis=0), _SMALLEST_NOISE_SHARE * first_guess
    noise = first_guess + solve @ (mean - mixing @ first_guess)
    squares -= mean
    covariance = solve @ (squares.T @ squares) @ solve / len(values) ** 2
    return SensorNoise(np.maximum(noise, floor), covariance, bool(seen.all()))
