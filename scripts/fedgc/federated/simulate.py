"""Simulate linear plants whose links are known.

`random_plant` draws a stable state-space model with chosen links, and `simulate` draws a stationary
record from it::

    h[t] = A h[t-1] + w[t]        Var w = Q
    y[t] = C h[t] + v[t]          Var v = R

`simulate_shifting_means` simulates the synthetic case of the FedGC paper (assumption A5 and
section 8.1). There the states have no noise, and an input holds them at non-zero means that shift
at given rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag, solve_discrete_lyapunov

from fedgc.core.arrays import Matrix, block_slices, spectral_radius
from fedgc.core.compiled import linear_recursion
from fedgc.core.messages import FedGCError

# A state with a much smaller pole could not be told from sensor noise.
_SMALLEST_POLE = 0.4
# A chain of slow processes can be stable and still amplify until rounding hides its innovations.
_LARGEST_STATE_VARIANCE = 1e6
# This ends the search if the requested links allow no stable plant.
_MAX_DRAWS = 1000

# The automatic shifts of the mean, as shares of the record. They are evenly spaced on a log axis,
# and leave most of the record for FedGC to settle after the last one.
_SHIFT_SHARES = (0.03, 0.1, 0.3)
# The spectral norm of each link's block in the synthetic case.
_LINK_NORM = 0.3
# Keys of the independent random streams in the synthetic case.
_DYNAMICS, _LINKS, _MEANS, _NOISE, _INNOVATIONS = range(5)


@dataclass(frozen=True)
class LinearPlant:
    """The true matrices of a simulated plant, and each process's counts of states and sensors."""

    A: Matrix
    C: Matrix
    Q: Matrix
    R: Matrix
    state_dims: tuple[int, ...]
    sensor_dims: tuple[int, ...]

    @property
    def state_covariance(self) -> Matrix:
        """The stationary covariance of the states, which solves ``P = A P Aᵀ + Q``."""
        return solve_discrete_lyapunov(self.A, self.Q)


@dataclass(frozen=True)
class ShiftingRecord:
    """A record of the synthetic case, with its plant, true states and inputs.

    The plant's Q only tunes the Kalman filters. With the true Q = 0 they would ignore the data.
    """

    plant: LinearPlant
    states: Matrix  # (rows, states)
    values: Matrix  # (rows, sensors)
    inputs: Matrix  # (rows, states), b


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

    Each link's block has the spectral norm `link_norm`. Each process's own poles have moduli
    between 0.4 and `largest_pole`. The process noise has variance 1, and the sensor noise has
    variance `sensor_noise`.
    """
    states = block_slices(state_dims)
    for _ in range(_MAX_DRAWS):
        A = block_diag(*(_random_dynamics(rng, size, largest_pole) for size in state_dims))
        for source, target in links:
            block = rng.standard_normal((state_dims[target], state_dims[source]))
            A[states[target], states[source]] = link_norm * block / np.linalg.norm(block, 2)
        C = block_diag(*map(rng.standard_normal, zip(sensor_dims, state_dims, strict=True)))
        Q = np.eye(len(A))
        R = sensor_noise * np.eye(len(C))
        plant = LinearPlant(A, C, Q, R, tuple(state_dims), tuple(sensor_dims))
        if spectral_radius(A) < 1 and plant.state_covariance.max() <= _LARGEST_STATE_VARIANCE:
            return plant
    raise FedGCError(
        f"None of {_MAX_DRAWS} random plants with these links was stable. Weaken or remove links."
    )


def simulate(plant: LinearPlant, rows: int, rng: np.random.Generator) -> Matrix:
    """Draw a stationary record of shape (rows, sensors), with Gaussian noise."""
    drive = rng.standard_normal((rows, len(plant.A)))
    first = np.linalg.cholesky(plant.state_covariance) @ drive[0]
    drive = drive @ np.linalg.cholesky(plant.Q).T
    drive[0] = first
    noise = rng.standard_normal((rows, len(plant.C))) * np.sqrt(np.diag(plant.R))
    return linear_recursion(plant.A, drive) @ plant.C.T + noise


def fault_response(plant: LinearPlant, rows: int, during: slice, size: float = 10.0) -> Matrix:
    """Return what a fault in the first process adds to the sensors, as (rows, sensors).

    The fault is a constant input of norm `size` in the rows `during`. Its direction is the one with
    the largest steady-state effect on the other processes.
    """
    own = plant.state_dims[0]
    drive = np.zeros((rows, len(plant.A)))
    steady_gain = np.linalg.inv(np.eye(len(plant.A)) - plant.A)[own:, :own]
    drive[during, :own] = size * np.linalg.svd(steady_gain).Vh[0]
    return linear_recursion(plant.A, drive) @ plant.C.T


def shift_rows(rows: int, every: int | str = "auto") -> list[int]:
    """List the rows at which the mean shifts.

    `every` is a number of rows, ``"auto"`` for three shifts, or ``"never"``.
    """
    if isinstance(every, int):
        return list(range(every, rows - 1, every))
    return [round(share * rows) for share in _SHIFT_SHARES if every == "auto"]


def simulate_shifting_means(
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
    """Simulate ``h[t] = A h[t-1] + b[t] + w[t]`` and ``y[t] = C h[t] + v[t]``, with C orthonormal.

    A stable plant without noise comes to rest at zero. So an input b holds the first process, and
    any other that nothing drives, at a mean of norm 1. That mean is drawn again at each shift.

    `states` and `sensors` are counts for each process, and the two noises are variances. Each
    process and link has its own random stream, so adding sensors or processes leaves the dynamics
    of the others unchanged.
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

    mean_index = np.searchsorted(shift_rows(rows, shift_every), np.arange(rows), side="right")
    inputs = np.zeros((rows, len(A)))
    for m in {0} | set(range(processes)) - {target for _, target in links}:
        means = stream(_MEANS, m).standard_normal((mean_index[-1] + 1, states))
        means /= np.linalg.norm(means, axis=1, keepdims=True)
        inputs[:, blocks[m]] = (means - means @ own[m].A.T)[mean_index]
    drive = inputs + noise(_INNOVATIONS, states, process_noise)
    drive[0] = np.linalg.solve(np.eye(len(A)) - A, inputs[0])
    path = linear_recursion(A, drive)
    Q = np.eye(len(A))
    R = sensor_noise * np.eye(len(C))
    plant = LinearPlant(A, C, Q, R, (states,) * processes, (sensors,) * processes)
    return ShiftingRecord(plant, path, path @ C.T + noise(_NOISE, sensors, sensor_noise), inputs)


def _random_dynamics(rng: np.random.Generator, size: int, largest_pole: float) -> Matrix:
    """Draw one process's block of A: real poles and damped oscillations, in a random basis."""
    modes: list[Matrix] = []
    left = size
    while left > 0:
        modulus = rng.uniform(_SMALLEST_POLE, largest_pole)
        if left > 1 and rng.random() < 0.5:
            angle = rng.uniform(0.1, 1.0)
            cos = np.cos(angle)
            sin = np.sin(angle)
            modes.append(modulus * np.array([[cos, -sin], [sin, cos]]))
        else:
            modes.append(np.array([[modulus]]))
        left -= len(modes[-1])
    basis = np.linalg.qr(rng.standard_normal((size, size))).Q
    return basis @ block_diag(*modes) @ basis.T
