from dataclasses import replace

import numpy as np

from fedgc.core.arrays import block_slices
from fedgc.federated.covariance import Variances, propagate
from fedgc.federated.train import stable_rates, train
from fedgc.studies.fedgc_calibration import link_p_values
from support.plants import simulated_problems


def test_the_test_keeps_its_level_where_the_sensors_noise_is_all_that_is_random():
    problem, noise, rng = simulated_problems(rows=300)[1], 0.05, np.random.default_rng(0)
    rates, last = stable_rates(problem, noise), np.array([len(problem.rounds)])
    mean = propagate(problem, rates, Variances(noise, 0.0, 0.0), last).mean.A_hat[-1]
    p_values = []
    for _ in range(400):
        noisy = replace(problem, sensors=rng.normal(problem.sensors, np.sqrt(noise)))
        miss = train(noisy, rates, last).A_hat[-1] - mean
        p_values.append(link_p_values(problem, rates, miss, block_slices([2, 1]), noise))
    # Three standard errors of a share in 400 draws.
    np.testing.assert_allclose(np.mean(np.array(p_values) < 0.05, axis=0), 0.05, atol=0.033)
    np.testing.assert_allclose(np.mean(np.array(p_values) < 0.5, axis=0), 0.5, atol=0.075)
