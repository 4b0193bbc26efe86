"""One client's share of FedGC. Given the Kalman states, it is independent of the others'."""

from dataclasses import dataclass

import numpy as np

from fedgc.core.arrays import Indices, Matrix, rows_with_a_past
from fedgc.settings import default
from fedgc.study.identification.model import Model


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
