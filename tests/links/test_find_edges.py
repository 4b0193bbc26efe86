"""`find_edges` on simulated plants whose links are known, and on awkward or bad input."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from fedgc import FedGCError, find_edges, fit
from support.networks import CHAIN, chain, drifting, links

NUMBERS = ["strength", "strength_low", "strength_high", "p_value", "q_value"]
NOTES = pd.DataFrame({"tag": [f"valve checked by shift number {n}" for n in range(90)]})


def unnamed(plant):
    """Find the links without their sensors, since these tests reorder an array's columns."""
    return find_edges(plant).drop(columns=["source_sensor", "target_sensor"])


def firm(table):
    return links(table[table["grade"] == "firm"])


def test_a_chain_gives_its_direct_links_only():
    table = find_edges(chain(sensor_noise=1.0))
    assert list(table) == [
        *["source", "target", *NUMBERS, "detected", "status", "warnings"],
        *["grade", "lag", "source_sensor", "target_sensor", "why_weak", "method", "scale"],
    ]
    assert links(table) == CHAIN
    assert set(table["status"]) == {"ok"}
    assert (table["strength_low"] <= table["strength"]).all()
    assert (table["strength"] <= table["strength_high"]).all()


@pytest.mark.parametrize("kind", ["factors", "own dynamics"])
def test_units_and_the_order_of_columns_and_processes_change_nothing(kind):
    rng = np.random.default_rng(1)
    plant = chain()
    if kind == "own dynamics":
        plant = {name: y + 3 * drifting(rng, *y.shape, 0.98) for name, y in plant.items()}
    changed = {
        name: rng.permutation(y * np.geomspace(1e-160, 1e160, 8) * rng.choice([-1, 1], 8), axis=1)
        for name, y in reversed({name: y + 1000 for name, y in plant.items()}.items())
    }
    tables = [unnamed(p).set_index(["source", "target"]).sort_index() for p in (plant, changed)]
    pd.testing.assert_frame_equal(*tables, rtol=1e-5, atol=1e-9)


@pytest.mark.parametrize("delay", [1, 5, 12])
@pytest.mark.parametrize("pole", [0.0, 0.9])
def test_a_delayed_copy_in_another_process_is_a_link(delay, pole):
    rng = np.random.default_rng(2)
    a, b, c = (drifting(rng, 1500, 4, pole) for _ in range(3))
    b[delay:, 0] = a[:-delay, 1]
    assert links(find_edges({"a": a, "b": b, "c": c})) == {("a", "b")}


def test_a_longer_delay_needs_a_larger_max_lag():
    rng = np.random.default_rng(3)
    a = drifting(rng, 3000, 1, 0.2)
    b = drifting(rng, 3000, 1)
    b[70:] += 0.5 * a[:-70]
    assert links(find_edges({"a": a, "b": b})) == set()
    assert links(find_edges({"a": a, "b": b}, max_lag=80)) == {("a", "b")}
    assert "Raise max_lag" in find_edges({"a": a, "b": b}, max_lag=70)["warnings"][0]
    assert links(find_edges({"a": a[:-40], "b": b[40:]})) == {("a", "b")}
    assert links(find_edges({"a": a[:-40], "b": b[40:]}, max_lag=20)) == set()


def shared_pattern(kind, rng, rows):
    t = np.arange(rows)
    return {
        "sine": 3 * np.sin(2 * np.pi * t / 47.3),
        "shift pattern": 3 * rng.standard_normal(24)[t % 24],
        "long square wave": 3.0 * (t % 288 < 100),
        "ramp": 20 * t / rows,
        "slow drift": 10 * np.sin(2.5 * np.pi * (t / rows) ** 2),
        "random walk": 0.1 * np.cumsum(rng.standard_normal(rows)),
    }[kind]


@pytest.mark.parametrize(
    "kind", ["sine", "shift pattern", "long square wave", "ramp", "slow drift", "random walk"]
)
@pytest.mark.parametrize("sensors", [2, 8])
def test_a_shared_pattern_is_no_link_and_hides_none(kind, sensors):
    rng = np.random.default_rng(4)
    pattern = shared_pattern(kind, rng, 3000)
    plant = chain(sensors=sensors)
    plant["c"] = chain(seed=9, sensors=sensors)["c"]
    plant = {name: y + np.outer(pattern, rng.standard_normal(sensors)) for name, y in plant.items()}
    # A known limit: a random walk is a hidden driver, which two sensors cannot measure apart.
    inputs = pattern if (kind, sensors) == ("random walk", 2) else None
    assert firm(find_edges(plant, inputs=inputs)) == {("a", "b")}


@pytest.mark.parametrize("kind", ["faint random walk", "change of mode"])
def test_a_drift_that_few_sensors_share_is_rarely_a_link(kind):
    detected = []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        rows = 4000
        shared = {
            "faint random walk": 0.03 * np.cumsum(rng.standard_normal(rows)),
            "change of mode": 4.0 * (np.arange(rows) > rng.integers(1000, 3000)),
        }[kind]
        plant = {
            name: np.column_stack([drifting(rng, rows, 2), shared]) @ rng.standard_normal((3, 4))
            + 0.5 * rng.standard_normal((rows, 4))
            for name in "abc"
        }
        detected += list(find_edges(plant)["detected"])
    assert np.mean(detected) <= 0.1


@pytest.mark.parametrize("repeats", [0.7, 2.4, 11.5])
def test_a_slow_cycle_that_dwarfs_the_signal_is_no_link(repeats):
    rng = np.random.default_rng(0)
    angle = np.linspace(0, 2 * np.pi * repeats, 20_000)[:, None]
    plant = {
        name: drifting(rng, 20_000, 12, 0.95) + 30 * np.sin(angle + 6 * rng.random(12))
        for name in "abc"
    }
    assert links(find_edges(plant)) == set()


def test_a_link_that_may_pass_through_a_poorly_measured_process_is_weak():
    plant = chain(rows=20_000, sensor_noise=1.0)
    table = find_edges({**plant, "b": plant["b"][:, :2]}).set_index(["source", "target"])
    assert table.loc[("a", "c"), "why_weak"] == "by-product of b → c"


def test_noise_that_another_process_repeats_is_not_corrected_for():
    plant = chain(sensor_noise=1.0)
    plant["d"] = plant["a"][:, :6] + 0.1 * drifting(np.random.default_rng(0), 3000, 6)
    fitted = fit(plant)
    table = fitted.edges.set_index(["source", "target"])
    assert "share what looked like sensor noise in a" in fitted.findings.processes["a"].warnings[0]
    assert table["strength_high"].drop(("b", "c")).max() < 0.2


def test_independent_on_off_actuators_are_rarely_linked():
    rng = np.random.default_rng(5)
    p_values = []
    for _ in range(25):
        switches = np.cumsum(rng.random((3, 1000, 3)) < [0.001, 0.01, 0.05], axis=1) % 2
        p_values += list(find_edges(dict(zip("abc", switches, strict=True)))["p_value"])
    assert np.mean(np.array(p_values) < 0.05) <= 0.08
    assert np.isfinite(p_values).all()


def test_columns_that_add_nothing_change_nothing():
    plant = chain()
    y = plant["a"]
    padded = np.column_stack([np.full(len(y), 0.1), y, -2 * y[:, 3], y.sum(1), y[:, 0] * np.nan])
    pd.testing.assert_frame_equal(unnamed({**plant, "a": padded}), unnamed(plant), rtol=1e-5)


@pytest.mark.parametrize("kind", ["ramp", "sine", "square", "delayed copy", "spike"])
def test_a_noise_free_column_leaves_the_links(kind):
    plant = chain()
    t = np.arange(3000)
    for name, y in plant.items():
        extra = {
            "ramp": t,
            "sine": np.sin(t / 7.7 + ord(name)),
            "square": (t + ord(name)) % 40 < 20,
            "delayed copy": np.roll(y[:, 0], 2),
            "spike": t == 7 * ord(name) ** 2 % 3000,
        }[kind]
        plant[name] = np.column_stack([y, extra])
    assert links(find_edges(plant)) == CHAIN


@pytest.mark.parametrize(
    ("column", "reason"),
    [
        (np.ones(3000), "No sensor of d varies"),
        (np.full(3000, np.nan), "No sensor of d varies"),
        (np.arange(3000), "fixed cycle or ramp"),
        (np.sin(np.arange(3000) / 5), "fixed cycle or ramp"),
        (np.arange(3000) % 50 < 20, "fixed cycle or ramp"),
    ],
)
def test_a_process_without_innovations_is_untestable_and_spares_the_rest(column, reason):
    table = find_edges({**chain(), "d": column})
    with_d = table[(table["source"] == "d") | (table["target"] == "d")]
    assert set(with_d["status"]) == {"untestable"}
    assert with_d[NUMBERS].isna().all(axis=None)
    assert with_d["warnings"].str.contains(reason).all()
    assert links(table) == CHAIN


def test_a_process_given_twice_is_a_copy_and_spares_the_rest():
    plant = chain()
    table = find_edges({**plant, "twin": plant["a"]})
    assert "copy of other columns" in table.set_index(["source", "target"]).warnings["twin", "b"]
    assert links(table) == CHAIN


@pytest.mark.parametrize("rows", [0, 1, 2, 5, 25, 31, 35, 50, 70, 120])
@pytest.mark.parametrize("sensors", [1, 3, 40])
def test_few_rows_give_a_reason_or_a_warning(rows, sensors):
    rng = np.random.default_rng(6)
    table = find_edges({name: drifting(rng, 200, sensors)[:rows] for name in "abc"})
    assert set(table["status"]) == {"untestable" if rows <= 30 else "doubtful"}
    assert table["warnings"].str.len().all()
    assert links(table) == set()


def test_missing_cells_break_the_record_and_keep_the_links():
    rng = np.random.default_rng(7)
    plant = {name: np.where(rng.random(y.shape) < 0.01, np.nan, y) for name, y in chain().items()}
    assert links(find_edges(plant)) == CHAIN


def test_frames_with_clocks_are_matched_by_time():
    index = pd.date_range("2024-01-01", periods=3000, freq="min", tz="UTC")
    frames = {name: pd.DataFrame(y, index) for name, y in chain().items()}
    frames["a"] = frames["a"].iloc[100:].tz_convert("Asia/Tokyo")
    frames["b"] = frames["b"].drop(index[1000:1100]).iloc[::-1]
    assert links(find_edges(frames)) == CHAIN


def test_a_warning_names_its_link_and_its_cure_works():
    rng = np.random.default_rng(8)
    weather = drifting(rng, 6001, 1)
    x, y, z = (drifting(rng, 6000, 1) for _ in range(3))
    plant = {"x": x + 3 * weather[1:], "y": y + 3 * weather[1:] + 2 * weather[:-1], "z": z}
    table = find_edges(plant)
    warning, reverse = table.loc[table["status"] == "doubtful", "warnings"]
    assert reverse.startswith("y → x: ")
    assert warning.startswith("x → y: The two also move together")
    assert "inputs" in warning
    assert links(find_edges(plant, inputs=weather[1:])) == set()


@pytest.mark.parametrize(
    ("processes", "options", "cause"),
    [
        ({"a": np.ones(50)}, {}, "two or more"),
        ({"a": np.ones(50), "b": np.ones(60)}, {}, "a has 50, b has 60"),
        ({"a": np.ones((2, 3, 4)), "b": np.ones(2)}, {}, "a is not a table"),
        ({"a": np.ones((3, 5000)), "b": np.ones((3, 5000))}, {}, "time along the rows"),
        ({"a": NOTES, "b": np.ones(len(NOTES))}, {}, '"tag" does not hold'),
        ({"a": np.ones(9), "b": np.ones(9)}, {"fdr": 5}, "fdr is 5"),
        ({"a": np.ones(9), "b": np.ones(9)}, {"max_lag": 0}, "max_lag is 0"),
        ({"a": np.ones(9), "boiler": np.ones(9)}, {"order": {"boilr": 2}}, 'mean "boiler"'),
    ],
)
def test_bad_input_is_refused_with_its_cause(processes, options, cause):
    with pytest.raises(FedGCError, match=cause):
        find_edges(processes, **options)


def test_importing_the_package_loads_no_numerical_library():
    code = "import sys, fedgc; assert 'numpy' not in sys.modules; fedgc.find_edges"
    subprocess.run([sys.executable, "-c", code], check=True)
