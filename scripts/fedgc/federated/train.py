"""One client's share of FedGC. Given the Kalman states, it is independent of the others'.

FedGC's gradient descent, one step a sample, compiled.

How one process's budget is spread over FedGC's messages.

A Kalman state and θ carry every earlier sample, so one changed sample can change all later
messages. Each message is therefore charged in full, which protects the process's whole record.

FedGC with every message clipped and noisy. See docs/privacy.md.

Step sizes that keep FedGC stable, and what to say when the user's do not.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedgc.core.arrays import Indices, Matrix, Vector, block_slices, rows_with_a_past
from fedgc.core.compiled import compiled
from fedgc.core.messages import FedGCError
from fedgc.core.privacy import (
    GaussianMechanism,
    Noise,
    PrivacyBudget,
    noise_multiplier,
    system_noise,
)
from fedgc.federated.state_space import Model
from fedgc.settings import default


@dataclass(frozen=True)
class ClientProblem:
    """What process m trains on: d sensors, p states of its own and q of the other processes.

    Round k uses the row ``t = rounds[k]``: ``u = sensors[t-1]``, ``w = sensors[t]``,
    ``c = own_states[t-1]`` and ``h = other_states[t-1]``.
    """

    A: Matrix  # (p, p), the process's own block
    C: Matrix  # (d, p)
    sensors: Matrix  # (rows, d)
    own_states: Matrix  # (rows, p)
    other_states: Matrix  # (rows, q)
    rounds: Indices


@dataclass(frozen=True)
class Rates:
    client: float  # η1
    coupling: float  # η2
    server: float  # γ
    client_ridge: float = default("training", "client_ridge")  # λ_c
    server_ridge: float = default("training", "server_ridge")  # λ_s

    @property
    def decays(self) -> tuple[float, float]:
        """The factors by which the ridges shrink θ and Â in each round."""
        return 1.0 - 2 * self.client * self.client_ridge, 1.0 - 2 * self.server * self.server_ridge


@dataclass(frozen=True)
class Parameters:
    """θ, (p, d), and the client's row of Â, (p, q). A history has one more axis in front."""

    theta: Matrix
    A_hat: Matrix


@dataclass(frozen=True)
class MessageNoise:
    """What privacy does to the messages up to the server and down from it. The default is nothing.

    Each entry gets noise of a variance, and clipping counts as a constant gain.
    """

    up_variance: float = 0.0
    down_variance: float = 0.0
    up_gain: float = 1.0
    down_gain: float = 1.0


def zero_parameters(problem: ClientProblem) -> Parameters:
    d, p = problem.C.shape
    return Parameters(np.zeros((p, d)), np.zeros((p, problem.other_states.shape[1])))


def client_problem(
    model: Model,
    process: int,
    sensors: Matrix,
    states: Matrix,
    segment: Indices,
    max_rounds: int | None = None,
    inputs: Matrix | None = None,
) -> ClientProblem:
    """Set up a process from its own `sensors` and every client's Kalman `states`.

    A client that knows its `inputs` b predicts ``A c + b``, which is ``A (c + A⁻¹ b)``.
    """
    A, C, _, _ = model.local(process)
    own = model.states[process]
    own_states = states[:, own]
    if inputs is not None:
        # The steady state holds the last row, so its input stays.
        coming = np.vstack([inputs[1:, own], inputs[-1:, own]])
        own_states = own_states + np.linalg.solve(A, coming.T).T
    return ClientProblem(
        A=np.ascontiguousarray(A),
        C=np.ascontiguousarray(C),
        sensors=np.ascontiguousarray(sensors),
        own_states=own_states,
        other_states=np.ascontiguousarray(np.delete(states, own, axis=1)),
        rounds=rows_with_a_past(segment)[:max_rounds],
    )


def reference_row(model: Model, process: int) -> Matrix:
    """The model's off-diagonal blocks in the process's row, laid out like Â."""
    own = model.states[process]
    return np.delete(model.A[own], own, axis=1)


def log_spaced_rounds(rounds: int, count: int) -> Indices:
    """Up to `count` numbers of finished rounds, even on a log axis, from 1 to the last."""
    return np.unique(np.rint(np.geomspace(1, rounds, count)).astype(np.int64))


@dataclass(frozen=True)
class PrivateLine:
    """The private line between a client and the server, for one training. `train` writes to it.

    Attributes
    ----------
    bounds : (2,) the largest norm of a message up to the server, and of one down
    traffic : (rounds, 2, p) the noise for each message, to which the clipped message is added
    energy : (2, 2) for each direction, the sums of ``xᵀx`` and of ``xᵀ clip(x)`` over its messages
    """

    bounds: Vector
    traffic: Matrix
    energy: Matrix


def train(
    problem: ClientProblem,
    rates: Rates,
    checkpoints: Indices,
    start: Parameters | None = None,
    wire: PrivateLine | None = None,
) -> Parameters:
    """θ and Â after each of the rising numbers of rounds in `checkpoints`, from zero or `start`.

    With ``e = w - C A (c + θ u)`` and ``r = A θ u - Â h``, each round takes from the old values::

        θ ← (1 - 2 η1 λ_c) θ + (2 η1 (C A)ᵀ e - 2 η2 Aᵀ r) uᵀ
        Â ← (1 - 2 γ λ_s) Â + 2 γ r hᵀ

    Over a `wire`, the server gets ``θ u`` and the client gets r only clipped and with noise.
    """
    if wire and wire.traffic.shape != (len(problem.rounds), 2, len(problem.A)):
        raise ValueError("The wire needs noise for both messages of every round.")
    wire = wire or PrivateLine(np.empty(0), np.empty((0, 0, 0)), np.empty((0, 0)))
    start = start or zero_parameters(problem)
    theta, A_hat = _descend(
        problem.A,
        np.ascontiguousarray((problem.C @ problem.A).T),
        problem.sensors,
        problem.own_states,
        problem.other_states,
        problem.rounds,
        checkpoints,
        np.array(start.theta, dtype=float, order="C"),
        np.array(start.A_hat, dtype=float, order="C"),
        float(rates.client),
        float(rates.coupling),
        float(rates.server),
        *rates.decays,
        wire.bounds,
        wire.traffic,
        wire.energy,
    )
    return Parameters(theta, A_hat)


@compiled
def _descend(
    A: Matrix,
    B_transposed: Matrix,
    sensors: Matrix,
    own_states: Matrix,
    other_states: Matrix,
    rounds: Indices,
    checkpoints: Indices,
    theta: Matrix,
    A_hat: Matrix,
    eta1: float,
    eta2: float,
    gamma: float,
    client_decay: float,
    server_decay: float,
    bounds: Vector,
    traffic: Matrix,
    energy: Matrix,
) -> tuple[Matrix, Matrix]:
    (p, d), q = theta.shape, A_hat.shape[1]
    thetas, A_hats = np.empty((len(checkpoints), p, d)), np.empty((len(checkpoints), p, q))
    theta_u, client_residual, server_residual = np.empty(p), np.empty(d), np.empty(p)
    is_private, done = len(traffic) > 0, 0
    for checkpoint, stop in enumerate(checkpoints):
        for k in range(done, min(stop, len(rounds))):
            t = rounds[k]
            for i in range(d):
                client_residual[i] = sensors[t, i]
            for a in range(p):
                total = 0.0
                for i in range(d):
                    total += theta[a, i] * sensors[t - 1, i]
                theta_u[a] = total
                total += own_states[t - 1, a]
                for i in range(d):
                    client_residual[i] -= B_transposed[a, i] * total
            if is_private:
                _transmit(theta_u, bounds[0], traffic[k, 0], energy[0])
            for a in range(p):
                total = 0.0
                for b in range(p):
                    total += A[a, b] * theta_u[b]
                for j in range(q):
                    total -= A_hat[a, j] * other_states[t - 1, j]
                server_residual[a] = total
            for a in range(p):
                push = 2 * gamma * server_residual[a]
                for j in range(q):
                    A_hat[a, j] = server_decay * A_hat[a, j] + push * other_states[t - 1, j]
            if is_private:
                _transmit(server_residual, bounds[1], traffic[k, 1], energy[1])
            for a in range(p):
                total = 0.0
                for i in range(d):
                    total += B_transposed[a, i] * client_residual[i]
                push = 2 * eta1 * total
                for b in range(p):
                    push -= 2 * eta2 * A[b, a] * server_residual[b]
                for i in range(d):
                    theta[a, i] = client_decay * theta[a, i] + push * sensors[t - 1, i]
        done = stop
        for a in range(p):
            for i in range(d):
                thetas[checkpoint, a, i] = theta[a, i]
            for j in range(q):
                A_hats[checkpoint, a, j] = A_hat[a, j]
    return thetas, A_hats


@compiled
def _transmit(message: Vector, bound: float, noise: Vector, energy: Vector) -> None:
    """Clip the message and add the noise. Both arrays end up holding what arrives."""
    square = 0.0
    for a in range(len(message)):
        square += message[a] * message[a]
    scale = bound / max(np.sqrt(square), bound)
    energy[0] += square
    energy[1] += scale * square
    for a in range(len(message)):
        message[a] = noise[a] = scale * message[a] + noise[a]


@dataclass(frozen=True)
class Channels:
    rounds: int
    states: GaussianMechanism  # c, up in each round
    corrections: GaussianMechanism  # θ u, the augmented state less c, up in each round
    Gamma: GaussianMechanism  # Cov(c, c + θ u), up once
    Psi: GaussianMechanism  # Cov(vec θ, c + θ u), up once
    residuals: GaussianMechanism  # r, the server's gradient but for 2 Aᵀ, down each round

    @property
    def upward(self) -> dict[str, tuple[int, GaussianMechanism]]:
        """Everything that leaves the process, with the number of messages of each kind."""
        return {
            "states": (self.rounds, self.states),
            "corrections": (self.rounds, self.corrections),
            "Gamma": (1, self.Gamma),
            "Psi": (1, self.Psi),
        }


def fedgc_channels(budget: PrivacyBudget, sensors: int, states: int, rounds: int) -> Channels:
    """Give a third of the budget each to the states, the corrections and the cross-covariances.

    No bound depends on the data, only on their being standardised. The residuals are made from
    released messages and so cost the processes nothing. They get a whole budget of their own,
    which hides all that the server holds from the client that reads them.
    """
    single, bound = noise_multiplier(budget), budget.bound(sensors)
    stream = GaussianMechanism(bound, single * math.sqrt(3 * rounds))
    return Channels(
        rounds=rounds,
        states=stream,
        corrections=stream,
        Gamma=GaussianMechanism(bound * bound, single * math.sqrt(6)),
        Psi=GaussianMechanism(budget.bound(states) * bound, single * math.sqrt(6)),
        residuals=GaussianMechanism(bound, single * math.sqrt(rounds)),
    )


# Keeping θ of every round would take more memory than the record.
_COVARIANCE_ROUNDS = 1000


@dataclass(frozen=True)
class PrivateTraining:
    history: Parameters
    traffic: Matrix  # (rounds, 2, p), each message up and down as it arrived
    messages: MessageNoise
    cross_covariances: dict[str, Matrix]  # as released: Gamma, (p, p), and Psi, (p d, p)


def release_states(
    states: Matrix,
    state_dims: Sequence[int],
    rounds: Indices,
    channels: Sequence[Channels],
    noise: Noise = system_noise,
) -> Matrix:
    """Every client's Kalman states as the server gets them. Rows that no round uses are zero.

    All readers must share one release: the mean of several would have less noise.
    """
    released = np.zeros_like(states)
    for own, process in zip(block_slices(state_dims), channels, strict=True):
        released[rounds - 1, own] = process.states.send(states[rounds - 1, own], noise)
    return released


def train_privately(
    problem: ClientProblem,
    rates: Rates,
    checkpoints: Indices,
    channels: Channels,
    noise: Noise = system_noise,
    start: Parameters | None = None,
) -> PrivateTraining:
    """Train through the `channels`. The problem's `other_states` must be released ones."""
    rounds, up, down = len(problem.rounds), channels.corrections, channels.residuals
    if rounds > channels.rounds:
        raise ValueError("The budget was spread over fewer rounds than the training has.")
    traffic = noise((rounds, 2, len(problem.A))) * [[up.deviation], [down.deviation]]
    wire = PrivateLine(np.array([up.bound, down.bound]), traffic, np.zeros((2, 2)))
    sampled = np.arange(0, rounds, -(-rounds // _COVARIANCE_ROUNDS))
    stops = np.union1d(sampled, checkpoints)
    history = train(problem, rates, stops, start, wire)
    wanted = np.searchsorted(stops, checkpoints)

    theta, rows = history.theta[np.searchsorted(stops, sampled)], problem.rounds[sampled] - 1
    own = problem.own_states[rows]
    augmented = own + np.einsum("tai,ti->ta", theta, problem.sensors[rows])
    vec_theta = theta.transpose(0, 2, 1).reshape(len(rows), -1)
    gains = [passed / offered if offered else 1.0 for offered, passed in wire.energy]
    return PrivateTraining(
        Parameters(history.theta[wanted], history.A_hat[wanted]),
        traffic,
        MessageNoise(up.deviation**2, down.deviation**2, *gains),
        {
            "Gamma": _release_covariance(own, augmented, channels.Gamma, noise),
            "Psi": _release_covariance(vec_theta, augmented, channels.Psi, noise),
        },
    )


def _release_covariance(
    left: Matrix, right: Matrix, channel: GaussianMechanism, noise: Noise
) -> Matrix:
    covariance = (left - left.mean(axis=0)).T @ right / len(left)
    if not np.isfinite(covariance).all():
        # The training diverged, and the caller's error can name the rate.
        return np.full_like(covariance, np.nan)
    return channel.send(covariance.reshape(1, -1), noise).reshape(covariance.shape)


# Gaussian samples stay well below this ratio, so only a rare event gives the warning.
_STALLING_PEAK = 100.0
# Far above any stable run, and far below overflow.
_DIVERGED = 1e12
_TINY = 1e-12


def stable_rates(problem: ClientProblem, largest_noise: float) -> Rates:
    """Rates at which no single round overshoots, at any data noise up to `largest_noise`.

    They follow the largest sample: rates scaled by the mean one diverge on real plants.
    """
    B = problem.C @ problem.A
    curvature = np.linalg.eigvalsh(B.T @ B + problem.A.T @ problem.A)[-1]
    peak = _squared_norms(problem, problem.sensors).max()
    # Nearly white sensors have A near zero; a larger step would make the ridge overshoot.
    stiffness = max(curvature * (peak + largest_noise * (len(B) + 2)), 1.0)
    server_stiffness = max(_squared_norms(problem, problem.other_states).max(), 1.0)
    return Rates(1 / (4 * stiffness), 1 / (4 * stiffness), 1 / (4 * server_stiffness))


def chosen_rates(training: Mapping[str, Any], stable: Rates) -> Rates:
    """The rates of the `training` options, with the stable ones where they are None."""
    given = {name: training[f"{name}_rate"] for name in ("client", "coupling", "server")}
    return Rates(
        **{name: getattr(stable, name) if rate is None else rate for name, rate in given.items()},
        client_ridge=training["client_ridge"],
        server_ridge=training["server_ridge"],
    )


def stalling_warnings(problem: ClientProblem, process: str, columns: Sequence[str]) -> list[str]:
    """Say so if a rare event, such as a pump that switches once, sets the client's rate alone."""
    norms = _squared_norms(problem, problem.sensors)
    if (ratio := norms.max() / max(norms.mean(), _TINY)) < _STALLING_PEAK:
        return []
    column = columns[np.abs(problem.sensors[problem.rounds[norms.argmax()] - 1]).argmax()]
    return [
        f"One sample of {process} is {ratio:.0f} times the mean in squared norm, mostly through "
        f"{column}. It sets the automatic learning rate, so FedGC learns slowly. "
        f"Add {column} to reading.ignore_columns if that is a rare switch or a fault."
    ]


def check_bounded(results: Sequence[Matrix], rates: Rates, stable: Rates) -> None:
    """Refuse a training that diverged, naming the rate that is furthest above its stable value."""
    if all(np.all(np.abs(result) < _DIVERGED) for result in results):
        return
    excess = {
        "client_rate": (rates.client, stable.client),
        "coupling_rate": (rates.coupling, stable.coupling),
        "server_rate": (rates.server, stable.server),
        "client_ridge": (rates.client_ridge, 1 / (4 * stable.client)),
        "server_ridge": (rates.server_ridge, 1 / (4 * stable.server)),
    }
    name = max(excess, key=lambda name: excess[name][0] / excess[name][1])
    raise FedGCError(
        f"FedGC diverged. Lower training.{name} from {excess[name][0]:.3g} to "
        f"{excess[name][1]:.3g} or less."
    )


def _squared_norms(problem: ClientProblem, rows: Matrix) -> Vector:
    return np.einsum("ti,ti->t", rows, rows)[problem.rounds - 1]
