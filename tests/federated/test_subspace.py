import numpy as np
import pandas as pd
import pytest
from nfoursid.nfoursid import NFourSID
from numpy.lib.stride_tricks import sliding_window_view
from scipy.linalg import subspace_angles
from scipy.optimize import linear_sum_assignment

from fedgc.core.messages import FedGCError
from fedgc.federated.identify import project, realise, window_covariance
from fedgc.federated.simulate import random_plant, simulate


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
        project([np.ones((5, 2))], 3, "n4sid")


@pytest.mark.parametrize("weighting", ["n4sid", "cva"])
def test_recovers_a_known_systems_eigenvalues(weighting):
    plant, values = known_plant(100_000)
    A, C = realise(project([values], 5, weighting), 4)
    assert eigenvalue_distance(A, plant.A) < 0.02
    assert subspace_angles(C, plant.C).max() < 0.02


def test_agrees_with_nfoursid():
    _, values = known_plant(3000)
    table = pd.DataFrame(values).add_prefix("y")
    peer = NFourSID(table, output_columns=list(table), num_block_rows=4)
    peer.subspace_identification()
    theirs, _ = peer.system_identification(rank=4)
    A, C = realise(project([values], 4, "n4sid"), 4)
    assert eigenvalue_distance(A, theirs.a) < 0.02
    assert subspace_angles(C, theirs.c).max() < 0.02
