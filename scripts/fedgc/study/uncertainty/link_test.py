"""A Wald test of each block of Â against FedGC's own covariance."""

from collections.abc import Sequence

import numpy as np
from scipy.special import chdtrc

from fedgc.core.arrays import Matrix
from fedgc.study.training.problem import ClientProblem, Rates
from fedgc.study.uncertainty.propagation import propagate
from fedgc.study.uncertainty.sources import Variances


def link_p_values(
    problem: ClientProblem, rates: Rates, A_hat: Matrix, blocks: Sequence[slice], data_noise: float
) -> list[float]:
    """For each block of columns of the last Â, the χ² tail of its distance from zero.

    The training starts from zero, so the priors add nothing. The fast form gives the covariance
    within each row of UᵀÂ and not between rows, which leaves the statistic's mean as it is.
    """
    last = np.array([len(problem.rounds)])
    covariances = propagate(problem, rates, Variances(data_noise, 0.0, 0.0), last).row_covariances
    assert covariances is not None
    rows = np.linalg.svd(problem.A).U.T @ A_hat
    p_values = []
    for own in blocks:
        whitened = np.linalg.solve(covariances[:, own, own], rows[:, own, None])[..., 0]
        p_values.append(float(chdtrc(whitened.size, np.sum(rows[:, own] * whitened))))
    return p_values
