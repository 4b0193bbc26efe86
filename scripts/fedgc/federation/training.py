"""FedGC's gradient descent, one step a sample, compiled."""

import numpy as np

from fedgc.arrays import Indices, Matrix
from fedgc.compiled import compiled
from fedgc.federation.problem import ClientProblem, Parameters, Rates, zero_parameters


def train(
    problem: ClientProblem, rates: Rates, checkpoints: Indices, start: Parameters | None = None
) -> Parameters:
    """θ and Â after each of the rising numbers of rounds in `checkpoints`, from zero or `start`.

    With ``e = w - C A (c + θ u)`` and ``r = A θ u - Â h``, each round takes from the old values::

        θ ← (1 - 2 η1 λ_c) θ + (2 η1 (C A)ᵀ e - 2 η2 Aᵀ r) uᵀ
        Â ← (1 - 2 γ λ_s) Â + 2 γ r hᵀ
    """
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
        1.0 - 2 * rates.client * rates.client_ridge,
        1.0 - 2 * rates.server * rates.server_ridge,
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
) -> tuple[Matrix, Matrix]:
    (p, d), q = theta.shape, A_hat.shape[1]
    thetas, A_hats = np.empty((len(checkpoints), p, d)), np.empty((len(checkpoints), p, q))
    theta_u, client_residual, server_residual = np.empty(p), np.empty(d), np.empty(p)
    done = 0
    for checkpoint, stop in enumerate(checkpoints):
        for t in rounds[done:stop]:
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
            for a in range(p):
                total = 0.0
                for b in range(p):
                    total += A[a, b] * theta_u[b]
                for j in range(q):
                    total -= A_hat[a, j] * other_states[t - 1, j]
                server_residual[a] = total
            for a in range(p):
                total = 0.0
                for i in range(d):
                    total += B_transposed[a, i] * client_residual[i]
                push = 2 * eta1 * total
                for b in range(p):
                    push -= 2 * eta2 * A[b, a] * server_residual[b]
                for i in range(d):
                    theta[a, i] = client_decay * theta[a, i] + push * sensors[t - 1, i]
                push = 2 * gamma * server_residual[a]
                for j in range(q):
                    A_hat[a, j] = server_decay * A_hat[a, j] + push * other_states[t - 1, j]
        done = stop
        for a in range(p):
            for i in range(d):
                thetas[checkpoint, a, i] = theta[a, i]
            for j in range(q):
                A_hats[checkpoint, a, j] = A_hat[a, j]
    return thetas, A_hats
