"""The sources of FedGC's uncertainty, and the moments that they lead to."""

from dataclasses import dataclass

from fedgc.core.arrays import Matrix
from fedgc.study.training.problem import Parameters


@dataclass(frozen=True)
class Variances:
    """Of the noise on each sample (Σ_y), and of each entry of the first θ (Σ_θ) and Â (Σ_A)."""

    data_noise: float
    client_prior: float
    server_prior: float


@dataclass(frozen=True)
class Moments:
    """The parameters' distribution at each checkpoint.

    The variances are summed down each column, so a block's trace is a sum over its columns.
    """

    mean: Parameters
    theta_variance: Matrix  # (checkpoints, d)
    A_hat_variance: Matrix  # (checkpoints, q)
    # (p, q, q): at the last checkpoint, the covariance of each row of UᵀÂ, for A = U Σ Zᵀ
    row_covariances: Matrix | None = None
    # (checkpoints, q): E (Â - reference)², averaged over the rounds since the checkpoint before
    interval_squares: Matrix | None = None
