"""The extended Kalman filter and the Gaussian process, against peers and closed forms."""

import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF

from fedgc.federated.kalman import (
    GaussianTransition,
    extended_kalman_filter,
    filter_states,
    implied_state,
    kalman_gain,
)
from fedgc.federated.simulate import random_plant
from fedgc.studies.extensions import bent_processes, simulate_bent


def one_process(bends, rows, sensor_noise=0.1):
    rng = np.random.default_rng(0)
    plant = random_plant(rng, [2], [5], [], sensor_noise=sensor_noise)
    return plant, bent_processes(plant, *bends)[0], *simulate_bent(plant, *bends, rows, rng)


def filtered(plant, process, sensors):
    return extended_kalman_filter(
        process.transition, process.observation, plant.Q, plant.R, sensors
    )


def test_on_a_linear_plant_it_is_the_linear_filter():
    from statsmodels.tsa.statespace.kalman_filter import KalmanFilter

    plant, process, _, sensors = one_process((0, 0), 200, sensor_noise=2)
    result = filtered(plant, process, sensors)
    gain = kalman_gain(plant.A, plant.C, plant.Q, plant.R)
    steady = filter_states(plant.A, plant.C, gain, sensors)
    np.testing.assert_allclose(result.states[50:], steady[50:], atol=1e-9)

    # The project's own filter is the steady one, so the first rows need a peer.
    matrices = {"design": plant.C, "obs_cov": plant.R, "transition": plant.A, "state_cov": plant.Q}
    peer = KalmanFilter(5, 2, selection=np.eye(2), tolerance=0, **matrices)
    peer.bind(sensors[1:].copy())
    peer.initialize_known(plant.A @ steady[0], plant.A @ plant.Q @ plant.A.T + plant.Q)
    expected = peer.filter()
    np.testing.assert_allclose(result.states[1:], expected.filtered_state.T, atol=1e-7)
    np.testing.assert_allclose(result.covariances[1:], expected.filtered_state_cov.T, atol=1e-10)


@pytest.mark.parametrize("function", ["transition", "observation"])
def test_the_plants_jacobians_match_finite_differences(function):
    smooth, point = getattr(one_process((0.8, 0.3), 2)[1], function), np.array([0.4, -1.1])
    slopes = [
        (smooth(point + step)[0] - smooth(point - step)[0]) / 2e-6 for step in 1e-6 * np.eye(2)
    ]
    np.testing.assert_allclose(smooth(point)[1], np.transpose(slopes), atol=1e-8)


def test_the_implied_state_inverts_the_sensors():
    process, state = one_process((0.8, 0.6), 2)[1], np.array([2.0, -0.7])
    sample = process.observation(state)[0]
    np.testing.assert_allclose(implied_state(process.observation, sample, 2), state, atol=1e-7)


def test_on_a_bent_plant_it_beats_the_linear_filter():
    plant, process, states, sensors = one_process((0.8, 0.3), 2000, sensor_noise=0.3)
    extended = filtered(plant, process, sensors)
    linear = filtered(plant, bent_processes(plant, 0, 0)[0], sensors)
    assert np.sum((extended.states - states) ** 2) < np.sum((linear.states - states) ** 2)


def test_each_step_is_bayes_rule_for_the_model_linearised_at_the_right_points():
    plant, process, _, sensors = one_process((0.8, 0.3), 30)
    result, precision = filtered(plant, process, sensors), np.linalg.inv(plant.R)
    for t in range(1, len(sensors)):
        prediction, A = process.transition(result.states[t - 1])
        expected, J = process.observation(prediction)
        prior = A @ result.covariances[t - 1] @ A.T + plant.Q
        posterior = np.linalg.inv(np.linalg.inv(prior) + J.T @ precision @ J)
        mean = prediction + posterior @ J.T @ precision @ (sensors[t] - expected)
        np.testing.assert_allclose(result.covariances[t], posterior, atol=1e-12)
        np.testing.assert_allclose(result.states[t], mean, atol=1e-10)


@pytest.fixture(scope="module")
def case():
    rng = np.random.default_rng(0)
    plant = random_plant(rng, [2], [5], [])
    states, sensors = simulate_bent(plant, 0.8, 0.3, 800, rng)
    learnt = GaussianTransition.fit(states[:400])
    return learnt, bent_processes(plant, 0.8, 0.3)[0], plant, states, sensors


def test_the_posterior_is_scikit_learns_and_its_jacobian_matches_finite_differences(case):
    learnt, _, _, states, _ = case
    peer = GaussianProcessRegressor(
        learnt.amplitude * RBF(learnt.length), alpha=learnt.noise, optimizer=None
    ).fit(states[:399], states[1:400])
    for point in (*states[400:405], np.array([30.0, 30.0])):
        (mean,), (deviation,) = peer.predict(point[None], return_std=True)
        value, jacobian = learnt.transition(point)
        np.testing.assert_allclose(value, mean, atol=1e-8)
        np.testing.assert_allclose(learnt.covariance(point), np.diag(deviation**2), atol=1e-8)
        steps = 1e-4 * np.eye(2)
        slopes = (peer.predict(point + steps) - peer.predict(point - steps)) / 2e-4
        np.testing.assert_allclose(jacobian, slopes.T, atol=1e-6)


def test_it_learns_the_true_dynamics_within_its_own_uncertainty(case):
    learnt, process, _, states, _ = case
    truth = np.array([process.transition(state)[0] for state in states[400:]])
    errors = np.array([learnt.transition(state)[0] for state in states[400:]]) - truth
    deviations = np.sqrt([np.diag(learnt.covariance(state)) for state in states[400:]])
    assert np.sum(errors**2) < 0.2 * np.sum(truth**2)
    assert np.mean(np.abs(errors) < 3 * deviations) > 0.95
    assert learnt.noise == pytest.approx(1, abs=0.15)


def test_the_filter_adds_the_posterior_variance_to_each_prediction(case):
    learnt, process, plant, _, sensors = case
    result = extended_kalman_filter(
        learnt.transition, process.observation, learnt.Q, plant.R, sensors[:20], learnt.covariance
    )
    carried = result.transitions @ result.covariances[:-1] @ result.transitions.mT
    expected = [learnt.covariance(state) for state in result.states[:-1]]
    np.testing.assert_allclose(result.prediction_covariances - carried, expected, atol=1e-12)
