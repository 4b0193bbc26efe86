"""The part of a site's message that the server can use."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import chdtri

from fedgc.core.arrays import Indices, Matrix, Vector
from fedgc.core.regression import NEGLIGIBLE, white_innovations, whitening
from fedgc.links.message import StateMessage

# Two lags predict a sinusoid or a ramp exactly.
_CYCLE_LAGS = 2


@dataclass(frozen=True)
class UsableStates:
    """The part of a message that can carry a link, in a basis of unit covariance."""

    values: Matrix
    basis: Matrix  # from the states as they were sent
    noise: Matrix
    noise_errors: Matrix
    added: Matrix  # the covariance of the noise added for privacy
    loadings: Matrix
    unexplained: Vector  # each sensor's variance outside the states

    @property
    def order(self) -> int:
        return self.values.shape[1]

    @property
    def knows_its_noise(self) -> bool:
        return len(self.noise_errors) > 0

    def with_unknown_noise(self) -> Self:
        """Only the noise that was added for privacy is still certain."""
        return replace(self, noise=self.added[None], noise_errors=self.noise_errors[:0, :1])

    def shown(self, part: Matrix, whole: Matrix) -> Vector:
        """For each sensor, the share that one covariance of the states is of another."""
        of_part, of_whole = (
            np.sum(self.loadings @ x * self.loadings, axis=1) for x in (part, whole)
        )
        return np.clip(of_part / (of_whole + self.unexplained), 0, 1)


def usable_states(
    message: StateMessage, plain: Matrix, depth: Indices, terms: int, most: int
) -> UsableStates:
    """Drop what only repeats the past, such as a noise-free cycle, and keep at most `most` states.

    `plain` is the message's states less `terms` functions of time.
    """
    rows = len(plain)
    covariance = plain.T @ plain / rows
    scale = 1 - terms / rows
    basis = whitening(covariance)
    if basis.size and np.count_nonzero(depth >= _CYCLE_LAGS) > 4 * _CYCLE_LAGS * message.order:
        fresh = white_innovations(plain, depth, _CYCLE_LAGS)[-message.order :]
        if fresh.shape[1] < basis.shape[1]:
            fresh = np.linalg.qr(fresh).Q
            basis = fresh @ whitening(fresh.T @ covariance @ fresh)
    if basis.size and message.knows_its_noise:
        shares, rotation = np.linalg.eigh(scale * basis.T @ message.noise[0] @ basis)
        basis = basis @ rotation
        # Where a removed cycle was all the signal, only noise is left.
        is_noise = shares * chdtri(rows, 1e-3) / rows > 1
        is_noise[0] = False
        basis = basis[:, ~is_noise]
    basis = basis[:, :most]
    return UsableStates(
        (basis.T @ plain.T).T,
        basis,
        scale * basis.T @ message.noise @ basis,
        scale * basis.T @ message.noise_errors @ basis,
        scale * message.added_variance * basis.T @ basis,
        message.loadings @ (covariance - message.added_variance * np.eye(message.order)) @ basis,
        np.maximum(1 - np.sum(message.loadings**2, axis=1), NEGLIGIBLE),
    )
