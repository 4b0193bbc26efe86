from dataclasses import replace

import numpy as np

from fedgc.federated.covariance import Variances, propagate, run_sweeps
from fedgc.federated.train import stable_rates
from support.plants import simulated_problems


def test_each_setting_equals_a_run_of_its_own():
    problem, levels, checkpoints = (
        simulated_problems()[0],
        [1e-6, 1e-2, 1.0],
        np.array([1, 50, 900]),
    )
    rates, base = stable_rates(problem, 1.0), Variances(1e-4, 1e-4, 1e-4)
    sweeps = run_sweeps(problem, rates, levels, 1e-4, checkpoints)
    assert list(sweeps) == ["data_noise", "client_prior", "server_prior"]
    for source, runs in sweeps.items():
        for level, run in zip(levels, runs, strict=True):
            alone = propagate(problem, rates, replace(base, **{source: level}), checkpoints)
            np.testing.assert_allclose(run.theta_variance, alone.theta_variance, rtol=1e-9)
            np.testing.assert_allclose(run.A_hat_variance, alone.A_hat_variance, rtol=1e-9)
            np.testing.assert_allclose(run.mean.A_hat, alone.mean.A_hat, rtol=1e-12)
