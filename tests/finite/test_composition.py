import math
from dataclasses import replace

import numpy as np
import pytest

from fedgc import finite
from fedgc.core.messages import FedGCError
from support.finite_systems import random_system, written_out

GRID = np.linspace(0, 1, 9)


def coin(bias=0.5, samples=1):
    return finite.Source([1 - bias, bias], np.subtract.outer(GRID, [0, 1]) ** 2, samples)


def chatter(rounds, samples=1, **changes):
    """Two clients and a server that all send random bits."""
    client = finite.Client(
        coin(samples=samples), lambda *_: {0: 0.5, 1: 0.5}, lambda *_: GRID / 4.5
    )
    clients = [replace(client, **changes), client]
    return finite.System(clients, lambda *_: {(0, 0): 0.5, (1, 1): 0.5}, rounds)


@pytest.mark.parametrize("seed", range(12))
def test_the_lemma_matches_the_joint_measure_written_out(seed):
    system = random_system(seed, sparse=seed % 2)
    k = seed % len(system.clients)
    algorithm, (data, models, risks) = finite.compose(system)[k], written_out(system, k)
    np.testing.assert_allclose(np.exp(algorithm.log_data), data, rtol=1e-12)
    np.testing.assert_allclose(np.exp(algorithm.log_models), models, rtol=1e-12)
    np.testing.assert_allclose(algorithm.risks, risks, rtol=1e-12)


@pytest.mark.parametrize("seed", range(8))
def test_sorted_data_sets_change_no_result(seed):
    system = random_system(seed, ordered=False)
    short, long = finite.compose(system), finite.compose(replace(system, ordered=True))
    for few, many in zip(map(finite.analyse, short), map(finite.analyse, long), strict=True):
        for term in ("error", "mutual", "lautum", "mismatch"):
            assert getattr(few, term) == pytest.approx(getattr(many, term), abs=1e-12)


def test_fedavg_has_the_error_of_the_pooled_mean():
    # A step of a half lands on the mean of all 8 samples, whose error is 2 variance / 8.
    sources = [coin(0.2, samples=3), coin(0.7, samples=5)]
    results = map(finite.analyse, finite.compose(finite.fedavg(sources, GRID, 2, 0.5)))
    assert [r.error for r in results] == pytest.approx([2 * 0.16 / 8, 2 * 0.21 / 8], abs=1e-14)


@pytest.mark.parametrize("rounds", [0, 1, 2, 3])
def test_fedavg_halves_its_distance_each_round_at_a_step_of_a_quarter(rounds):
    system = finite.fedavg([coin(0.3)], GRID, rounds, 0.25, noise=0.1)
    expected = 0.9 * (1 - 0.5**rounds) * 2 * 0.21
    assert finite.analyse(finite.compose(system)[0]).error == pytest.approx(expected, abs=1e-14)


def test_data_too_unlikely_for_a_float_still_count():
    (algorithm,) = finite.compose(finite.fedavg([coin(1e-5, samples=100)], GRID, 1, 0.5))
    assert algorithm.log_data.min() == pytest.approx(100 * math.log(1e-5))
    # Only data of probability under 1e-400 choose the last model.
    assert finite.analyse(algorithm, reference=GRID < 1).own_divergence == math.inf


@pytest.mark.parametrize("rate", ["uplink_rate", "downlink_rate"])
def test_two_messages_in_two_rounds_need_half_a_bit(rate):
    assert len(finite.compose(chatter(2, **{rate: 0.5}))) == 2
    with pytest.raises(FedGCError, match=rf"{rate} of client 0 is 0.49 bits.*need 0.5"):
        finite.compose(chatter(2, **{rate: 0.49}))


@pytest.mark.parametrize(
    ("rounds", "samples", "size"),
    [(1, 40, r"1\.2e24 combinations"), (1, 10**9, r"e602059991 comb"), (10**9, 1, "4 comb")],
)
def test_too_many_data_sets_or_rounds_are_refused_before_any_kernel_runs(rounds, samples, size):
    with pytest.raises(FedGCError, match=f"too large.*{size}"):
        finite.compose(chatter(rounds, samples, messenger=lambda *_: pytest.fail("was called")))


def test_branching_histories_are_refused_within_a_few_rounds():
    reached = []

    def messenger(dataset, received, sent):
        reached.append(len(sent))
        return {0: 0.5, 1: 0.5}

    with pytest.raises(FedGCError, match=r"rounds=40 need at least [\d,]+ steps"):
        finite.compose(chatter(40, messenger=messenger))
    assert max(reached) < 6


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: finite.Source([0.5, 0.6], [[0, 1]], 1), "distribution must be probabilities"),
        (lambda: finite.Source([math.nan, 1], [[0, 1]], 1), "distribution must be probabilities"),
        (lambda: finite.Source([], [[]], 1), "distribution must be probabilities"),
        (lambda: finite.Source("fair", [[0, 1]], 1), "array of numbers"),
        (lambda: finite.Source([1], [[0, 1]], 1), r"shape \(1, 2\)"),
        (lambda: finite.Source([1], [[math.inf]], 1), "finite and not negative"),
        (lambda: coin(samples=0), "samples must be a whole number"),
        (lambda: chatter(1.5), "rounds must be a whole number"),
        (lambda: chatter(1, uplink_rate=-1), "0 or more bits"),
        (lambda: finite.fedavg([], GRID, 1, 0.5), "at least one client"),
        (lambda: finite.fedavg([coin()], GRID[::-1], 1, 0.5), "rising order"),
        (lambda: finite.fedavg([coin()], GRID[1:], 1, 0.5), "each of the 8 values"),
        (lambda: finite.fedavg([coin()], GRID, 1, 0.5, start=9), "0 to 8"),
        (lambda: finite.fedavg([coin()], GRID, 1, 0.5, noise=2), "noise from 0 to 1"),
        (lambda: finite.compose(chatter(1, messenger=lambda *_: 0)), "client 0 must return"),
        (lambda: finite.compose(chatter(1, messenger=lambda *_: {0: 0.9})), "sum of 1"),
        (lambda: finite.compose(chatter(1, learner=lambda *_: [1])), "each of the 9 rows"),
        (lambda: finite.compose(replace(chatter(1), server=lambda *_: {0: 1})), "Send a tuple"),
    ],
)
def test_a_malformed_system_is_explained(attempt, message):
    with pytest.raises(FedGCError, match=message):
        attempt()
