"""The public state-space model: a user's own system, or an identified one with its scaling."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.linalg import block_diag, polar, solve_discrete_lyapunov

from fedgc.core.arrays import Matrix, spectral_radius
from fedgc.core.compiled import linear_recursion
from fedgc.core.messages import FedGCError
from fedgc.reading.record import Record
from fedgc.study.identification.checks import check_stable, checked_model
from fedgc.study.identification.model import Model

_NEW_BASIS = (
    "C's columns are not orthonormal, so errors and covariances are in the basis in which they "
    "are: a block of A counts as the sensors see it, C A C⁺, and has another norm than in yours."
)


class StateSpace:
    """``h[t] = A h[t-1] + w[t]`` and ``y[t] = C h[t] + v[t]``, with Var w = Q and Var v = R.

    Parameters
    ----------
    A : (states, states) array
        Stable. Its block in row m and column n is process n's effect on m.
    C : (sensors, states) array
        Block-diagonal, with each block of full column rank.
    Q : (states, states) array
        The covariance of the process noise.
    R : (sensors, sensors) array
        The covariance of the sensor noise, positive definite.
    states : mapping
        Each process's count of states by name, in the order of the blocks.
    sensors : mapping
        The same for its sensors.

    Examples
    --------
    >>> model = fedgc.StateSpace(A, C, Q, R, states={"a": 2, "b": 2}, sensors={"a": 8, "b": 8})
    >>> training = fedgc.train(model.simulate(5000, seed=0), model)
    """

    def __init__(
        self, A: Any, C: Any, Q: Any, R: Any, states: Mapping[str, int], sensors: Mapping[str, int]
    ):
        model = checked_model({"A": A, "C": C, "Q": Q, "R": R}, states, sensors)
        unscaled = np.tile([0.0, 1.0], (len(model.C), 1))
        is_orthonormal = np.allclose(model.C.T @ model.C, np.eye(len(model.A)), atol=1e-6)
        self._hold(model, model.numbered_sensors, unscaled, [] if is_orthonormal else [_NEW_BASIS])
        self.is_identified = False

    @classmethod
    def of_identification(cls, model: Model, record: Record, warnings: list[str]) -> Self:
        """Without the checks: a record that drifts gives an unstable A, with a warning."""
        assert record.scales is not None
        self = cls.__new__(cls)
        self._hold(model, record.processes, record.scales, warnings)
        self.is_identified = True
        return self

    def _hold(
        self, model: Model, columns: dict[str, list[str]], scales: Matrix, warnings: list[str]
    ) -> None:
        """`scales` are each sensor's mean and deviation, which take a reading to the model's y."""
        self._model, self.columns, self.scales, self.warnings = model, columns, scales, warnings
        # A change in place would pass by the checks.
        for matrix in model.A, model.C, model.Q, model.R:
            matrix.flags.writeable = False

    A = property(lambda self: self._model.A)
    C = property(lambda self: self._model.C)
    Q = property(lambda self: self._model.Q)
    R = property(lambda self: self._model.R)

    @property
    def states(self) -> dict[str, int]:
        return dict(zip(self._model.processes, self._model.state_dims, strict=True))

    @property
    def sensors(self) -> dict[str, int]:
        return dict(zip(self._model.processes, self._model.sensor_dims, strict=True))

    def simulate(self, rows: int, seed: int = 0) -> dict[str, pd.DataFrame]:
        """Simulate a stationary record with Gaussian noise.

        Parameters
        ----------
        rows : int
            Its length.
        seed : int
            For the noise.

        Returns
        -------
        record : dict
            A data frame for each process. An identified model gives the columns and the units of
            the record that it came from.
        """
        for what, value, least in ("rows", rows, 1), ("seed", seed, 0):
            if not isinstance(value, int | np.integer) or value < least:
                raise FedGCError(f"{what} is {value!r}. Give a whole number of {least} or more.")
        check_stable(self.A)
        rng = np.random.default_rng(seed)
        drive = _gaussian(self.Q, rows, rng)
        drive[0] = _gaussian(solve_discrete_lyapunov(self.A, self.Q), 1, rng)
        values = linear_recursion(self.A.copy(), drive) @ self.C.T + _gaussian(self.R, rows, rng)
        values = self.scales[:, 0] + self.scales[:, 1] * values
        frames = {
            name: pd.DataFrame(values[:, own], columns=columns)
            for (name, columns), own in zip(self.columns.items(), self._model.sensors, strict=True)
        }
        for frame in frames.values():
            frame.attrs["simulated"] = True  # The figures' titles say so.
        return frames

    def in_orthonormal_basis(self) -> Model:
        """The same system with orthonormal columns in C, which FedGC's recursion needs.

        The polar decomposition changes the basis least, and an orthonormal C not at all.
        """
        model = self._model
        if self.is_identified:
            return replace(model, **{key: getattr(model, key).copy() for key in "ACQR"})
        blocks = [model.local(m)[1] for m in range(len(model.processes))]
        C, change = (block_diag(*parts) for parts in zip(*map(polar, blocks), strict=True))
        A, Q = change @ model.A @ np.linalg.inv(change), change @ model.Q @ change.T
        return replace(model, A=A, C=C, Q=(Q + Q.T) / 2, R=(model.R + model.R.T) / 2)

    def __repr__(self) -> str:
        sizes = f"states {self.states}, sensors {self.sensors}"
        warnings = "".join(f"\n  Warning: {warning}" for warning in self.warnings)
        return f"<StateSpace of spectral radius {spectral_radius(self.A):.3f}: {sizes}>{warnings}"


def _gaussian(covariance: Matrix, rows: int, rng: np.random.Generator) -> Matrix:
    """Through the symmetric root, which is unique, and exists for a singular covariance too."""
    variances, directions = np.linalg.eigh(covariance)
    root = directions * np.sqrt(variances.clip(0)) @ directions.T
    return rng.standard_normal((rows, len(root))) @ root
