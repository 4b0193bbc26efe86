"""Identification recovers simulated plants, and agrees with a peer library."""

import numpy as np
import pandas as pd
import pytest
from nfoursid.nfoursid import NFourSID
from numpy.lib.stride_tricks import sliding_window_view
from scipy.linalg import block_diag, subspace_angles
from scipy.optimize import linear_sum_assignment

from fedgc.core.messages import FedGCError
from fedgc.federated.identify import (
    block_diagonalise,
    project_future_on_past,
    realise_system,
    window_covariance,
)
from fedgc.federated.kalman import filter_client_states, filter_states, kalman_gain
from fedgc.federated.simulate import random_plant, simulate
from support.plants import hai_record, identified
from support.recovery import recovery


def small_record(rows=2000):
    rng = np.random.default_rng(0)
    return simulate(random_plant(rng, [2, 1], [5, 4], [(0, 1)]), rows, rng)


@pytest.mark.parametrize("method", ["joint", "local"])
def test_recovers_state_counts_and_blocks_of_random_plants(method):
    share, errors = recovery(method)
    assert share >= 0.9
    # The links have norm 0.3.
    assert np.median(errors["present"]) < 0.06
    assert np.median(errors["absent"]) < 0.06


@pytest.mark.parametrize("order", [None, 3, 4, 6, 8, 12, 16])
def test_every_hai_process_gets_a_state_and_an_orthonormal_block(order):
    record = hai_record()
    model = identified(record.values, record.sensor_dims, order=order).model
    assert all(1 <= p <= d for p, d in zip(model.state_dims, model.sensor_dims, strict=True))
    np.testing.assert_allclose(model.C.T @ model.C, np.eye(len(model.A)), atol=1e-12)
    np.testing.assert_array_equal(model.C, block_diag(*(model.local(m)[1] for m in range(3))))


def test_a_state_spread_over_all_processes_goes_to_nobody():
    own = block_diag(*[np.array([[1.0], [0.0]])] * 3)
    shared = np.tile([[0.0], [1.0]], (3, 1))
    mixed = np.hstack([own, shared]) @ np.random.default_rng(0).standard_normal((4, 4))
    result = block_diagonalise(mixed, np.eye(6), [2, 2, 2], threshold=0.5, max_states=2)
    assert result.unassigned == 1
    np.testing.assert_allclose(block_diag(*result.blocks), own, atol=1e-12)


def test_warns_when_processes_share_their_states():
    values = small_record()[:, :5]
    twin = values + 0.3 * np.random.default_rng(1).standard_normal(values.shape)
    result = identified(np.hstack([values, twin]), [5, 5])
    assert result.kept_share < 0.7
    assert "share states" in result.warnings[0]


def test_A_is_the_least_squares_fit_of_the_implied_states():
    values = small_record()
    model = identified(values, [5, 4]).model
    states = values @ np.linalg.pinv(model.C).T
    A = np.linalg.lstsq(states[:-1], states[1:])[0].T
    residuals = states[1:] - states[:-1] @ A.T
    np.testing.assert_allclose(model.A, A, atol=1e-10)
    np.testing.assert_allclose(model.Q, residuals.T @ residuals / len(residuals), atol=1e-10)


def test_an_unstable_block_is_named():
    values = small_record(300)
    values[:, 5:] += 1.03 ** np.arange(300)[:, None]
    warnings = identified(values, [5, 4], method="local", order=1).warnings
    assert any("block of process 1 is unstable" in warning for warning in warnings)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"order": 1}, "each of the 2 processes needs a state"),
        ({"order": 10}, "only 9 usable sensors"),
        ({"order": {"process 0": 2}}, "method: local"),
        ({"block_rows": 500}, "Set it to 444 or less"),
    ],
)
def test_an_impossible_size_is_explained(settings, message):
    with pytest.raises(FedGCError, match=message):
        identified(small_record(), [5, 4], **settings)


def test_a_local_order_can_be_set_for_one_process():
    result = identified(small_record(), [5, 4], method="local", order={"process 1": 3})
    assert result.model.state_dims == (2, 3)


def test_the_filter_converges_to_the_textbook_time_varying_one():
    rng = np.random.default_rng(0)
    plant = random_plant(rng, [3], [4], [], sensor_noise=1.0)
    A, C, Q, R = plant.A, plant.C, plant.Q, plant.R
    values = simulate(plant, 200, rng)
    state, P = np.zeros(3), np.eye(3)
    for y in values:
        P = A @ P @ A.T + Q
        gain = P @ C.T @ np.linalg.inv(C @ P @ C.T + R)
        state, P = A @ state + gain @ (y - C @ A @ state), P - gain @ C @ P
    ours = filter_states(A, C, kalman_gain(A, C, Q, R), values)
    np.testing.assert_allclose(ours[-1], state, atol=1e-9)


def test_the_filter_forgets_everything_at_a_break():
    values = small_record()
    model = identified(values, [5, 4]).model
    broken = filter_client_states(model, values, np.arange(2000) // 1000)
    np.testing.assert_allclose(
        broken[1000:], filter_client_states(model, values[1000:], np.zeros(1000))
    )


def eigenvalue_distance(first, second):
    distances = np.abs(np.linalg.eigvals(first)[:, None] - np.linalg.eigvals(second))
    return distances[linear_sum_assignment(distances)].max()


def known_plant(rows):
    rng = np.random.default_rng(0)
    plant = random_plant(rng, [2, 2], [4, 4], [(0, 1)])
    return plant, simulate(plant, rows, rng)


def test_window_covariance_is_that_of_the_hankel_matrix_and_spans_no_break():
    rng = np.random.default_rng(0)
    segments = [rng.standard_normal((rows, 3)) for rows in (40, 6, 2, 17)]
    windows = [sliding_window_view(s, (6, 3)).reshape(-1, 18) for s in segments if len(s) >= 6]
    hankel = np.vstack(windows)
    covariance, count = window_covariance(segments, 6)
    assert count == len(hankel) == 35 + 1 + 12
    np.testing.assert_allclose(covariance, hankel.T @ hankel / count, atol=1e-13)


def test_a_horizon_longer_than_every_segment_names_the_setting():
    with pytest.raises(FedGCError, match="block_rows"):
        project_future_on_past([np.ones((5, 2))], 3, "n4sid")


@pytest.mark.parametrize("weighting", ["n4sid", "cva"])
def test_recovers_a_known_systems_eigenvalues(weighting):
    plant, values = known_plant(100_000)
    A, C = realise_system(project_future_on_past([values], 5, weighting), 4)
    assert eigenvalue_distance(A, plant.A) < 0.02
    assert subspace_angles(C, plant.C).max() < 0.02


def test_agrees_with_nfoursid():
    _, values = known_plant(3000)
    table = pd.DataFrame(values).add_prefix("y")
    peer = NFourSID(table, output_columns=list(table), num_block_rows=4)
    peer.subspace_identification()
    theirs, _ = peer.system_identification(rank=4)
    A, C = realise_system(project_future_on_past([values], 4, "n4sid"), 4)
    assert eigenvalue_distance(A, theirs.a) < 0.02
    assert subspace_angles(C, theirs.c).max() < 0.02
