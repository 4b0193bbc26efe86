"""FedGC with every message clipped and noisy. See docs/privacy.md."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedgc.core.arrays import Indices, Matrix, block_slices
from fedgc.core.privacy import GaussianMechanism, Noise, system_noise
from fedgc.study.training.descent import PrivateLine, train
from fedgc.study.training.privacy_channels import Channels
from fedgc.study.training.problem import ClientProblem, MessageNoise, Parameters, Rates

# Keeping θ of every round would take more memory than the record.
_COVARIANCE_ROUNDS = 1000


@dataclass(frozen=True)
class PrivateTraining:
    history: Parameters
    traffic: Matrix  # (rounds, 2, p), each message up and down as it arrived
    messages: MessageNoise
    cross_covariances: dict[str, Matrix]  # as released: Gamma, (p, p), and Psi, (p d, p)


def release_states(
    states: Matrix,
    state_dims: Sequence[int],
    rounds: Indices,
    channels: Sequence[Channels],
    noise: Noise = system_noise,
) -> Matrix:
    """Every client's Kalman states as the server gets them. Rows that no round uses are zero.

    All readers must share one release: the mean of several would have less noise.
    """
    released = np.zeros_like(states)
    for own, process in zip(block_slices(state_dims), channels, strict=True):
        released[rounds - 1, own] = process.states.send(states[rounds - 1, own], noise)
    return released


def train_privately(
    problem: ClientProblem,
    rates: Rates,
    checkpoints: Indices,
    channels: Channels,
    noise: Noise = system_noise,
    start: Parameters | None = None,
) -> PrivateTraining:
    """Train through the `channels`. The problem's `other_states` must be released ones."""
    rounds, up, down = len(problem.rounds), channels.corrections, channels.residuals
    if rounds > channels.rounds:
        raise ValueError("The budget was spread over fewer rounds than the training has.")
    traffic = noise((rounds, 2, len(problem.A))) * [[up.deviation], [down.deviation]]
    wire = PrivateLine(np.array([up.bound, down.bound]), traffic, np.zeros((2, 2)))
    sampled = np.arange(0, rounds, -(-rounds // _COVARIANCE_ROUNDS))
    stops = np.union1d(sampled, checkpoints)
    history = train(problem, rates, stops, start, wire)
    wanted = np.searchsorted(stops, checkpoints)

    theta, rows = history.theta[np.searchsorted(stops, sampled)], problem.rounds[sampled] - 1
    own = problem.own_states[rows]
    augmented = own + np.einsum("tai,ti->ta", theta, problem.sensors[rows])
    vec_theta = theta.transpose(0, 2, 1).reshape(len(rows), -1)
    gains = [passed / offered if offered else 1.0 for offered, passed in wire.energy]
    return PrivateTraining(
        Parameters(history.theta[wanted], history.A_hat[wanted]),
        traffic,
        MessageNoise(up.deviation**2, down.deviation**2, *gains),
        {
            "Gamma": _release_covariance(own, augmented, channels.Gamma, noise),
            "Psi": _release_covariance(vec_theta, augmented, channels.Psi, noise),
        },
    )


def _release_covariance(
    left: Matrix, right: Matrix, channel: GaussianMechanism, noise: Noise
) -> Matrix:
    covariance = (left - left.mean(axis=0)).T @ right / len(left)
    if not np.isfinite(covariance).all():
        # The training diverged, and the caller's error can name the rate.
        return np.full_like(covariance, np.nan)
    return channel.send(covariance.reshape(1, -1), noise).reshape(covariance.shape)
