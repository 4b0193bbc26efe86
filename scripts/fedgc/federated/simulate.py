"""Random linear plants with chosen links, and records drawn from them.

The paper's synthetic case: noiseless states around non-zero means that shift now and then.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag, solve_discrete_lyapunov

from fedgc.core.arrays import Matrix, block_slices, spectral_radius
from fedgc.core.compiled import linear_recursion
from fedgc.core.messages import FedGCError

# A state with much less memory could not be told from sensor noise.
_SMALLEST_POLE = 0.4
# A chain of slow processes can be stable and still amplify until rounding hides its innovations.
_LARGEST_STATE_VARIANCE = 1e6
# It only ends the search where the links allow no stable plant.
_DRAWS = 1000


@dataclass(frozen=True)
class LinearPlant:
    """``h[t] = A h[t-1] + w[t]`` and ``y[t] = C h[t] + v[t]``, with Var w = Q and Var v = R."""

    A: Matrix
    C: Matrix
    Q: Matrix
    R: Matrix
    state_dims: tuple[int, ...]
    sensor_dims: tuple[int, ...]

    @property
    def state_covariance(self) -> Matrix:
        return solve_discrete_lyapunov(self.A, self.Q)


def random_plant(
    rng: np.random.Generator,
    state_dims: Sequence[int],
    sensor_dims: Sequence[int],
    links: Sequence[tuple[int, int]],
    *,
    link_norm: float = 0.3,
    largest_pole: float = 0.9,
    sensor_noise: float = 0.1,
) -> LinearPlant:
    """Draw a stable plant in which only the (source, target) pairs in `links` are coupled.

    States have innovations of variance 1, and sensors have noise of variance `sensor_noise`. Each
    process's own poles have moduli between 0.4 and `largest_pole`.
    """
    states = block_slices(state_dims)
    for _ in range(_DRAWS):
        A = block_diag(*(_own_dynamics(rng, size, largest_pole) for size in state_dims))
        for source, target in links:
            block = rng.standard_normal((state_dims[target], state_dims[source]))
            A[states[target], states[source]] = link_norm * block / np.linalg.norm(block, 2)
        C = block_diag(*map(rng.standard_normal, zip(sensor_dims, state_dims, strict=True)))
        Q, R = np.eye(len(A)), sensor_noise * np.eye(len(C))
        plant = LinearPlant(A, C, Q, R, tuple(state_dims), tuple(sensor_dims))
        if spectral_radius(A) < 1 and plant.state_covariance.max() <= _LARGEST_STATE_VARIANCE:
            return plant
    raise FedGCError(
        f"None of {_DRAWS} random plants with these links was stable. Weaken or remove links."
    )


def _own_dynamics(rng: np.random.Generator, size: int, largest_pole: float) -> Matrix:
    """Real poles and damped oscillations, in a random orthonormal basis."""
    modes: list[Matrix] = []
    while (left := size - sum(map(len, modes))) > 0:
        modulus = rng.uniform(_SMALLEST_POLE, largest_pole)
        if left > 1 and rng.random() < 0.5:
            angle = rng.uniform(0.1, 1.0)
            cos, sin = np.cos(angle), np.sin(angle)
            modes.append(modulus * np.array([[cos, -sin], [sin, cos]]))
        else:
            modes.append(np.array([[modulus]]))
    basis = np.linalg.qr(rng.standard_normal((size, size))).Q
    return basis @ block_diag(*modes) @ basis.T


def simulate(plant: LinearPlant, rows: int, rng: np.random.Generator) -> Matrix:
    """A stationary record of shape (rows, sensors), with Gaussian noise."""
    drive = rng.standard_normal((rows, len(plant.A)))
    first = np.linalg.cholesky(plant.state_covariance) @ drive[0]
    drive = drive @ np.linalg.cholesky(plant.Q).T
    drive[0] = first
    noise = rng.standard_normal((rows, len(plant.C))) * np.sqrt(np.diag(plant.R))
    return linear_recursion(plant.A, drive) @ plant.C.T + noise


def upset_response(plant: LinearPlant, rows: int, during: slice, size: float = 10.0) -> Matrix:
    """What the sensors add when the first process is pushed, the way that it passes on most."""
    own, drive = plant.state_dims[0], np.zeros((rows, len(plant.A)))
    passed_on = np.linalg.inv(np.eye(len(plant.A)) - plant.A)[own:, :own]
    drive[during, :own] = size * np.linalg.svd(passed_on).Vh[0]
    return linear_recursion(plant.A, drive) @ plant.C.T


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
