"""The block state-space model, and its fit by least squares once C is block-diagonal."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.linalg import block_diag

from fedgc.core.arrays import Matrix, block_slices

# A sensor that the states explain in full would otherwise make R singular.
_NOISE_FLOOR = 1e-6


@dataclass(frozen=True)
class Model:
    """``h[t] = A h[t-1] + w[t]`` and ``y[t] = C h[t] + v[t]``, with Var w = Q and Var v = R.

    C is block-diagonal. A's block in row m and column n is process n's effect on process m.
    """

    A: Matrix
    C: Matrix
    Q: Matrix
    R: Matrix
    processes: tuple[str, ...]
    state_dims: tuple[int, ...]
    sensor_dims: tuple[int, ...]

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Self:
        layout = {k: tuple(arrays[k].tolist()) for k in ("processes", "state_dims", "sensor_dims")}
        return cls(A=arrays["A"], C=arrays["C"], Q=arrays["Q"], R=arrays["R"], **layout)

    @property
    def states(self) -> list[slice]:
        return block_slices(self.state_dims)

    @property
    def sensors(self) -> list[slice]:
        return block_slices(self.sensor_dims)

    @property
    def numbered_sensors(self) -> dict[str, list[str]]:
        """Each process's columns in a simulated record."""
        counts = zip(self.processes, self.sensor_dims, strict=True)
        return {name: [f"{name}_{i + 1}" for i in range(count)] for name, count in counts}

    def local(self, process: int) -> tuple[Matrix, Matrix, Matrix, Matrix]:
        """A_mm, C_mm, Q_mm and R_mm: all that a client knows."""
        h, y = self.states[process], self.sensors[process]
        return self.A[h, h], self.C[y, h], self.Q[h, h], self.R[y, y]


def fit_model(lagged: Matrix, blocks: Sequence[Matrix], processes: Sequence[str]) -> Model:
    """Regress the implied states ``C_mmᵀ y_m`` on their past; Q and R come from the residuals.

    Parameters
    ----------
    lagged : (2 sensors, 2 sensors) second moments of ``[y[t-1], y[t]]``
    blocks : each process's C_mm, with orthonormal columns
    """
    C = block_diag(*blocks)
    d = len(C)
    past, cross, present = (C.T @ m @ C for m in (lagged[:d, :d], lagged[:d, d:], lagged[d:, d:]))
    A = np.linalg.lstsq(past, cross)[0].T
    Q = present - A @ cross
    unexplained = np.eye(d) - C @ C.T
    noise = np.diag(unexplained @ lagged[d:, d:] @ unexplained)
    R = np.diag(np.maximum(noise, _NOISE_FLOOR * np.diag(lagged[d:, d:]).mean()))
    sensor_dims, state_dims = zip(*(block.shape for block in blocks), strict=True)
    return Model(A, C, (Q + Q.T) / 2, R, tuple(processes), state_dims, sensor_dims)
