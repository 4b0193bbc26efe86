"""The errors-in-variables estimator, its confidence regions and its table."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import chi2

from fedgc.core.arrays import block_slices, rows_with_predecessor
from fedgc.core.compiled import linear_recursion
from fedgc.core.storage import read_arrays
from fedgc.federated.estimates import (
    Benchmark,
    RowFit,
    SentStates,
    convergence_rows,
    error_band,
    estimate_convergence,
    fedgc_error_rows,
    fit_row,
    instant_states,
    sensor_noise,
    unexplained_memory,
    wald_p_value,
)
from fedgc.federated.plots import convergence_figure
from fedgc.federated.simulate import random_plant, simulate
from fedgc.federated.state_space import BlockModel
from fedgc.reading.record import load_record
from fedgc.studies.fedgc_calibration import (
    CONSISTENT,
    FEDGC_NOISE,
    FEW_SENSORS,
    measure_plant,
    pool_rates,
    rates_as_markdown,
)
from support.workflow import snakemake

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
    rng, rounds = np.random.default_rng(1), rows_with_predecessor(np.arange(3000) // segment_rows)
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
    table = pool_rates(pairs)
    consistent, fedgc = (table.set_index("method").loc[m] for m in (CONSISTENT, FEDGC_NOISE))
    assert consistent["median_error"] < 0.2 < 0.8 < fedgc["median_error"]
    assert consistent["false_links"] < 0.15 < fedgc["false_links"]
    assert pairs["covered"].mean() > 0.85
    assert (
        f"| {CONSISTENT} | 3,000 | 1 | 4-30 | 100.0% | {consistent['false_links']:.1%}"
        in rates_as_markdown(table)
    )


def test_the_calibration_with_few_sensors_counts_the_pairs_that_get_no_region():
    pairs = pd.DataFrame(
        row for draw in range(12) for row in measure_plant(7, draw, 1.0, 3000, FEW_SENSORS)
    )
    (summary,) = pool_rates(pairs).to_dict("records")
    assert 0 < summary["tested"] == pairs["covered"].notna().mean() < 1
    assert pairs["covered"].mean() > 0.85


def test_a_large_plant_shows_its_largest_blocks():
    size, rounds = 7, np.array([10, 100])
    truth = np.arange(size * size, dtype=float).reshape(size, size)
    model = BlockModel(*[truth] * 4, tuple("abcdefg"), (1,) * size, (1,) * size)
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


ROWS = 3000
WHOLE = np.zeros(ROWS, np.int64)


def drawn(rng, states, sensors):
    """A chain's rows, and its true model but for a first guess of the noise that is too low."""
    links = [(m, m + 1) for m in range(len(states) - 1)]
    plant = random_plant(rng, states, sensors, links, sensor_noise=1)
    model = BlockModel(**vars(plant), processes=("boiler", "turbine", "pump")[: len(states)])
    return simulate(plant, ROWS, rng), replace(model, R=0.3 * plant.R)


def covers(model, sent):
    """Whether the regions hold the link and the target's own block, which N moves most."""
    rows = model.states[1]
    (fit,) = fit_row(
        sent.states[:, rows], sent, model.states, np.arange(1, ROWS), np.array([ROWS - 1])
    )
    miss = fit.A - model.A[rows]
    return [wald_p_value(miss[:, model.states[n]], fit.covariances[n]) > 0.05 for n in (0, 1)]


def test_the_noises_covariance_is_that_of_many_records():
    rng = np.random.default_rng(1)
    _, model = drawn(rng, [2], [6])
    plant = replace(model, R=np.eye(6))
    states = rng.standard_normal((ROWS, 2)) @ model.C.T
    sent = [instant_states(plant, states + rng.standard_normal((ROWS, 6))) for _ in range(800)]
    measured = np.cov([one.noise.ravel() for one in sent], rowvar=False)
    predicted = np.mean([one.noise_covariance for one in sent], axis=0)
    # A variance of 800 draws has a standard error of 5%.
    assert np.linalg.norm(predicted - measured) < 0.15 * np.linalg.norm(measured)


@pytest.mark.parametrize(("states", "sensors"), [(1, 3), (2, 5)])
def test_with_barely_enough_sensors_the_region_needs_the_noises_uncertainty(states, sensors):
    rng, hits = np.random.default_rng(0), []
    while len(hits) < 300:
        values, model = drawn(rng, [states] * 2, [sensors] * 2)
        sent = instant_states(model, values)
        exact = replace(sent, noise_covariance=0 * sent.noise_covariance)
        if sent.identified.all():
            hits.append([covers(model, known) for known in (sent, exact)])
    carried, as_exact = np.mean(hits, axis=0)
    assert as_exact.min() < 0.9 <= carried.min()


def test_a_process_whose_noise_is_open_does_not_pass_its_link_to_the_one_that_drives_it():
    rng, false_links = np.random.default_rng(4), []
    for _ in range(20):
        values, model = drawn(rng, [1, 1, 1], [8, 1, 8])
        last = estimate_convergence(model, values, WHOLE)[0].groupby(["source", "target"]).tail(1)
        p_values = last.set_index(["source", "target"])["p_value"]
        false_links.append(p_values["boiler", "pump"] < 0.05)
    assert sum(false_links) <= 3


@pytest.mark.parametrize("sensors", [2, 3, 4])
def test_a_process_whose_noise_is_open_is_named_and_has_no_band(sensors):
    values, model = drawn(np.random.default_rng(2), [1, 1, 2], [8, 8, sensors])
    table, warnings = estimate_convergence(model, values, WHOLE)
    assert [name for name in model.processes if name in " ".join(warnings)] == ["pump"]
    touched = (table[["source", "target"]] == "pump").any(axis=1)
    given = table[["band_low", "band_high", "p_value", "covered"]].notna()
    assert not given[touched].any(axis=None)
    assert given[~touched & (table["round"] == ROWS - 1)].all(axis=None)
    assert set(table[touched]["region"]) == {"noise not identified"}
    texts = [t.get_text() for axes in convergence_figure(table, table, "").axes for t in axes.texts]
    assert texts.count("no band: noise not identified") == 4


@pytest.mark.parametrize("R", [np.zeros((12, 12)), np.kron(np.eye(2), 0.5 + 0.5 * np.eye(6))])
def test_a_models_sensors_may_have_no_noise_or_share_it(R):
    rng = np.random.default_rng(3)
    plant = random_plant(rng, [2, 2], [6, 6], [(0, 1)], sensor_noise=0)
    values = simulate(plant, 50_000, rng) + rng.multivariate_normal(np.zeros(12), R, 50_000)
    model = BlockModel(**vars(replace(plant, R=R)), processes=("a", "b"))
    table, warnings = estimate_convergence(model, values, np.zeros(len(values), np.int64))
    link = table[table["source"] == "a"].iloc[-1]
    assert link["error"] < 0.06 * link["reference_norm"]
    assert not warnings


def test_a_simulated_plants_error_is_against_its_truth_in_the_identified_basis(tmp_path):
    plant = {
        "preset": "demo",
        # Reading scales the columns, and here also drops one and changes their order.
        "processes": {"a": ["a_7", "a_*"], "b": ["b_*"]},
        "reading": {"ignore_columns": ["b_2"]},
        "simulation": {"rows": 20_000, "sensor_noise": 1, "links": [["a", "b"]]},
    }
    snakemake(tmp_path, "results/x/convergence.csv", config={"datasets": {"x": plant}})
    table = pd.read_csv(tmp_path / "results/x/convergence.csv")
    assert ",".join(table.columns[:6]) == "source,target,round,error,trace_cov,reference_norm"
    assert set(table["against"]) == {"truth"}
    last = table[table["round"] == 19_999].set_index("source")
    assert last.loc["b", "reference_norm"] == 0
    assert last.loc["a", "error"] < 0.1 * last.loc["a", "reference_norm"]
    assert (last["error"] < 3 * np.sqrt(last["trace_cov"])).all()
    with np.load(tmp_path / "results/x/consistent/b.npz") as fit:
        assert np.isclose(np.trace(fit["covariance_0"][-1]), last.loc["a", "trace_cov"])

    record = load_record(tmp_path / "results/x/record.parquet")
    model = BlockModel.from_arrays(read_arrays(tmp_path / "results/x/model.npz"))
    in_python, _ = estimate_convergence(model, record.values, record.segment)
    assert list(in_python) == list(table)
    same = ["round", "trace_cov", "estimate_norm", "band_low", "band_high", "p_value"]
    np.testing.assert_allclose(in_python[same], table[same], rtol=1e-5, atol=1e-100)
