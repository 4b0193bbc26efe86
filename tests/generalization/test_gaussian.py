from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import multivariate_normal

from fedgc.core.messages import FedGCError
from fedgc.federated.covariance import Variances, propagate_moments
from fedgc.federated.train import stable_rates, train_fedgc
from fedgc.generalization.gaussian import (
    empirical_risk,
    expected_risks,
    gibbs_measure,
    relative_entropies,
    rotate_theta,
    trained_measure,
)
from fedgc.generalization.holdout import Blocking
from fedgc.generalization.learning_curves import client_curves, records_from_windows
from support.plants import hai_problems, random_start, simulated_problems


@pytest.fixture(scope="module", params=["simulated", "hai"])
def problem(request):
    return simulated_problems()[1] if request.param == "simulated" else hai_problems()[0]


def plain_risk(problem, theta, rows):
    states = problem.own_states[rows - 1] + problem.sensors[rows - 1] @ theta.T
    return np.sum((problem.sensors[rows] - states @ (problem.C @ problem.A).T) ** 2) / len(rows)


def log_density(measure, phi):
    rows = zip(measure.mean, measure.covariance, phi.swapaxes(0, 1), strict=True)
    return sum(multivariate_normal(mean, cov).logpdf(x) for mean, cov, x in rows)


def within_sampling_error(value, draws):
    return abs(value - np.mean(draws)) < 4 * np.std(draws) / np.sqrt(len(draws))


def test_the_closed_forms_agree_with_trainings_from_random_starts(problem):
    seen, unseen = problem.rounds[:40], problem.rounds[500:540]
    rates, rng = stable_rates(problem, 0), np.random.default_rng(0)
    short, last = replace(problem, rounds=seen), np.array([40])
    thetas = [
        train_fedgc(short, rates, last, random_start(problem, rng)).theta[0] for _ in range(4000)
    ]
    draws = np.array([[plain_risk(problem, t, rows) for rows in (seen, unseen)] for t in thetas])
    measure = trained_measure(problem, rates, seen, 1.0)
    risks = [empirical_risk(problem, rows) for rows in (seen, unseen)]
    ((train_risk, test_risk),) = expected_risks([measure], risks)
    assert within_sampling_error(train_risk, draws[:, 0])
    assert within_sampling_error(test_risk, draws[:, 1])
    assert within_sampling_error(test_risk - train_risk, draws[:, 1] - draws[:, 0])
    assert not within_sampling_error(risks[0].at(measure.mean), draws[:, 0])

    gibbs, phi = gibbs_measure(risks[0], 0.5), rotate_theta(problem, np.array(thetas))
    log_ratios = log_density(measure, phi) - log_density(gibbs, phi)
    assert within_sampling_error(relative_entropies([measure], gibbs)[0], log_ratios)


def test_the_covariance_has_the_recursions_variances(problem):
    rates, count = stable_rates(problem, 0), len(problem.rounds)
    measure = trained_measure(problem, rates, problem.rounds, 0.3)
    moments = propagate_moments(problem, rates, Variances(0, 0.3, 0.3), np.array([count]))
    variances = np.einsum("aii->i", measure.covariance)
    np.testing.assert_allclose(variances, moments.theta_variance[0], rtol=1e-8)


def test_the_determinant_stays_exact_when_the_covariance_is_singular_to_rounding():
    # Without ridge or coupling each step's determinant is 1 - 2 η σ² ‖u‖².
    problem = simulated_problems(rows=6000)[1]
    rates = replace(stable_rates(problem, 0), coupling=0.0, client_ridge=0.0)
    measure = trained_measure(problem, rates, problem.rounds, 1.0)
    norms = np.sum(problem.sensors[problem.rounds - 1] ** 2, axis=1)
    steps = -2 * rates.client * np.outer(np.linalg.svdvals(problem.A) ** 2, norms)
    assert np.linalg.cond(measure.covariance[0]) > 1e15
    assert measure.log_determinant == pytest.approx(2 * np.log1p(steps).sum())


@pytest.mark.parametrize("temperature", [0.2, -200])
def test_the_gibbs_density_is_the_tilted_standard_normal(problem, temperature):
    rows, rng = problem.rounds[:100], np.random.default_rng(0)
    thetas = np.array([random_start(problem, rng).theta for _ in range(5)])
    measure = gibbs_measure(empirical_risk(problem, rows), temperature)
    tilted = [-np.sum(t**2) / 2 - plain_risk(problem, t, rows) / temperature for t in thetas]
    assert np.ptp(log_density(measure, rotate_theta(problem, thetas)) - tilted) < 1e-8


def test_an_infinite_partition_function_is_reported(problem):
    with pytest.raises(FedGCError, match="partition function is infinite"):
        gibbs_measure(empirical_risk(problem, problem.rounds), -0.01)


def test_the_second_form_is_the_error_at_every_temperature(problem):
    records = records_from_windows(problem, Blocking(5, 20, False), 6)
    table = client_curves(records, 64, stable_rates(problem, 0), 1e-3).dropna()
    assert table["temperature"].nunique() > 3
    assert (table["error"] > 1e-3).all()
    np.testing.assert_allclose(table["second_form"], table["error"], atol=1e-9)


def test_diverging_rates_are_an_error_not_a_curve(problem):
    rates = replace(stable_rates(problem, 0), client=10.0)
    with pytest.raises(FedGCError, match="diverged"):
        client_curves(records_from_windows(problem, Blocking(5, 20, False), 6), 64, rates, 1e-3)
