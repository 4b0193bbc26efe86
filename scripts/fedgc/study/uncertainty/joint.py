"""The covariance recursion in its joint form, which also gives the cross-covariances.

The parameters are one vector, ``x = [vec θ; vec Â]`` by columns, and a round is ``x ← F x + b``.
The equations are in docs/equations.md. Unlike the fast form, this one takes any C.
"""

from dataclasses import dataclass, replace

import numpy as np

from fedgc.core.arrays import Indices, Matrix, Vector
from fedgc.study.training.problem import ClientProblem, Rates
from fedgc.study.uncertainty.sources import Variances


@dataclass(frozen=True)
class JointMoments:
    """Of x, with n = p (d + q) entries, after some round."""

    mean: Vector  # μ, (n,)
    P: Matrix  # Var x, (n, n)
    Omega: Matrix  # Cov(x, y) for that round's target y, (n, d)
    with_regressor: Matrix  # Cov(x, u) for that round's regressor u, (n, d)


def kron(left: Matrix, right: Matrix) -> Matrix:
    """The Kronecker product of two matrices, five times quicker than numpy's on small ones."""
    product = left[:, None, :, None] * right[None, :, None, :]
    return product.reshape(len(left) * len(right), -1)


def unstack(mean: Vector, problem: ClientProblem) -> tuple[Matrix, Matrix]:
    """θ and Â from x."""
    d, p = problem.C.shape
    columns = mean.reshape(-1, p).T
    return columns[:, :d], columns[:, d:]


def column_covariance(P: Matrix, problem: ClientProblem) -> Matrix:
    """``S = Σ_j Cov(θ[:, j])``, so that noise of variance s in u adds s S to Var(θ u)."""
    d, p = problem.C.shape
    return np.einsum("jajb->ab", P[: p * d, : p * d].reshape(d, p, d, p))


class Round:
    """The round whose target is `row`, when each sample has noise of covariance ``s I``.

    Attributes
    ----------
    F, b : the step of the mean, ``μ ← F μ + b``; F is averaged over the noise
    J_w : ∂x'/∂w
    """

    def __init__(self, problem: ClientProblem, rates: Rates, s: float, row: int) -> None:
        (d, p), A = problem.C.shape, problem.A
        u, h = problem.sensors[row - 1, :, None], problem.other_states[row - 1, :, None]
        B = problem.C @ A
        self._problem, self._s, self._u, self._own = problem, s, u, slice(0, p * d)
        self._step_of_target = 2 * rates.client * B.T
        self._K = K = self._step_of_target @ B + 2 * rates.coupling * A.T @ A
        self._drive = self._step_of_target @ (
            problem.sensors[row] - B @ problem.own_states[row - 1]
        )
        # W takes a change of θ u to the change of x, and V takes x to the push that θ gets along u.
        self._W = np.vstack([-kron(u, K), kron(2 * rates.server * h, A)])
        self._V = np.hstack([-kron(u.T, K), kron(2 * rates.coupling * h.T, A.T)])

        client_decay = rates.decays[0] * np.eye(p) - s * K
        server_decay = rates.decays[1] * np.eye(len(h))
        server_step = kron(server_decay - 2 * rates.server * h @ h.T, np.eye(p))
        self.F = np.vstack(
            [kron(u, self._V), np.hstack([kron(u.T, self._W[p * d :]), server_step])]
        )
        self.F[self._own, self._own] += kron(np.eye(d), client_decay)
        self.b, self.J_w = np.zeros(len(self.F)), np.zeros((len(self.F), d))
        self.b[self._own] = (u * self._drive).ravel()
        self.J_w[self._own] = kron(u, self._step_of_target)

    def from_noise(self, mean: Vector, Omega: Matrix) -> tuple[Matrix, Matrix]:
        """What the noise adds to P at the parameters' mean (the J terms and N), and Cov(x', u)."""
        s, identity = self._s, np.eye(len(self._u))
        theta, _ = unstack(mean, self._problem)
        J_u = self._W @ theta
        J_u[self._own] += kron(identity, (self._drive + self._V @ mean)[:, None])
        # The same draw was the last round's target, so it is already in x.
        inherited = self.F @ Omega
        carried = inherited @ J_u.T
        added = s * (J_u @ J_u.T + self.J_w @ self.J_w.T) + carried + carried.T
        G = self._K @ theta
        products = kron(identity, self._step_of_target @ self._step_of_target.T + G @ G.T)
        crossed = np.einsum("aj,bi->iajb", G, G).reshape(products.shape)
        added[self._own, self._own] += s * s * (products + crossed)
        return added, inherited + s * J_u

    def from_spread(self, P: Matrix) -> Matrix:
        """M: what the noise adds to P by multiplying the parameters' own spread."""
        s, K, S = self._s, self._K, column_covariance(P, self._problem)
        added = s * self._W @ S @ self._W.T
        push = s * self._V @ P @ self._V.T + s * s * K @ S @ K
        added[self._own, self._own] += kron(np.eye(len(self._u)), push)
        return added

    def advance(self, now: JointMoments) -> JointMoments:
        added, with_regressor = self.from_noise(now.mean, now.Omega)
        P = self.F @ now.P @ self.F.T + added + self.from_spread(now.P)
        return JointMoments(self.F @ now.mean + self.b, P, self._s * self.J_w, with_regressor)


def propagate_joint(
    problem: ClientProblem, rates: Rates, variances: Variances, checkpoints: Indices
) -> list[JointMoments]:
    """The moments after each of the rising numbers of rounds, from a prior mean of zero."""
    (d, p), q = problem.C.shape, problem.other_states.shape[1]
    prior = np.repeat([variances.client_prior, variances.server_prior], [p * d, p * q])
    uncorrelated = np.zeros((len(prior), d))
    now = JointMoments(np.zeros(len(prior)), np.diag(prior), uncorrelated, uncorrelated)
    history, done, last_row = [], 0, -1
    for stop in checkpoints:
        for row in problem.rounds[done:stop]:
            if row != last_row + 1:
                now = replace(now, Omega=uncorrelated)
            now, last_row = Round(problem, rates, variances.data_noise, row).advance(now), row
        history.append(now)
        done = stop
    return history
