import numpy as np
import pandas as pd
import pytest
from scipy.stats import chi2

from fedgc.core.arrays import block_slices, rows_with_a_past
from fedgc.core.compiled import linear_recursion
from fedgc.federated.estimates import (
    Benchmark,
    RowFit,
    SentStates,
    convergence_rows,
    error_band,
    fedgc_error_rows,
    fit_row,
    sensor_noise,
    unexplained_memory,
    wald_p_value,
)
from fedgc.federated.plots import convergence_figure
from fedgc.federated.state_space import Model
from fedgc.studies.fedgc_calibration import (
    CONSISTENT,
    FEDGC_NOISE,
    FEW_SENSORS,
    measure_plant,
    summary_markdown,
    summary_table,
)

A = np.array([[0.8, 0.1, 0.0], [-0.2, 0.7, 0.0], [0.3, -0.2, 0.9]])
NOISE, BLOCKS = np.diag([1.0, 0.5, 2.0]), block_slices([2, 1])


def noisy_states(rng, rows, memory=0.0):
    states = linear_recursion(A, rng.standard_normal((rows, 3)))
    noise = np.sqrt(1 - memory**2) * rng.standard_normal((rows, 3)) @ np.sqrt(NOISE)
    return states + linear_recursion(memory * np.eye(3), noise)


def with_known_noise(z):
    return SentStates(z, NOISE, np.zeros((5, 5)), np.ones(2, bool))


def last_fit(z, rounds=None, own=BLOCKS[1]):
    rounds = np.arange(1, len(z)) if rounds is None else rounds
    return fit_row(z[:, own], with_known_noise(z), BLOCKS, rounds, np.array([len(rounds)]))[0]


def test_the_correction_removes_the_bias_of_least_squares():
    z = noisy_states(np.random.default_rng(0), 200_000)
    np.testing.assert_allclose(last_fit(z).A, A[2:], atol=0.015)
    assert np.abs(np.linalg.lstsq(z[:-1], z[1:, 2])[0] - A[2]).max() > 0.1


@pytest.mark.parametrize("segment_rows", [3000, 2])
def test_the_covariance_is_that_of_many_records(segment_rows):
    rng, rounds = np.random.default_rng(1), rows_with_a_past(np.arange(3000) // segment_rows)
    fits = [last_fit(noisy_states(rng, 3000), rounds=rounds, own=BLOCKS[0]) for _ in range(800)]
    measured = np.cov([fit.A[:, :2].ravel(order="F") for fit in fits], rowvar=False)
    predicted = np.mean([fit.covariances[0] for fit in fits], axis=0)
    # A variance of 800 draws has a standard error of 5%.
    assert np.linalg.norm(predicted - measured) < 0.15 * np.linalg.norm(measured)


def test_a_checkpoint_knows_nothing_of_later_rounds():
    z = noisy_states(np.random.default_rng(2), 1000)
    early = fit_row(
        z[:, 2:], with_known_noise(z), BLOCKS, np.arange(1, 1000), np.array([50, 399, 999])
    )[1]
    alone = last_fit(z[:400])
    np.testing.assert_allclose(early.A, alone.A)
    np.testing.assert_allclose(early.covariances[0], alone.covariances[0])


def test_states_that_are_only_noise_give_a_finite_fit_and_no_region():
    rng = np.random.default_rng(3)
    assert last_fit(noisy_states(rng, 500)).resolved
    for z in (rng.standard_normal((500, 3)) @ np.sqrt(NOISE), np.zeros((500, 3))):
        fit = last_fit(z)
        assert np.isfinite(fit.A).all()
        assert not fit.resolved


def test_coloured_noise_shows_as_unexplained_memory():
    rng, rounds = np.random.default_rng(4), np.arange(1, 20_000)
    white, coloured = (
        unexplained_memory(z[:, 2:], z, last_fit(z).A, rounds)
        for z in (noisy_states(rng, 20_000), noisy_states(rng, 20_000, memory=0.6))
    )
    assert white == 0
    assert coloured > 0.05


def test_each_sensors_noise_is_found_from_the_exact_covariance():
    rng = np.random.default_rng(5)
    C, noise = np.linalg.qr(rng.standard_normal((7, 2))).Q, rng.uniform(0.5, 2, 7)
    covariance = C @ np.diag([9.0, 4.0]) @ C.T + np.diag(noise)
    values = np.sqrt(7) * np.linalg.cholesky(covariance).T
    found, left_open = (sensor_noise(seen, values, np.ones(7)) for seen in (3 * C, np.eye(7)))
    np.testing.assert_allclose(found.variances, noise)
    np.testing.assert_array_equal(left_open.variances, np.ones(7))
    assert (found.identified, left_open.identified) == (True, False)


def test_the_band_and_the_test_hold_for_gaussian_errors():
    rng, deviations = np.random.default_rng(6), np.array([1.0, 0.8, 0.5, 0.7])
    low, high = error_band(np.diag(deviations**2))
    norms = np.linalg.norm(deviations * rng.standard_normal((20_000, 4)), axis=1)
    assert np.mean((low < norms) & (norms < high)) == pytest.approx(0.95, abs=0.02)
    block = np.array([[0.0, 1.0], [0.0, 0.0]])
    assert wald_p_value(block, np.diag(deviations**2)) == pytest.approx(chi2.sf(4, 4))


def test_on_identified_plants_the_step_finds_the_links_that_fedgc_misses():
    pairs = pd.DataFrame(row for draw in range(8) for row in measure_plant(7, draw, 1.0, 3000))
    table = summary_table(pairs)
    consistent, fedgc = (table.set_index("method").loc[m] for m in (CONSISTENT, FEDGC_NOISE))
    assert consistent["median_error"] < 0.2 < 0.8 < fedgc["median_error"]
    assert consistent["false_links"] < 0.15 < fedgc["false_links"]
    assert pairs["covered"].mean() > 0.85
    assert (
        f"| {CONSISTENT} | 3,000 | 1 | 4-30 | 100.0% | {consistent['false_links']:.1%}"
        in summary_markdown(table)
    )


def test_the_calibration_with_few_sensors_counts_the_pairs_that_get_no_region():
    pairs = pd.DataFrame(
        row for draw in range(12) for row in measure_plant(7, draw, 1.0, 3000, FEW_SENSORS)
    )
    (summary,) = summary_table(pairs).to_dict("records")
    assert 0 < summary["tested"] == pairs["covered"].notna().mean() < 1
    assert pairs["covered"].mean() > 0.85


def test_a_large_plant_shows_its_largest_blocks():
    size, rounds = 7, np.array([10, 100])
    truth = np.arange(size * size, dtype=float).reshape(size, size)
    model = Model(*[truth] * 4, tuple("abcdefg"), (1,) * size, (1,) * size)
    benchmark, fit = Benchmark("truth", truth), RowFit(np.ones((1, size)), [np.eye(1)] * size, True)
    consistent, fedgc = [], []
    for m in range(size):
        consistent += convergence_rows(model, benchmark, m, rounds, [fit, fit], np.ones(size, bool))
        fedgc += fedgc_error_rows(model, benchmark, m, rounds, np.full((2, 1, size - 1), 2.0))
    panels = convergence_figure(pd.DataFrame(consistent), pd.DataFrame(fedgc), "plant").axes
    assert (len(panels), panels[0].get_title()) == (12, "f → g")
    assert [line.get_ydata()[-1] for line in panels[0].lines] == [45, 46, 47]


def test_fedgcs_curve_is_averaged_over_windows_unless_the_mean_shifts():
    rounds = np.arange(1, 101)
    errors = np.where(rounds % 2, 1.0, 7.0)
    table = pd.DataFrame({"source": "a", "target": "b", "round": rounds, "error": errors}).assign(
        against="truth", reference_norm=1.0, band_low=np.nan, band_high=np.nan, region="none"
    )
    averaged, raw = (convergence_figure(table, table, "", shifts) for shifts in ([], [50]))
    ends, drawn = averaged.axes[0].lines[0].get_data()
    assert len(ends) < 10
    np.testing.assert_allclose(drawn**2, [np.mean(x**2) for x in np.split(errors, ends[:-1])])
    np.testing.assert_array_equal(raw.axes[0].lines[0].get_ydata(), errors)
    said = ["windows" in figure.get_suptitle() for figure in (averaged, raw)]
    assert said == [True, False]
