"""The paper's eight covariances, from the joint moments.

After a round whose target was y, the client's next message is ``h_a = c + θ y``, and the server's
answer is ``g = 2 Aᵀ (A (h_a - c) - Â h)``.
"""

import numpy as np

from fedgc.core.arrays import Matrix
from fedgc.study.training.problem import ClientProblem, Rates
from fedgc.study.uncertainty.joint import JointMoments, column_covariance, kron, unstack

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
