"""Output-only subspace identification, from lagged covariances alone."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedgc.core.arrays import Matrix, Vector, column_signs
from fedgc.core.errors import FedGCError
from fedgc.core.progress import progress

# Directions of the data that are this much weaker than the strongest are rounding, not signal.
_RANK_TOLERANCE = 1e-10


@dataclass(frozen=True)
class Subspace:
    """What the past says about the future, before an order is chosen.

    Attributes
    ----------
    covariance : of windows of 2 `block_rows` samples, the past first
    singular_values : of the weighted projection of the future on the past
    state_map : (singular values, block_rows × sensors); its first n rows make n states of a past
    """

    covariance: Matrix
    singular_values: Vector
    state_map: Matrix
    sensors: int


def window_covariance(segments: Sequence[Matrix], length: int) -> tuple[Matrix, int]:
    """The second moments of all windows of `length` samples within a segment, and their number.

    This is ``H.T @ H / len(H)`` for the block Hankel matrix H, which is never built.
    """
    usable = [segment for segment in segments if len(segment) >= length]
    if not usable:
        raise FedGCError(
            f"No unbroken stretch of the record has {length} rows. "
            "Lower identification.block_rows, or give a record with fewer gaps."
        )
    d = usable[0].shape[1]
    moments = np.zeros((length, length, d, d))
    for lag in progress(range(length), "lagged covariances"):
        for segment in usable:
            count = len(segment) - length + 1
            moments[0, lag] += segment[:count].T @ segment[lag : lag + count]
    # One step down a block diagonal, each segment loses its first product and gains a last one.
    heads = np.stack([segment[: length - 1] for segment in usable], axis=1)
    tails = np.stack([segment[len(segment) - length + 1 :] for segment in usable], axis=1)
    for i in range(1, length):
        change = tails[i - 1].T @ tails[i - 1 :] - heads[i - 1].T @ heads[i - 1 :]
        moments[i, i:] = moments[i - 1, i - 1 : -1] + change
    for i in range(1, length):
        moments[i, :i] = moments[:i, i].transpose(0, 2, 1)
    windows = sum(len(segment) - length + 1 for segment in usable)
    return moments.transpose(0, 2, 1, 3).reshape(length * d, length * d) / windows, windows


def whitener(covariance: Matrix) -> Matrix:
    """W of shape (rank, n) with ``W covariance Wᵀ = I``."""
    variances, directions = np.linalg.eigh(covariance)
    kept = variances > _RANK_TOLERANCE * variances[-1]
    return (directions[:, kept] / np.sqrt(variances[kept])).T


def project(segments: Sequence[Matrix], block_rows: int, weighting: str) -> Subspace:
    """Project `block_rows` future samples on as many past ones, weighted as N4SID or as CVA."""
    covariance, _ = window_covariance(segments, 2 * block_rows)
    half = len(covariance) // 2
    white_past = whitener(covariance[:half, :half])
    projection = covariance[half:, :half] @ white_past.T
    if weighting == "cva":
        projection = whitener(covariance[half:, half:]) @ projection
    # Only the large singular values matter, so the quicker eigenproblem is accurate enough.
    squares, directions = np.linalg.eigh(projection.T @ projection)
    singular_values = np.sqrt(np.maximum(squares[::-1], np.finfo(float).eps * squares[-1]))
    state_map = directions[:, ::-1].T @ white_past
    return Subspace(covariance, singular_values, state_map, half // block_rows)


def realise(subspace: Subspace, order: int) -> tuple[Matrix, Matrix]:
    """A and C of the given order, by regression on states that have unit covariance."""
    to_states, d = subspace.state_map[:order], subspace.sensors
    half = to_states.shape[1]
    with_states = subspace.covariance[:, :half] @ to_states.T
    A = to_states @ with_states[d : half + d]
    C = with_states[half : half + d]
    signs = column_signs(C)
    return A * np.outer(signs, signs), C * signs


def visible_states(subspace: Subspace, order: int) -> Matrix:
    """C for the `order` states that predict the sensors best, out of twice as many.

    N4SID ranks states by variance, so sampling noise in a strong process can outrank a weak true
    state of another. The spare states let the true one in, and the whitened C tells them apart.
    """
    _, C = realise(subspace, 2 * order)
    white = whitener(subspace.covariance[: len(C), : len(C)])
    C = C @ np.linalg.svd(white @ C, full_matrices=False).Vh[:order].T
    return C * column_signs(C)
