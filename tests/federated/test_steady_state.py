from dataclasses import replace

import numpy as np
import pytest

from fedgc.federated.covariance import Variances, propagate
from fedgc.federated.cross_covariance import (
    PAIRS,
    covariances,
    ensemble_draws,
    held,
    propagate_joint,
    sample_covariance,
    steady_state,
)
from support.synthetic import synthetic_study


def second_client(**rates):
    study = synthetic_study(**rates)
    return study.problems[1], study.rates[1]


def after(rounds, recursion, problem, rates, variances):
    return recursion(held(problem, rounds), rates, variances, np.array([rounds]))


@pytest.mark.parametrize("noise", [1e-6, 1e-2, 1.0])
def test_a_long_run_at_the_default_ridge_ends_there_from_any_prior(noise):
    problem, rates = second_client()
    limit = np.diag(steady_state(problem, rates, noise).moments.P)
    for prior in (0.0, 1.0):
        end = after(600_000, propagate, problem, rates, Variances(noise, prior, prior))
        assert end.theta_variance.sum() == pytest.approx(limit[:16].sum(), rel=1e-6)
        assert end.A_hat_variance.sum() == pytest.approx(limit[16:].sum(), rel=1e-6)


@pytest.mark.parametrize(("noise", "closure"), [(1e-2, 0.07), (1.0, 0.11)])
def test_the_whole_fixed_point_is_where_the_recursion_and_an_ensemble_end(noise, closure):
    problem, rates = second_client(client_ridge=1.0, server_ridge=0.1)
    variances = Variances(noise, 1.0, 1.0)
    steady = steady_state(problem, rates, noise).moments
    (end,) = after(500, propagate_joint, problem, rates, variances)
    for name in ("mean", "P", "Omega"):
        np.testing.assert_allclose(getattr(steady, name), getattr(end, name), atol=1e-9)

    rng, still = np.random.default_rng(0), held(problem, 300)
    draws = ensemble_draws(still, rates, variances, np.array([300]), 3000, rng)
    for name, ours in covariances(still, rates, steady, noise, row=1).items():
        theirs, error = sample_covariance(*(draws[variable][0] for variable in PAIRS[name]))
        assert np.linalg.norm(ours - theirs) <= 3 * error + closure * np.linalg.norm(theirs), name


def test_without_ridge_there_is_none_because_the_prior_stays():
    problem, rates = second_client(client_ridge=0.0, server_ridge=0.0)
    state = steady_state(problem, rates, 1e-2)
    assert state.moments is None
    assert state.server_radius == pytest.approx(1, abs=1e-12)
    # Of Â's four entries, the two across h never move.
    end = after(20_000, propagate, problem, rates, Variances(1e-2, 0.0, 1.0))
    assert end.A_hat_variance.sum() == pytest.approx(2, abs=0.01)


def test_a_stable_mean_with_a_growing_variance_has_none():
    problem, rates = second_client()
    rates = replace(rates, client=8 * rates.client, coupling=8 * rates.coupling)
    state = steady_state(problem, rates, 1.0)
    assert state.radius < 1
    assert state.moments is None
    assert after(1000, propagate, problem, rates, Variances(1.0, 0, 0)).theta_variance.sum() > 1e9
