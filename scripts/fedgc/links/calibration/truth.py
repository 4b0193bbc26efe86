"""What the estimator should find in a simulated plant, worked out from its matrices alone."""

import numpy as np
from scipy.linalg import block_diag

from fedgc.core.arrays import Matrix, block_slices
from fedgc.simulation.networks import Network


def true_strength(network: Network, source: int, target: int) -> float:
    """``1 - det Q / det(Q + E)``, with Q the error in predicting the target's measured states."""
    plant, delay, size = network.plant, network.case.delay, len(network.plant.A)
    whole, states = network.companion, block_slices(plant.state_dims)
    noise = np.linalg.inv(plant.C.T @ np.linalg.solve(plant.R, plant.C))
    # The regressors are every process at lag 1, and the target's own sources at the delay.
    owner = np.tile(np.repeat(np.arange(len(states)), plant.state_dims), delay)
    lag = np.repeat(np.arange(1, delay + 1), size)
    drives = np.isin(owner, [n for n, m in network.links if m == target])
    used = (lag == 1) | (drives & (lag == delay))
    row, own = whole.A[states[target]], owner[used] == source
    precision = np.linalg.inv(whole.state_covariance[np.ix_(used, used)])
    effect = row[:, used][:, own]
    E = effect @ np.linalg.solve(precision[np.ix_(own, own)], effect.T)

    error = np.hstack([np.eye(size)[states[target]], -row])
    apart = np.abs(np.subtract.outer(np.arange(delay + 1), np.arange(delay + 1)))
    noises = np.kron(network.case.noise_memory**apart, noise)
    Q = plant.Q[states[target], states[target]] + error @ noises @ error.T
    return float(1 - np.linalg.det(Q) / np.linalg.det(Q + E))


def block_errors(network: Network, estimate: Matrix, bases: list[Matrix]) -> list[float]:
    """Each link's error over its norm, after bringing an estimate of A into the true basis.

    ``bases[m]`` takes process m's true states to the estimated ones.
    """
    states, change = block_slices(network.plant.state_dims), block_diag(*bases)
    aligned = np.linalg.pinv(change) @ estimate @ change
    blocks = [(states[target], states[source]) for source, target in network.links]
    A = network.plant.A
    return [float(np.linalg.norm((aligned - A)[b]) / np.linalg.norm(A[b])) for b in blocks]
