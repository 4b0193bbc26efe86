"""Output-only subspace identification, from lagged covariances alone."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedgc.core.arrays import Matrix, Vector, column_signs
from fedgc.core.messages import FedGCError
from fedgc.core.regression import embedding_moments, whitening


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
    """The second moments of all windows of `length` samples within a segment, and their number."""
    depth = np.concatenate([np.arange(len(segment)) for segment in segments])
    if not (windows := int(np.count_nonzero(depth >= length - 1))):
        raise FedGCError(
            f"No unbroken stretch of the record has {length} rows. "
            "Lower identification.block_rows, or give a record with fewer gaps."
        )
    values = segments[0] if len(segments) == 1 else np.concatenate(segments)
    return embedding_moments(values, depth, length - 1), windows


def project(segments: Sequence[Matrix], block_rows: int, weighting: str) -> Subspace:
    """Project `block_rows` future samples on as many past ones, weighted as N4SID or as CVA."""
    covariance, _ = window_covariance(segments, 2 * block_rows)
    half = len(covariance) // 2
    white_past = whitening(covariance[:half, :half]).T
    projection = covariance[half:, :half] @ white_past.T
    if weighting == "cva":
        projection = whitening(covariance[half:, half:]).T @ projection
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
    white = whitening(subspace.covariance[: len(C), : len(C)]).T
    C = C @ np.linalg.svd(white @ C, full_matrices=False).Vh[:order].T
    return C * column_signs(C)
