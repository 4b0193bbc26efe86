import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF

from fedgc.federated.kalman import GaussianTransition, extended_filter
from fedgc.federated.simulate import random_plant
from fedgc.studies.extensions import bent_processes, simulate_bent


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
    result = extended_filter(
        learnt.transition, process.observation, learnt.Q, plant.R, sensors[:20], learnt.covariance
    )
    carried = result.transitions @ result.covariances[:-1] @ result.transitions.mT
    expected = [learnt.covariance(state) for state in result.states[:-1]]
    np.testing.assert_allclose(result.prediction_covariances - carried, expected, atol=1e-12)
