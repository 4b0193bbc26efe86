"""What events say, and the conditions that are events of their own, on simulated rows."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import fedgc
from fedgc.monitor.diagnosis import event_sentence
from support.stopping import by_process, stopping_plant

pytestmark = [
    pytest.mark.filterwarnings("ignore::fedgc.FedGCWarning"),
    pytest.mark.xdist_group("symptoms"),
]
FAULT = slice(400, 480)


@pytest.fixture(scope="module")
def plant():
    return fedgc.fit(by_process(stopping_plant(3000)))


def new_data(seed=1, rows=1000):
    return stopping_plant(rows, seed=seed, start="2024-04-01")


def spoiled(kind, seed=1):
    table = new_data(seed)
    oil = table.oil.to_numpy().copy()
    if kind == "spike":
        oil[FAULT.start] += 15
    elif kind == "frozen":
        oil[FAULT] = oil[FAULT.start]
    elif kind == "missing":
        oil[FAULT] = np.nan
    elif kind == "noise":
        oil[FAULT] += 5 * np.random.default_rng(seed).normal(size=80)
    else:
        oil[FAULT] += np.linspace(0, 25, 80) if kind == "range" else 12
    return table.assign(oil=oil)


def firm(plant, table):
    return plant.diagnose(by_process(table)).events.query("grade == 'firm'")


def with_limits(plant, limits):
    return replace(plant, normal=plant.normal.with_limits(limits))


@pytest.mark.parametrize("kind", ["step", "spike", "noise", "frozen", "missing", "range"])
@pytest.mark.parametrize("seed", [1, 2, 3])
def test_an_event_has_its_kind_its_furthest_reading_and_the_usual_one(plant, kind, seed):
    table = spoiled(kind, seed)
    event = firm(plant, table).iloc[0]
    assert (event.kind, event.sensors.split(", ")[0]) == (kind, "oil")
    assert event.normal == pytest.approx(40, abs=0.3)
    if kind == "missing":
        assert np.isnan(event.value)
        assert event.start == table.index[FAULT.start]
    elif kind != "frozen":
        oil = table.oil.iloc[FAULT]
        assert event.value == pytest.approx(oil[(oil - event.normal).abs().idxmax()])


def test_an_event_that_has_ended_takes_no_later_reading(plant):
    table = new_data(rows=4000)
    table["oil"] += np.interp(np.arange(4000), [299, 300, 3000, 3500], [0, 9, 9, 100])
    first, *_, last = firm(plant, table).query("sensors == 'oil'").itertuples()
    assert first.end < table.index[3000]
    assert first.value < 55 < 100 < last.value


def test_a_frozen_sensor_is_said_to_have_frozen_at_its_reading(plant):
    table = spoiled("frozen")
    found = plant.diagnose(by_process(table))
    event = next(event for event in found.verdict.events if event.firm)
    assert f"oil froze at {table.oil.iloc[FAULT.start]:.4g}" in event_sentence(found, event)


def test_a_gap_that_the_export_bridged_with_a_line_is_an_event(plant):
    table = spoiled("missing").interpolate().round(3)
    assert "oil" in set(firm(plant, table).query("kind == 'missing'").sensors)


def test_the_whole_plant_dropping_to_zero_is_firm(plant):
    table = new_data()
    table.iloc[900:] = 0
    assert list(firm(plant, table).kind) == ["trip"]


def test_neighbours_that_rise_together_are_firm_whether_or_not_the_root_is_clear(plant):
    table = new_data()
    table.loc[table.index[900] :, ["drum", "oil"]] += 80
    assert firm(plant, table).start.iloc[0] == table.index[900]


def test_a_repeat_names_the_first_event_of_its_kind(plant):
    table = new_data()
    table.iloc[[200, 500, 800], table.columns.get_loc("oil")] += 15
    events = firm(plant, table)
    assert list(events.like.fillna(0)) == [0, events.id.iloc[0], events.id.iloc[0]]


def test_passing_a_limit_begins_its_own_event_at_that_row_and_no_acceptance_hides_it(plant):
    table = spoiled("range")
    limited = with_limits(plant, {"oil": (None, 55), "fuel": {"low": 5}})
    for model in limited, limited.accept(by_process(table)):
        found = model.diagnose(by_process(table))
        (event,) = found.events.query("kind == 'limit'").itertuples()
        assert (event.start, event.end) == tuple(table.index[table.oil > 55][[0, -1]])
        assert (event.grade, event.value) == ("firm", pytest.approx(table.oil.max()))
        assert found.alarm[table.oil > 55].all()


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"oill": (0, 1)}, 'Did you mean "oil"'),
        ({"oil": (5, 1)}, "in that order"),
        ({"oil": 120}, "Give a low one"),
        ({"oil": {"max": 3}}, "Give a low one"),
        ([1, 2], "Give them by tag"),
    ],
)
def test_bad_limits_are_refused_with_their_cure(plant, limits, message):
    with pytest.raises(fedgc.FedGCError, match=message):
        with_limits(plant, limits)


def test_a_monitor_that_is_blind_says_so(plant):
    table = new_data()
    assert not plant.diagnose(by_process(table)).blind
    renamed = by_process(table)
    renamed["turbine"] = renamed["turbine"].rename(columns={"oil": "Oil"})
    assert plant.diagnose(renamed).blind == ["turbine lacks readings of oil."]
    assert "turbine has no reading in any" in plant.diagnose({"boiler": renamed["boiler"]}).blind[0]
    table.iloc[100:] = np.nan
    assert "no reading in 900 rows" in plant.diagnose(by_process(table)).blind[0]
    first = plant.diagnose(by_process(table))
    assert plant.diagnose(by_process(table), after=first).blind == ["There is no new row."]


def test_a_known_word_may_stand_for_long_and_has_no_sensitivity():
    def with_mode(table, is_manual):
        frames = by_process(table)
        frames["boiler"] = frames["boiler"].assign(mode=np.where(is_manual, "Manual", "Auto"))
        return frames

    plant = fedgc.fit(with_mode(stopping_plant(3000), np.random.default_rng(0).random(3000) < 0.5))
    assert np.isnan(plant.sensitivity.set_index("sensor").step["mode"])
    events = plant.diagnose(with_mode(new_data(), np.arange(1000) >= 0)).events
    assert "frozen" not in set(events.query("sensors == 'mode'").kind)


def test_an_input_that_moves_for_the_first_time_is_named():
    def with_goal(table, goal):
        return by_process(table) | {"boiler": table[["fuel", "water", "drum"]].assign(goal=goal)}

    plant = fedgc.fit(with_goal(stopping_plant(1000), 40.0), inputs="goal")
    assert not any("goal" in line for line in plant.diagnose(with_goal(new_data(), 40.0)).warnings)
    assert any(
        "goal never moved" in x for x in plant.diagnose(with_goal(new_data(), 43.0)).warnings
    )


@pytest.mark.parametrize("day", [1, 13, 170])
def test_carrying_on_describes_events_as_one_long_file_does(plant, day):
    kinds = ["spike", "missing", "range", "frozen"]
    table = pd.concat([spoiled(kind, seed)[370:520] for seed, kind in enumerate(kinds)])
    table = table.set_axis(new_data(rows=len(table)).index)
    limited = with_limits(plant, {"oil": (None, 55)})
    whole = limited.diagnose(by_process(table))
    found = None
    for first in range(0, len(table), day):
        found = limited.diagnose(by_process(table[first : first + day]), after=found)
    assert {*kinds, "limit"} <= set(whole.events.kind)
    pd.testing.assert_frame_equal(found.events, whole.events, atol=0.011)
