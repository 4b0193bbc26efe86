"""Checking a state-space model that a user gives, with errors that say what to change."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fedgc.core.arrays import Matrix, spectral_radius
from fedgc.core.messages import FedGCError
from fedgc.study.identification.model import Model

# Relative to a matrix's largest entry: what rounding may leave of a zero.
_ROUNDING = 1e-10
# A weaker direction of a block of C makes the change to an orthonormal basis lose its digits.
_WEAKEST_DIRECTION = 1e-6


def checked_model(matrices: Mapping[str, Any], states: Any, sensors: Any) -> Model:
    """From A, C, Q and R by name, and each process's counts. `states` sets the blocks' order."""
    for what, counts in ("states", states), ("sensors", sensors):
        sizes = list(counts.values()) if isinstance(counts, Mapping) else []
        if len(sizes) < 2 or not all(isinstance(n, int | np.integer) and n > 0 for n in sizes):
            raise FedGCError(
                f"{what} is {counts!r}. Give two or more processes by name, each with a whole "
                'number above 0, as in {"a": 2, "b": 2}.'
            )
    if list(states) != list(sensors):
        raise FedGCError(
            f"states names {list(states)} and sensors names {list(sensors)}. Give both the same "
            "processes, in the order of the blocks."
        )
    p, d = sum(states.values()), sum(sensors.values())
    shapes = {"A": (p, p), "C": (d, p), "Q": (p, p), "R": (d, d)}
    model = Model(
        **{key: _matrix(key, matrices[key], shape, p, d) for key, shape in shapes.items()},
        processes=tuple(map(str, states)),
        state_dims=tuple(map(int, states.values())),
        sensor_dims=tuple(map(int, sensors.values())),
    )
    _check_blocks(model)
    for key, matrix in ("Q", model.Q), ("R", model.R):
        rounding = _ROUNDING * np.abs(matrix).max()
        if np.abs(matrix - matrix.T).max() > rounding or np.linalg.eigvalsh(matrix)[0] < -rounding:
            raise FedGCError(
                f"{key} is no covariance. Give a symmetric matrix without negative eigenvalues."
            )
    if np.linalg.eigvalsh(model.R)[0] <= 0:
        raise FedGCError(
            "R is singular, and a Kalman filter needs noise in every sensor. Add a little to its "
            "diagonal, such as 1e-6."
        )
    check_stable(model.A)
    return model


def check_stable(A: Matrix) -> None:
    if (radius := spectral_radius(A)) >= 1 - _ROUNDING:
        raise FedGCError(
            f"A is unstable: its spectral radius is {radius:.5g}, so the states would grow without "
            "bound. Give a discrete-time A whose eigenvalues all lie inside the unit circle."
        )


def _matrix(key: str, given: Any, shape: tuple[int, int], states: int, sensors: int) -> Matrix:
    try:
        matrix = np.asarray(given).astype(float, casting="same_kind")
    except (TypeError, ValueError):
        raise FedGCError(f"{key} is not a matrix of real numbers. Give it as an array.") from None
    if matrix.shape != shape:
        raise FedGCError(
            f"{key} has the shape {matrix.shape}, but {states} states and {sensors} sensors in all "
            f"need {shape}. Correct {key}, or the counts."
        )
    if not np.isfinite(matrix).all():
        raise FedGCError(f"{key} has a missing or infinite entry. Give every entry as a number.")
    return matrix


def _check_blocks(model: Model) -> None:
    owners = np.repeat(model.processes, model.state_dims)
    for name, rows, own in zip(model.processes, model.sensors, model.states, strict=True):
        sizes = np.abs(model.C[rows]).max(axis=0)
        if len(foreign := owners[(sizes > _ROUNDING * sizes.max()) & (owners != name)]):
            raise FedGCError(
                f"C is not block-diagonal: a sensor of {name} sees a state of {foreign[0]}. Set "
                "those entries to zero, or make the two one process."
            )
        block = model.C[rows, own]
        if (rank := np.linalg.matrix_rank(block, rtol=_WEAKEST_DIRECTION)) < block.shape[1]:
            raise FedGCError(
                f"The block of C for {name} has rank {rank}, for {block.shape[1]} states. Each "
                "state must show in its process's sensors: add sensors, or leave out states."
            )
