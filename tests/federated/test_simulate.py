"""Simulated records have the moments and the shifts that their plants imply."""

import numpy as np
import pytest

from fedgc.core.messages import FedGCError
from fedgc.federated.simulate import random_plant, shift_rows, simulate, simulate_shifting_means


def test_a_record_has_the_plants_covariances_and_only_its_links():
    rng = np.random.default_rng(0)
    plant = random_plant(rng, [2, 1], [3, 3], [(0, 1)], largest_pole=0.7, sensor_noise=0.5)
    assert not plant.A[:2, 2:].any()
    np.testing.assert_allclose(np.linalg.norm(plant.A[2:, :2], 2), 0.3)
    y, C, P = simulate(plant, 400_000, rng), plant.C, plant.state_covariance
    np.testing.assert_allclose(y.T @ y / len(y), C @ P @ C.T + plant.R, atol=0.05, rtol=0.02)
    np.testing.assert_allclose(
        y[1:].T @ y[:-1] / len(y), C @ plant.A @ P @ C.T, atol=0.05, rtol=0.02
    )


def record(processes=2, sensors=8, states=2):
    links = [(0, target) for target in range(1, processes)]
    sizes = {"rows": 4000, "states": states, "sensors": sensors}
    return simulate_shifting_means(3, processes, links, **sizes, sensor_noise=1e-4)


def test_the_driven_client_follows_its_equation_without_noise():
    simulated = record()
    A, states = simulated.plant.A, simulated.states
    assert not A[:2, 2:].any()
    assert np.linalg.norm(A[2:, :2], 2) == pytest.approx(0.3)
    np.testing.assert_allclose(states[1:, 2:], (states[:-1] @ A.T)[:, 2:], atol=1e-14)
    noise = simulated.values - states @ simulated.plant.C.T
    assert noise.var() == pytest.approx(1e-4, rel=0.03)


def test_the_mean_has_norm_one_and_moves_at_the_stated_rows():
    states = record().states[:, :2]
    steps = np.linalg.norm(np.diff(states, axis=0), axis=1)
    assert shift_rows(4000) == [120, 400, 1200]
    for row in shift_rows(4000):
        assert np.linalg.norm(states[row - 1]) == pytest.approx(1)
        assert steps[row - 2] < 1e-9 < 1e-3 < steps[row - 1]


def test_more_sensors_or_clients_leave_the_first_two_as_they_were():
    small, large = record(), record(processes=5, sensors=20)
    np.testing.assert_array_equal(small.plant.A, large.plant.A[:4, :4])
    np.testing.assert_allclose(small.states, large.states[:, :4], atol=1e-12)
    np.testing.assert_allclose(large.plant.C.T @ large.plant.C, np.eye(10), atol=1e-12)


def test_too_few_sensors_are_refused():
    with pytest.raises(FedGCError, match="too few to show 3 states"):
        record(sensors=2, states=3)
