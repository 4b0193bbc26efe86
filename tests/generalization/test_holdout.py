import numpy as np
import pytest

from fedgc.federated.simulate import simulate
from fedgc.generalization.holdout import Blocking, choose_blocking, held_out_splits
from fedgc.generalization.learning_curves import cross_record_error, spaced_windows
from support.holdout_study import curve_coverage, refitter, splits_of, study_plant, summary_coverage


def test_no_training_row_is_within_the_gap_of_a_test_row():
    rounds = np.delete(np.arange(1, 530), [100, 101, 300])
    splits = held_out_splits(rounds, Blocking(5, 12, False))
    assert len(np.unique([testing for _, testing in splits])) == 525
    for training, testing in splits:
        assert np.abs(np.subtract.outer(training, testing)).min() > 12
        assert len(set(training)) >= len(rounds) - len(testing) - 24
    windows = np.array(spaced_windows(rounds, 30, 12, 50))
    assert windows.shape == (12, 30)
    assert (windows[1:, 0] - windows[:-1, -1]).min() > 12


@pytest.mark.parametrize(
    ("pole", "given", "gap", "is_short"),
    [
        (0, None, 1, False),
        (0.9, None, 29, False),
        (0.999, None, 50, True),
        (1.1, None, 50, True),
        (0.9, 5, 5, True),
    ],
)
def test_the_gap_follows_the_slowest_mode(pole, given, gap, is_short):
    assert choose_blocking(np.array([[pole]]), 1000, 5, given) == Blocking(5, gap, is_short)


def test_held_out_rows_do_not_reach_the_fit():
    rng, plant = study_plant(0, 0.9)
    values = simulate(plant, 1000, rng)
    training, testing = splits_of(values, plant.A)[2]
    before = refitter(values, plant.sensor_dims)(training)
    values[testing] = np.nan
    after = refitter(values, plant.sensor_dims)(training)
    np.testing.assert_array_equal(after.centre, before.centre)
    np.testing.assert_array_equal(after.model.A, before.model.A)


def test_the_jackknife_matches_leaving_each_record_out():
    risks = np.random.default_rng(0).random((7, 7))
    kept = [np.delete(np.arange(7), i) for i in range(7)]
    tables = [risks[np.ix_(rows, rows)] for rows in kept]
    without = [t[~np.eye(6, dtype=bool)].mean() - np.diag(t).mean() for t in tables]
    estimate = cross_record_error(risks)
    assert estimate.value == pytest.approx(np.mean(without))
    assert estimate.high - estimate.value == pytest.approx(2.446912 * np.sqrt(6 * np.var(without)))


def test_the_intervals_cover_the_truth():
    # Three standard errors under the documented 96% of 40 cases, and under 92% of 60.
    assert summary_coverage(plants=20, largest_pole=0.9) >= 0.86
    assert curve_coverage(plants=3, records=20, largest_pole=0.9) >= 0.81
