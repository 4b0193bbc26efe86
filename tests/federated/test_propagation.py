from dataclasses import replace

import numpy as np
import pytest

from fedgc.federated.covariance import Variances, propagate
from fedgc.federated.cross_covariance import ensemble_moments
from fedgc.federated.train import (
    Parameters,
    log_spaced_rounds,
    stable_rates,
    train,
    zero_parameters,
)
from support.plants import hai_problems, random_start, simulated_problems

CLIENTS = {
    "simulated": lambda: simulated_problems()[1],
    "HAI P1": lambda: hai_problems()[0],
    "HAI P3": lambda: hai_problems()[2],
}


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize(("noise", "tolerance"), [(1e-6, 0.1), (1e-2, 0.1), (1.0, 0.2)])
def test_traces_agree_with_an_ensemble_of_trainings(client, noise, tolerance):
    whole, rows = CLIENTS[client](), 500
    problem = replace(whole, sensors=whole.sensors[:rows], rounds=whole.rounds[whole.rounds < rows])
    rates, variances = stable_rates(problem, 1.0), Variances(noise, 1e-6, 1e-6)
    checkpoints = log_spaced_rounds(len(problem.rounds), 25)
    ours = propagate(problem, rates, variances, checkpoints)
    theirs = ensemble_moments(
        problem, rates, variances, checkpoints, 3000, np.random.default_rng(0)
    )
    for name in ("theta_variance", "A_hat_variance"):
        traces = [getattr(moments, name).sum(axis=1) for moments in (ours, theirs)]
        np.testing.assert_allclose(*traces, rtol=tolerance)


def test_is_exact_without_data_noise():
    """Training is then affine in its start, so unit starts give the covariance exactly."""
    problem = simulated_problems()[1]
    rates, checkpoints = stable_rates(problem, 1.0), np.array([1, 10, 400])
    zero, start = zero_parameters(problem), random_start(problem, np.random.default_rng(0))
    ours = propagate(problem, rates, Variances(0.0, 0.3, 2.0), checkpoints, start)
    trained = train(problem, rates, checkpoints, start)
    np.testing.assert_allclose(ours.mean.theta, trained.theta, atol=1e-12)
    np.testing.assert_allclose(ours.mean.A_hat, trained.A_hat, atol=1e-12)

    base, d = train(problem, rates, checkpoints), zero.theta.shape[1]
    expected = 0
    for row, column in np.ndindex(len(zero.theta), d + zero.A_hat.shape[1]):
        unit = np.hstack([zero.theta, zero.A_hat])
        unit[row, column] = np.sqrt(0.3 if column < d else 2.0)
        moved = train(problem, rates, checkpoints, Parameters(unit[:, :d], unit[:, d:]))
        expected += np.dstack([moved.theta - base.theta, moved.A_hat - base.A_hat]) ** 2
    found = np.hstack([ours.theta_variance, ours.A_hat_variance])
    np.testing.assert_allclose(found, expected.sum(axis=1), rtol=1e-9)
