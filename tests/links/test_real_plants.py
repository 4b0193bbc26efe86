"""Grades, tags, gains and inputs, on plant-like records. The calibration has the full figures."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from statsmodels.tsa.api import VAR

from fedgc import FedGCError, FedGCWarning, find_edges, fit, load, read
from fedgc.studies.link_calibration import DIRECT, measure_family
from fedgc.studies.plants import FAMILIES, LoopOptions, draw_loop_plant
from support.networks import CHAIN, chain, drifting, links
from support.shared_data import HAI_EXTRACT, HAI_PROCESSES, shared_file, tennessee_eastman


def test_firm_links_are_true_in_every_family():
    pooled = {}
    for family in FAMILIES:
        found = measure_family(family, {DIRECT: 4}, 0)[DIRECT].outcomes
        assert np.mean(found["firm_true"]) >= 0.9, family
        assert np.mean(found["firm_found"]) >= 0.7, family
        # A mirror's absent link does predict, so it is rightly detected and doubtful.
        for measure in ("firm_true", "firm_found") if family == "mirror" else found:
            pooled.setdefault(measure, []).extend(found[measure])
    assert np.mean(pooled["firm_true"]) >= 0.97
    assert np.mean(pooled["firm_found"]) >= 0.8
    assert np.mean(pooled["false_positives"]) <= 0.04
    assert np.mean(pooled["doubtful"]) <= 0.03


def test_a_mirror_image_is_weak_and_says_so():
    sensors, _ = FAMILIES["mirror"](5000, np.random.default_rng(0))
    table = find_edges(dict(zip("ab", sensors, strict=True)))
    assert table[["grade", "why_weak"]].to_numpy().tolist() == [
        ["firm", ""],
        ["weak", "mirror of a → b"],
    ]
    assert "True feedback looks the same" in table["warnings"][1]


def test_the_strongest_tags_are_a_true_coupling_with_its_sign_and_dead_time():
    right = []
    for seed in range(5):
        plant = draw_loop_plant(LoopOptions(), 5000, np.random.default_rng(seed))
        frame = pd.DataFrame(plant.readings())
        fitted = fit({f"u{m}": frame.loc[:, plant.unit == m] for m in np.unique(plant.unit)})
        wires = {(str(wire.source), str(wire.target)): wire for wire in plant.couplings}
        firm = fitted.edges.query("grade == 'firm'")[["source", "target"]]
        for pair in fitted.tags.merge(firm).drop_duplicates(["source", "target"]).itertuples():
            wire = wires.get((pair.source_sensor, pair.target_sensor))
            right.append(
                bool(wire) and pair.gain * wire.gain > 0 and abs(pair.delay - wire.dead_time) <= 2
            )
    assert len(right) >= 10
    assert np.mean(right) >= 0.85


def first_order(rng, gain, delay, rows=3000):
    """A flow in hundreds drives a temperature near 60 through a dead time and a lag."""
    flow = drifting(rng, rows, 1, rng.uniform(0.3, 0.95))[:, 0]
    pole = rng.uniform(0.2, 0.9)
    drive = np.roll(flow, delay) + 0.5 * rng.standard_normal(rows)
    heat = 60 + 100 * gain * lfilter([1 - pole], [1, -pole], drive)
    return {"a": pd.DataFrame({"flow": 500 + 100 * flow}), "b": pd.DataFrame({"heat": heat})}


def test_a_gain_is_in_the_files_units_and_its_interval_covers_it():
    rng = np.random.default_rng(0)
    covered = []
    delays = []
    for delay in rng.integers(1, 15, 50):
        pair = fit(first_order(rng, -0.02, delay)).tags.iloc[0]
        covered.append(pair.gain_low <= -0.02 <= pair.gain_high < 0)
        delays.append(pair.delay == delay)
    assert np.mean(covered) >= 0.85
    assert np.mean(delays) >= 0.95


def test_the_tags_survive_saving(tmp_path):
    plant = fit(first_order(np.random.default_rng(1), 0.5, 3))
    plant.save(tmp_path / "plant.npz")
    pd.testing.assert_frame_equal(load(tmp_path / "plant.npz").tags, plant.tags)
    assert list(plant.tags) == [
        *["source", "source_sensor", "target", "target_sensor", "strength", "q_value"],
        *["delay", "gain", "gain_low", "gain_high"],
    ]


def test_a_square_coupling_is_found_and_has_no_gain():
    x, y = drifting(np.random.default_rng(2), 4000, 2, 0.9).T
    plant = fit({"a": x, "b": y + 0.2 * np.roll(x, 3) ** 2})
    assert links(plant.edges) == {("a", "b")}
    assert np.isnan(plant.tags["gain"][0])


def scheduled(kind):
    """Two units follow one input after different delays, and only b drives c."""
    rng = np.random.default_rng(3)
    rows = 5000
    demand = {
        "steps": np.repeat(rng.integers(0, 4, rows // 25), 25) * 1.0,
        "schedule": 3.0 * (np.arange(rows) % 96 < 40),
        "weather": drifting(rng, rows, 1)[:, 0],
    }[kind]
    a, b, c = drifting(rng, rows, 3).T
    a = a + 3 * np.roll(demand, 5)
    b = b + 3 * np.roll(demand, 8)
    return pd.DataFrame({"demand": demand, "a1": a, "b1": b, "c1": c + np.roll(b, 2)})[20:]


@pytest.mark.parametrize("kind", ["steps", "schedule", "weather"])
def test_an_input_explains_what_it_drives_however_it_is_given(kind, tmp_path):
    frame = scheduled(kind)
    plant = {name: frame[[f"{name}1"]] for name in "abc"}
    groups = {x: f"{x}1" for x in "abc"}
    frame.to_csv(tmp_path / "plant.csv", index=False)
    tables = [
        find_edges(plant, inputs=frame["demand"]),
        find_edges({**plant, "grid": frame[["demand"]]}, inputs="grid"),
        find_edges({**plant, "a": frame[["demand", "a1"]]}, inputs=["dem*"]),
        find_edges(read(tmp_path / "plant.csv", groups, inputs="demand")),
        find_edges(
            read(tmp_path / "plant.csv", {**groups, "a": ["a1", "demand"]}), inputs="demand"
        ),
    ]
    for table in tables:
        assert links(table) == {("b", "c")}
        np.testing.assert_allclose(table["strength"], tables[0]["strength"], atol=1e-3)
    if kind != "schedule":
        assert ("a", "b") in links(find_edges(plant))


def test_an_idle_input_leaves_the_test_and_the_strengths_as_they_are():
    plant = chain()
    weather = drifting(np.random.default_rng(1), 3000, 1)
    plain = find_edges(plant)
    assert set(plain["method"]) == {"states"}
    pd.testing.assert_frame_equal(find_edges(plant, inputs=weather), plain)
    table = find_edges({**plant, "c": plant["c"] + 0.5 * np.roll(weather, 4)}, inputs=weather)
    assert set(table["method"]) == {"innovations"}


def test_the_strength_on_innovations_is_geweke_s_of_a_long_autoregression():
    plant = chain(rows=20_000, sensors=4)
    table = find_edges(plant).set_index(["source", "target"])
    for source, target in CHAIN:
        whole, reduced = (
            VAR(np.hstack([plant[name] for name in dict.fromkeys(target + names)])).fit(8).sigma_u
            for names in ("abc", "abc".replace(source, ""))
        )
        expected = 1 - np.linalg.det(whole[:4, :4]) / np.linalg.det(reduced[:4, :4])
        link = table.loc[source, target]
        assert (link.method, link.strength) == ("innovations", pytest.approx(expected, rel=0.05))


def test_lone_sensors_beside_redundant_ones_are_sent_too_and_within_the_bound():
    rng = np.random.default_rng(0)
    common = drifting(rng, 5000, 1, 0.9) + rng.standard_normal((5000, 20))
    source = np.hstack([common, drifting(rng, 5000, 9, 0.5)])
    target = np.roll(source[:, -1:], 1) + rng.standard_normal((5000, 1))
    target = target + 0.5 * rng.standard_normal((5000, 6))
    plant = fit({"a": source, "b": target})
    assert links(plant.edges) == {("a", "b")}
    sender = plant.findings.processes["a"]
    assert (sender.sent, sender.noise_identified) == (10, True)
    assert fit({"a": source, "b": target}, max_states=8).findings.processes["a"].sent <= 8


def test_a_misspelt_input_is_refused():
    frame = scheduled("steps")
    with pytest.raises(FedGCError, match='mean "demand"'):
        find_edges({"a": frame[["demand", "a1"]], "b": frame[["b1"]]}, inputs="demnad")


def test_tennessee_eastman_has_links_that_outlast_dropping_rows():
    frame, units = tennessee_eastman()
    whole, *shorter = (
        find_edges({unit: frame[tags][dropped:] for unit, tags in units.items()})
        for dropped in (0, 1, 5, 9)
    )
    assert whole["detected"].sum() >= 7
    assert sum(whole["grade"] == "firm") >= 6
    assert max((table["detected"] != whole["detected"]).sum() for table in shorter) <= 2
    assert (whole["strength_high"] - whole["strength_low"]).max() <= 0.13


def test_a_few_huge_steps_do_not_crowd_out_a_steady_coupling():
    rng = np.random.default_rng(4)
    a = drifting(rng, 3000, 4)
    b = drifting(rng, 3000, 8)
    b[1:, 0] += 0.3 * a[:-1, 0]
    for row in (700, 1500, 2300):
        a[row:, 1:] += 300
        b[row + 1 :, 1:] += 100
    link = find_edges({"a": a, "b": b}).iloc[0]
    assert (link.grade, link.source_sensor, link.target_sensor) == ("firm", "0", "0")


def test_on_hai_the_links_follow_the_manual_s_wiring():
    record = read(shared_file(HAI_EXTRACT), {**HAI_PROCESSES, "P4": "P4_*"})
    with pytest.warns(FedGCWarning, match="P4_ST_TT01 at 2019-09-13 15:00"):
        table = find_edges(record).set_index(["source", "target"])
    wiring = {("P4", "P1"), ("P1", "P4"), ("P4", "P3"), ("P3", "P4"), ("P4", "P2")}
    detected = table.query("detected")
    assert set(detected.index) <= wiring
    assert set(detected["grade"]) == {"firm"}
    # At this step P2 is nearly white. Any other wire must show as a link or as a coupling.
    for missed in wiring - set(detected.index) - {("P4", "P2")}:
        assert "Sample faster" in table.loc[missed, "warnings"]
    assert len(detected) >= 3
