"""The covariance recursion in its joint form, which also gives the cross-covariances.

The parameters are one vector, ``x = [vec θ; vec Â]`` by columns, and a round is ``x ← F x + b``.
The equations are in docs/equations.md. Unlike the fast form, this one takes any C.

The paper's eight covariances, from the joint moments.

After a round whose target was y, the client's next message is ``h_a = c + θ y``, and the server's
answer is ``g = 2 Aᵀ (A (h_a - c) - Â h)``.

The same moments as the recursion gives, measured on many real trainings.

Where the recursion ends if the data stay at their last values, and whether it ends at all.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import solve_discrete_lyapunov

from fedgc.core.arrays import Indices, Matrix, Vector, spectral_radius
from fedgc.federated.covariance import Moments, Variances
from fedgc.federated.train import ClientProblem, Parameters, Rates, train, zero_parameters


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


# Each is the covariance of a pair of variables; θ and Â are stacked by columns.
PAIRS = {
    "Sigma_theta": ("theta", "theta"),
    "Sigma_A": ("A_hat", "A_hat"),
    "Sigma_h": ("h_a", "h_a"),
    "Var_g": ("g", "g"),
    "Omega": ("theta", "y"),
    "Lambda": ("theta", "h_a"),
    "Gamma": ("A_hat", "h_a"),
    "Psi": ("A_hat", "theta"),
}


def covariances(
    problem: ClientProblem, rates: Rates, moments: JointMoments, data_noise: float, row: int
) -> dict[str, Matrix]:
    """Every covariance in `PAIRS`, after the round whose target is `row`."""
    (d, p), A, P = problem.C.shape, problem.A, moments.P
    own, server = slice(0, p * d), slice(p * d, None)
    theta, _ = unstack(moments.mean, problem)
    times_y = kron(problem.sensors[row, None], np.eye(p))
    times_h = kron(problem.other_states[row, None], np.eye(p))
    Omega = moments.Omega[own]

    with_state = P[:, own] @ times_y.T + moments.Omega @ theta.T
    # θ y is a product of two random factors, whose variance Isserlis's theorem gives.
    by_sensor = Omega.reshape(d, p, d)
    product = data_noise * column_covariance(P, problem)
    product += np.einsum("jak,kbj->ab", by_sensor, by_sensor)
    Sigma_h = (
        times_y @ with_state[own] + theta @ (Omega.T @ times_y.T + data_noise * theta.T) + product
    )

    # θ is not Gaussian: its last step held ``step ε uᵀ``, for y's noise ε and a noisy u.
    step = 2 * rates.client * (problem.C @ A).T
    with_u = data_noise * moments.with_regressor
    skew = np.einsum("aj,jbi->iab", step, with_u[own].reshape(d, p, d)).reshape(p * d, p)
    with_state += with_u @ step.T
    with_state[own] += skew
    skewed = times_y @ (with_u[own] @ step.T + skew)
    Sigma_h += skewed + skewed.T + 2 * data_noise**3 * step @ step.T
    Lambda, Gamma = with_state[own], with_state[server]

    shared = times_h @ Gamma @ A.T
    residual = A @ Sigma_h @ A.T + times_h @ P[server, server] @ times_h.T - shared - shared.T
    return {
        "Sigma_theta": P[own, own],
        "Sigma_A": P[server, server],
        "Sigma_h": Sigma_h,
        "Var_g": 4 * A.T @ residual @ A,
        "Omega": Omega,
        "Lambda": Lambda,
        "Gamma": Gamma,
        "Psi": P[server, own],
    }


def size_of(name: str, covariance: Matrix) -> float:
    """One number for a figure: a variance's trace, or a cross-covariance's Frobenius norm."""
    first, second = PAIRS[name]
    return float(np.trace(covariance) if first == second else np.linalg.norm(covariance))


def ensemble_moments(
    problem: ClientProblem,
    rates: Rates,
    variances: Variances,
    checkpoints: Indices,
    members: int,
    rng: np.random.Generator,
) -> Moments:
    """Train `members` times, each from a drawn start and with fresh noise on the sensors."""
    runs = [run for _, run in _trainings(problem, rates, variances, checkpoints, members, rng)]
    theta, A_hat = np.stack([run.theta for run in runs]), np.stack([run.A_hat for run in runs])
    return Moments(
        Parameters(theta.mean(axis=0), A_hat.mean(axis=0)),
        theta.var(axis=0, ddof=1).sum(axis=1),
        A_hat.var(axis=0, ddof=1).sum(axis=1),
    )


def ensemble_draws(
    problem: ClientProblem,
    rates: Rates,
    variances: Variances,
    checkpoints: Indices,
    members: int,
    rng: np.random.Generator,
) -> dict[str, Matrix]:
    """Each variable of `covariances.PAIRS` in each training, as (checkpoints, members, entries)."""
    draws = [
        training_variables(noisy, run, checkpoints)
        for noisy, run in _trainings(problem, rates, variances, checkpoints, members, rng)
    ]
    return {name: np.stack([draw[name] for draw in draws], axis=1) for name in draws[0]}


def training_variables(
    problem: ClientProblem, run: Parameters, checkpoints: Indices
) -> dict[str, Matrix]:
    """One training's parameters, data and next messages, each as (checkpoints, entries)."""
    rows = problem.rounds[checkpoints - 1]
    y = problem.sensors[rows]
    added = np.matvec(run.theta, y)
    residual = added @ problem.A.T - np.matvec(run.A_hat, problem.other_states[rows])
    return {
        "theta": run.theta.mT.reshape(len(rows), -1),
        "A_hat": run.A_hat.mT.reshape(len(rows), -1),
        "y": y,
        "h_a": problem.own_states[rows] + added,
        "g": 2 * residual @ problem.A,
    }


def sample_covariance(first: Matrix, second: Matrix) -> tuple[Matrix, float]:
    """Of two (members, entries) arrays, with its expected Monte Carlo error in Frobenius norm."""
    members = len(first)
    first, second = first - first.mean(axis=0), second - second.mean(axis=0)
    covariance = first.T @ second / members
    spread = np.mean(np.vecdot(first, first) * np.vecdot(second, second)) - np.sum(covariance**2)
    return covariance * members / (members - 1), float(np.sqrt(max(spread, 0) / members))


def sample_trace(draws: Matrix) -> tuple[float, float]:
    """The trace of the covariance of a (members, entries) array, and its standard error."""
    squares = np.sum((draws - draws.mean(axis=0)) ** 2, axis=1)
    return float(squares.sum() / (len(draws) - 1)), float(squares.std() / np.sqrt(len(draws)))


def _trainings(
    problem: ClientProblem,
    rates: Rates,
    variances: Variances,
    checkpoints: Indices,
    members: int,
    rng: np.random.Generator,
) -> Iterator[tuple[ClientProblem, Parameters]]:
    zero = zero_parameters(problem)
    for _ in range(members):
        noise = np.sqrt(variances.data_noise) * rng.standard_normal(problem.sensors.shape)
        noisy = replace(problem, sensors=problem.sensors + noise)
        start = Parameters(
            rng.normal(zero.theta, np.sqrt(variances.client_prior)),
            rng.normal(zero.A_hat, np.sqrt(variances.server_prior)),
        )
        yield noisy, train(noisy, rates, checkpoints, start)


# An eigenvalue of exactly 1 comes out of the solver on either side of it.
_ROUNDING = 1e-12
# The parts shrink geometrically. These reach a ratio of about 0.96, and a slower sum is given up.
_TOLERANCE = 1e-9
_MOST_PASSES = 500


@dataclass(frozen=True)
class SteadyState:
    """
    Attributes
    ----------
    radius : ρ(F̄), which must be under 1
    client_radius, server_radius : the paper's ρ(H) and ρ(D), of F̄'s two diagonal blocks
    moments : None if there is no steady state
    """

    radius: float
    client_radius: float
    server_radius: float
    moments: JointMoments | None


def contracts(radius: float) -> bool:
    return radius < 1 - _ROUNDING


def held(problem: ClientProblem, rounds: int) -> ClientProblem:
    """So many rounds in which u, w, c and h all stay as they are in the last round's row."""

    def repeated(rows: Matrix) -> Matrix:
        return np.tile(rows[problem.rounds[-1]], (rounds + 1, 1))

    return replace(
        problem,
        sensors=repeated(problem.sensors),
        own_states=repeated(problem.own_states),
        other_states=repeated(problem.other_states),
        rounds=np.arange(1, rounds + 1),
    )


def steady_state(problem: ClientProblem, rates: Rates, data_noise: float) -> SteadyState:
    """The fixed point of the recursion on the `held` problem. No prior enters it."""
    step = Round(held(problem, 1), rates, data_noise, row=1)
    split = problem.C.size
    radius = spectral_radius(step.F)
    return SteadyState(
        radius,
        spectral_radius(step.F[:split, :split]),
        spectral_radius(step.F[split:, split:]),
        _fixed_point(step, data_noise) if contracts(radius) else None,
    )


def _fixed_point(step: Round, data_noise: float) -> JointMoments | None:
    """Sum Lyapunov solutions: the noise's own, then what each part adds through M in its turn.

    The parts grow if the mean is stable but the variance is not.
    """
    mean = np.linalg.solve(np.eye(len(step.F)) - step.F, step.b)
    Omega = data_noise * step.J_w
    added, with_regressor = step.from_noise(mean, Omega)
    P = part = solve_discrete_lyapunov(step.F, added)
    first = np.trace(P)
    for _ in range(_MOST_PASSES):
        if np.trace(part) <= _TOLERANCE * first:
            return JointMoments(mean, (P + P.T) / 2, Omega, with_regressor)
        if np.trace(part) > first / _TOLERANCE:
            break
        part = solve_discrete_lyapunov(step.F, step.from_spread(part))
        P = P + part
    return None
