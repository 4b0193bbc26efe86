import math

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import rel_entr, softmax

from fedgc import finite
from fedgc.core.messages import FedGCError

RISKS, Q = np.array([0.2, 1.5, 0.7, 0.9]), np.array([0.1, 0.4, 0.3, 0.2])


def divergence(logits):
    return rel_entr(softmax(logits), Q).sum()


@pytest.mark.parametrize("temperature", [0.3, 2, -1])
def test_it_solves_the_regularised_problem(temperature):
    sign = np.sign(temperature)
    found = minimize(
        lambda x: sign * (softmax(x) @ RISKS + temperature * divergence(x)), np.zeros(4), tol=1e-9
    )
    measure = finite.gibbs(RISKS, temperature, Q)
    np.testing.assert_allclose(measure.probabilities, softmax(found.x), atol=1e-6)
    assert measure.risk + temperature * measure.divergence == pytest.approx(sign * found.fun)
    assert -temperature * measure.log_partition == pytest.approx(sign * found.fun)


@pytest.mark.parametrize("sign", [1, -1])
def test_it_is_the_best_or_the_worst_within_a_divergence(sign):
    within = {"type": "ineq", "fun": lambda x: 0.25 - divergence(x)}
    found = minimize(lambda x: sign * softmax(x) @ RISKS, np.log(Q), constraints=within, tol=1e-12)
    measure = finite.gibbs_within(RISKS, 0.25, Q, worst=sign < 0)
    assert measure.divergence == pytest.approx(0.25, abs=1e-12)
    np.testing.assert_allclose(measure.probabilities, softmax(found.x), atol=1e-5)


def test_a_cold_measure_shares_tied_models_as_the_reference_does():
    measure = finite.gibbs([1, 1, 2, 0], 1e-200, [1, 3, 4, 0])
    np.testing.assert_allclose(measure.probabilities, [0.25, 0.75, 0, 0])


@pytest.mark.parametrize("wanted", [-1, 2.4, math.nan])
def test_a_divergence_out_of_reach_is_refused_with_the_range(wanted):
    with pytest.raises(FedGCError, match=r"below 2\.30259"):
        finite.gibbs_within(RISKS, wanted, Q)
