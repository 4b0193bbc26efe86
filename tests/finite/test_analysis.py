import math
from dataclasses import asdict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import rel_entr, softmax

from fedgc import finite
from fedgc.core.messages import FedGCError
from support.finite_systems import random_system

seeded = settings(derandomize=True, deadline=None, max_examples=40, database=None)
seeds = st.integers(0, 10**6)
temperatures = st.floats(1e-3, 100) | st.floats(-100, -1e-3)


def exactly(value):
    return pytest.approx(value, abs=1e-10, rel=0)


def algorithms_with_references(seed, **options):
    rng = np.random.default_rng(seed)
    algorithms = finite.compose(random_system(seed, **options))
    return [(each, rng.random(each.risks.shape[1]) + 0.01) for each in algorithms]


def alone(learner, loss=((0, 1), (1, 0)), samples=1):
    client = finite.Client(finite.Source([0.3, 0.7], loss, samples), dict, learner)
    return finite.compose(finite.System([client], dict, rounds=0))[0]


def copy_the_sample(dataset, *_):
    return np.eye(2)[dataset[0]]


@seeded
@given(seeds, temperatures, st.floats(1e-3, 10))
def test_the_closed_forms_the_identity_and_the_bounds_hold(seed, temperature, threshold):
    for algorithm, Q in algorithms_with_references(seed):
        result = finite.analyse(algorithm, temperature, Q)
        assert result.violations == ()
        assert result.first_form == exactly(result.error)
        assert result.second_form == exactly(result.error)
        assert result.error / temperature + result.own_divergence == exactly(
            result.marginal_divergence + result.mutual
        )
        assert finite.analyse(algorithm).first_form == exactly(result.first_form)
        low, high = finite.hypothesis_tests(algorithm, threshold, temperature, Q).mismatch_bounds
        assert low - 1e-10 <= result.mismatch <= high + 1e-10


@seeded
@given(seeds, temperatures)
def test_an_algorithm_that_ignores_the_data_has_no_error(seed, temperature):
    for algorithm, Q in algorithms_with_references(seed, ignores_data=True):
        r = finite.analyse(algorithm, temperature, Q)
        assert [r.error, r.first_form, r.second_form, r.mutual, r.lautum] == exactly([0] * 5)


@seeded
@given(seeds, temperatures, st.booleans())
def test_zeros_in_kernels_and_reference_never_give_nan(seed, temperature, forbid):
    for algorithm, Q in algorithms_with_references(seed, sparse=True):
        Q[0] *= not forbid
        result = finite.analyse(algorithm, temperature, Q)
        tests = finite.hypothesis_tests(algorithm, 0.5, temperature, Q)
        assert "nan" not in repr((asdict(result), asdict(tests)))
        for form in (result.first_form, result.second_form):
            assert result.violations if form is None else form == exactly(result.error)
        if result.mismatch is not None:
            low, high = tests.mismatch_bounds
            assert low - 1e-10 <= result.mismatch <= high + 1e-10


@pytest.mark.parametrize("seed", range(10))
def test_every_term_matches_its_definition_in_plain_probabilities(seed):
    temperature, threshold = (0.3, 2, -1)[seed % 3], 0.1
    algorithm, Q = algorithms_with_references(seed)[0]
    data, P, risks = np.exp(algorithm.log_data), np.exp(algorithm.log_models), algorithm.risks
    mean, gibbs = data @ P, softmax(np.log(Q) - risks / temperature, axis=1)
    joint, independent, ratio = data[:, None] * P, np.outer(data, mean), np.log(P / gibbs)
    expected = {
        "error": data @ (P @ risks.T) @ data - np.sum(joint * risks),
        "mutual": rel_entr(joint, independent).sum(),
        "lautum": rel_entr(independent, joint).sum(),
        "mismatch": np.sum((independent - joint) * ratio),
        "own_divergence": data @ rel_entr(P, gibbs).sum(axis=1),
        "fresh_divergence": data @ rel_entr(P[:, None], gibbs).sum(axis=2) @ data,
        "marginal_divergence": data @ rel_entr(mean, gibbs).sum(axis=1),
    }
    result = finite.analyse(algorithm, temperature, Q)
    assert {name: getattr(result, name) for name in expected} == exactly(expected)

    tests = finite.hypothesis_tests(algorithm, threshold, temperature, Q)
    region, dependent = ratio >= threshold, np.log(P / mean) >= threshold
    true, false = joint[region].sum(), independent[region].sum()
    above, below = ratio.max() - threshold, threshold - ratio.min()
    assert tests.independence == exactly((joint[dependent].sum(), independent[dependent].sum()))
    assert tests.mismatch == exactly((true, (data[:, None] * gibbs)[region].sum()))
    assert tests.region_if_independent == exactly(false)
    assert tests.mismatch_bounds == exactly(
        (-(1 - false) * below - true * above, false * above + (1 - true) * below)
    )


def test_a_gibbs_learner_has_no_mismatch():
    loss = np.array([[0.0, 1.0], [0.4, 0.4], [1.0, 0.0]])
    algorithm = alone(lambda z, *_: softmax(-loss[:, z].mean(axis=1) / 0.2), loss, samples=3)
    result = finite.analyse(algorithm, 0.2)
    assert result.mismatch == exactly(0)
    assert 0.2 * (result.mutual + result.lautum) == exactly(result.error)
    assert result.error > 0.05


def test_a_deterministic_learner_has_infinite_lautum_information():
    result = finite.analyse(alone(copy_the_sample))
    assert (result.lautum, result.mismatch, result.first_form) == (math.inf, -math.inf, None)
    assert [result.error, result.second_form] == exactly([2 * 0.3 * 0.7] * 2)
    assert result.mutual == exactly(-0.3 * math.log(0.3) - 0.7 * math.log(0.7))
    (violation,) = result.violations
    assert "lautum information is infinite" in violation


def test_a_reference_that_forbids_a_chosen_model_leaves_only_the_definition():
    algorithm = alone(copy_the_sample)
    result = finite.analyse(algorithm, reference=[1, 0])
    assert result.own_divergence == result.fresh_divergence == math.inf
    assert result.first_form is result.second_form is result.mismatch is None
    assert result.error == exactly(0.42)
    assert "forbids models [1]" in result.violations[0]
    assert finite.hypothesis_tests(algorithm, 1, reference=[1, 0]).mismatch_bounds is None


def test_a_model_that_is_never_chosen_is_named_and_harmless():
    choices = [[0.2, 0.8, 0], [0.8, 0.2, 0]]
    result = finite.analyse(alone(lambda z, *_: choices[z[0]], np.eye(3, 2)))
    assert "allows models [2]" in result.violations[0]
    assert result.first_form == exactly(result.error)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"temperature": 0}, "temperature is 0"),
        ({"temperature": math.nan}, "temperature is nan"),
        ({"reference": [1, 1, 1]}, "each of the 2 models"),
        ({"reference": [0, 0]}, "one or more positive"),
        ({"threshold": 0}, "threshold is 0"),
    ],
)
def test_bad_parameters_are_explained(options, message):
    with pytest.raises(FedGCError, match=message):
        finite.hypothesis_tests(alone(copy_the_sample), **{"threshold": 1, **options})
