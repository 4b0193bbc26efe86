"""The paper's synthetic case: noiseless states around non-zero means that shift now and then."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag

from fedgc.core.arrays import Matrix, block_slices, spectral_radius
from fedgc.core.compiled import linear_recursion
from fedgc.core.messages import FedGCError
from fedgc.simulation.plants import LinearPlant, random_plant

# Evenly spaced on a log axis, and the last mean has most of the record to settle in.
_SHIFT_SHARES = (0.03, 0.1, 0.3)
_LINK_NORM = 0.3
_DYNAMICS, _LINKS, _MEANS, _NOISE, _INNOVATIONS = range(5)


@dataclass(frozen=True)
class ShiftingRecord:
    """The plant's Q is only the filters' tuning: at the true Q = 0 they would ignore the data."""

    plant: LinearPlant
    states: Matrix  # (rows, states)
    values: Matrix  # (rows, sensors)
    inputs: Matrix  # (rows, states), b


def shift_rows(rows: int, every: int | str = "auto") -> list[int]:
    """The first row of each new mean. `every` is a number of rows, auto for three, or never."""
    if isinstance(every, int):
        return list(range(every, rows - 1, every))
    return [round(share * rows) for share in _SHIFT_SHARES if every == "auto"]


def shifting_record(
    seed: int,
    processes: int,
    links: Sequence[tuple[int, int]],
    *,
    rows: int,
    states: int,
    sensors: int,
    sensor_noise: float,
    shift_every: int | str = "auto",
    process_noise: float = 0.0,
) -> ShiftingRecord:
    """Simulate ``h[t] = A h[t-1] + b[t] + w[t]`` and ``y[t] = C h[t] + v[t]``; C is orthonormal.

    A stable plant without noise comes to rest at zero, so an input b holds the first process, and
    any other that nothing drives, at a mean of norm 1. Each process and link has its own stream
    of draws: more sensors or more processes leave the dynamics of the others as they were.
    """
    if sensors < states:
        raise FedGCError(
            f"simulation.sensors is {sensors}, too few to show {states} states. "
            "Raise it, or lower simulation.states."
        )

    def stream(*purpose: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=purpose))

    own = [random_plant(stream(_DYNAMICS, m), [states], [sensors], []) for m in range(processes)]
    blocks = block_slices([states] * processes)
    A = block_diag(*(plant.A for plant in own))
    for source, target in links:
        link = stream(_LINKS, source, target).standard_normal((states, states))
        A[blocks[target], blocks[source]] = _LINK_NORM * link / np.linalg.norm(link, 2)
    if spectral_radius(A) >= 1:
        raise FedGCError("simulation.links: a loop makes the plant unstable. Remove a link of it.")
    C = block_diag(*(np.linalg.qr(plant.C).Q for plant in own))

    def noise(purpose: int, columns: int, variance: float) -> Matrix:
        draws = [stream(purpose, m).standard_normal((rows, columns)) for m in range(processes)]
        return np.sqrt(variance) * np.hstack(draws)

    stretch = np.searchsorted(shift_rows(rows, shift_every), np.arange(rows), side="right")
    inputs = np.zeros((rows, len(A)))
    for m in {0} | set(range(processes)) - {target for _, target in links}:
        means = stream(_MEANS, m).standard_normal((stretch[-1] + 1, states))
        means /= np.linalg.norm(means, axis=1, keepdims=True)
        inputs[:, blocks[m]] = (means - means @ own[m].A.T)[stretch]
    drive = inputs + noise(_INNOVATIONS, states, process_noise)
    drive[0] = np.linalg.solve(np.eye(len(A)) - A, inputs[0])
    path = linear_recursion(A, drive)
    Q, R = np.eye(len(A)), sensor_noise * np.eye(len(C))
    plant = LinearPlant(A, C, Q, R, (states,) * processes, (sensors,) * processes)
    return ShiftingRecord(plant, path, path @ C.T + noise(_NOISE, sensors, sensor_noise), inputs)
