from dataclasses import replace

import numpy as np
import pytest

from fedgc.federated.estimates import convergence, fit_row, instant_states, wald_p_value
from fedgc.federated.plots import convergence_figure
from fedgc.federated.simulate import random_plant, simulate
from fedgc.federated.state_space import Model

ROWS = 3000
WHOLE = np.zeros(ROWS, np.int64)


def drawn(rng, states, sensors):
    """A chain's rows, and its true model but for a first guess of the noise that is too low."""
    links = [(m, m + 1) for m in range(len(states) - 1)]
    plant = random_plant(rng, states, sensors, links, sensor_noise=1)
    model = Model(**vars(plant), processes=("boiler", "turbine", "pump")[: len(states)])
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
        last = convergence(model, values, WHOLE)[0].groupby(["source", "target"]).tail(1)
        p_values = last.set_index(["source", "target"])["p_value"]
        false_links.append(p_values["boiler", "pump"] < 0.05)
    assert sum(false_links) <= 3


@pytest.mark.parametrize("sensors", [2, 3, 4])
def test_a_process_whose_noise_is_open_is_named_and_has_no_band(sensors):
    values, model = drawn(np.random.default_rng(2), [1, 1, 2], [8, 8, sensors])
    table, warnings = convergence(model, values, WHOLE)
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
    model = Model(**vars(replace(plant, R=R)), processes=("a", "b"))
    table, warnings = convergence(model, values, np.zeros(len(values), np.int64))
    link = table[table["source"] == "a"].iloc[-1]
    assert link["error"] < 0.06 * link["reference_norm"]
    assert not warnings
