from dataclasses import replace

import numpy as np

from fedgc.federated.covariance import Variances, propagate_moments
from fedgc.federated.kalman import extended_kalman_filter
from fedgc.federated.train import ClientProblem, Rates
from fedgc.studies.extensions import (
    BentProcess,
    LinearisedProblem,
    nonlinear_study,
    propagate_linearised,
)
from support.plants import simulated_problems


def test_on_a_linear_plant_with_certain_states_it_is_plain_fedgc():
    client = simulated_problems(rows=300)[0]
    process, (d, p) = BentProcess(client.A, client.C, 0, 0), client.C.shape
    own = extended_kalman_filter(
        process.transition, process.observation, np.eye(p), np.eye(d), client.sensors
    )
    certain = replace(own, prediction_covariances=0 * own.prediction_covariances)
    rates, checkpoints = Rates(0.004, 0.007, 0.005, 0.1, 0.2), np.array([1, 30, 299])
    result = propagate_linearised(
        LinearisedProblem(certain, client.sensors, client.other_states), rates, 0.3, checkpoints
    )
    arrays = client.sensors, own.states, client.other_states, np.arange(1, 300)
    plain = ClientProblem(client.A, client.C, *arrays)
    expected = propagate_moments(plain, rates, Variances(0, 0.3, 0.3), checkpoints)
    np.testing.assert_allclose(result.mean.theta, expected.mean.theta, atol=1e-10)
    np.testing.assert_allclose(result.mean.A_hat, expected.mean.A_hat, atol=1e-10)
    np.testing.assert_allclose(result.theta_variance, expected.theta_variance, rtol=1e-9)
    np.testing.assert_allclose(result.A_hat_variance, expected.A_hat_variance, rtol=1e-9)


def test_every_filters_recursion_matches_its_ensemble(monkeypatch):
    members = 4000
    monkeypatch.setattr("fedgc.studies.extensions._MEMBERS", members)
    table = nonlinear_study(300, np.random.default_rng(0))
    assert set(table["filter"]) == {"linear", "extended", "gaussian_process"}
    # The recursion is exact, and a trace's Monte Carlo error is at most that of one variance.
    for trace in ("trace_theta", "trace_A"):
        limit = 4 * np.sqrt(2 / members)
        np.testing.assert_allclose(table[trace], table[f"{trace}_ensemble"], rtol=limit)
