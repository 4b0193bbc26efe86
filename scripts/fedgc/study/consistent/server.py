"""The server's fit of one row of A: least squares, corrected for the noise in its regressors."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import eigh

from fedgc.core.arrays import Indices, Matrix, Vector
from fedgc.core.compiled import compiled
from fedgc.core.regression import whitening
from fedgc.study.consistent.client import SentStates
from fedgc.study.consistent.regions import RowFit


def fit_row(
    targets: Matrix,
    sent: SentStates,
    blocks: Sequence[slice],
    rounds: Indices,
    checkpoints: Indices,
) -> list[RowFit]:
    """``A = mean(z[t] xᵀ) H⁻¹`` with ``H = mean(x xᵀ) - N``, after each number of rounds.

    Parameters
    ----------
    targets : (rows, p), z, the states of the row's own process
    sent : all states, of which x is row t - 1, and their noise N
    blocks : each process's columns of the states
    rounds : the row t of each round
    """
    x, z, noise = sent.states[rounds - 1], targets[rounds], sent.noise
    follows = np.diff(rounds, prepend=rounds[0]) == 1
    square, cross = np.zeros_like(noise), np.zeros((z.shape[1], len(noise)))
    fits, done = [], 0
    for stop in checkpoints:
        square += x[done:stop].T @ x[done:stop]
        cross += z[done:stop].T @ x[done:stop]
        inverse, resolved = _inverse_of_signal(square / stop, noise, stop)
        A = cross / stop @ inverse
        residuals, centre = z[:stop] - x[:stop] @ A.T, inverse @ (cross - A @ square).T / stop
        sandwiches = [
            _long_run_sum(x[:stop] @ inverse[:, own], residuals, centre[own].ravel(), follows)
            for own in blocks
        ]
        covariances = [
            _positive(total) / stop**2 + _from_noise(A, inverse[own], sent, blocks)
            for own, total in zip(blocks, sandwiches, strict=True)
        ]
        fits.append(RowFit(A, covariances, resolved))
        done = stop
    return fits


def unexplained_memory(targets: Matrix, states: Matrix, A: Matrix, rounds: Indices) -> float:
    """The residuals' largest canonical correlation with the states two rows back, less chance's.

    It is zero if the plant has the model's form. Coloured noise or a longer memory raises it.
    """
    rows = rounds[1:][np.diff(rounds) == 1]
    if len(rows) <= len(A.T):
        return 0.0
    residuals, older = targets[rows] - states[rows - 1] @ A.T, states[rows - 2]
    cross = (
        whitening(residuals.T @ residuals).T @ (residuals.T @ older) @ whitening(older.T @ older)
    )
    chance = (np.sqrt(A.shape).sum() + 2) / np.sqrt(len(rows))
    return float(np.max(np.linalg.svdvals(cross) - chance, initial=0))


def _inverse_of_signal(moments: Matrix, noise: Matrix, count: int) -> tuple[Matrix, bool]:
    """H⁻¹, with H held above what sampling alone would leave of pure noise, and if it was above."""
    ratios, directions = eigh(moments, noise)
    # Marchenko and Pastur's upper edge, with a margin for its own scatter.
    floor = (1 + (np.sqrt(len(noise)) + 1) / np.sqrt(count)) ** 2 - 1
    signal = np.maximum(ratios - 1, floor)
    return directions / signal @ directions.T, bool(ratios[0] - 1 > floor)


def _from_noise(A: Matrix, inverse: Matrix, sent: SentStates, blocks: Sequence[slice]) -> Matrix:
    """The covariance of ``A δN H⁻¹``, by which an error in N moves the block of these rows of H⁻¹.

    N comes from what the states leave of the sensors, so its error is apart from the sandwich's.
    """
    slopes = np.hstack([np.kron(inverse[:, own], A[:, own]) for own in blocks])
    return slopes @ sent.noise_covariance @ slopes.T


def _positive(matrix: Matrix) -> Matrix:
    """In a short sample the lag-1 terms can outweigh the variance; the size is what counts."""
    values, vectors = np.linalg.eigh((matrix + matrix.T) / 2)
    return vectors * np.abs(values) @ vectors.T


@compiled
def _long_run_sum(weights: Matrix, residuals: Matrix, centre: Vector, follows: Vector) -> Matrix:
    """``Σ g[t] (g[t] + 2 g[t-1])ᵀ``, for a round's influence ``g = weights ⊗ residuals - centre``.

    A sample's noise is in two rounds, as target and as regressor, so only neighbours correlate.
    """
    p, size = residuals.shape[1], len(centre)
    total, now, paired = np.zeros((size, size)), np.zeros(size), np.zeros(size)
    for t in range(len(residuals)):
        carried = 2.0 if follows[t] else 0.0
        for j in range(weights.shape[1]):
            for a in range(p):
                k = j * p + a
                influence = weights[t, j] * residuals[t, a] - centre[k]
                paired[k] = influence + carried * now[k]
                now[k] = influence
        for i in range(size):
            left = now[i]
            for k in range(size):
                total[i, k] += left * paired[k]
    return total
