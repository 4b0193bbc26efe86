import numpy as np

from fedgc.federated.simulate import random_plant, simulate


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
