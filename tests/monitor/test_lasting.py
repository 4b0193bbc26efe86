"""Alarms that last, acceptances that stay near their readings, and notices that are true."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import fedgc
from support.shared_data import shared_file
from support.stopping import TRAINING_STOPS, by_process, stopping_plant

pytestmark = [
    pytest.mark.xdist_group("lasting"),
    pytest.mark.filterwarnings("ignore::fedgc.FedGCWarning"),
]

PROCESSES = {"pump": ["flow", "head", "load"], "tank": ["level", "heat"]}


def simulate(rows, seed, start="2024-04-01"):
    """Return minutes around 100, with a standard deviation of 1. The load wanders much further."""
    rng = np.random.default_rng(seed)
    noise = lfilter([0.75**0.5], [1, -0.5], rng.normal(size=(5, rows)))
    noise[2] += 5 * np.sin(np.arange(rows) / 500)
    index = pd.date_range(start, periods=rows, freq="min", name="time")
    return pd.DataFrame(100 + noise.T, index, [tag for own in PROCESSES.values() for tag in own])


def moved(table, first, stop, **added):
    table = table.copy()
    for tag, size in added.items():
        table.iloc[first:stop, table.columns.get_loc(tag)] += size
    return table


def split(table):
    return {process: table[tags] for process, tags in PROCESSES.items()}


def firm_starts(plant, table):
    """Return the first row and the first tag of each firm event."""
    events = plant.diagnose(split(table)).events.query("grade == 'firm'")
    tags = [sensors.split(", ")[0] for sensors in events.sensors]
    return list(zip(table.index.get_indexer(events.start), tags, strict=True))


@pytest.fixture(scope="module")
def plant():
    fitted = fedgc.fit(split(simulate(3000, 0, "2024-03-01")))
    assert not fitted.normal.sites["pump"].limits.is_steady
    return fitted


@pytest.mark.parametrize("size", [-7, 30])
def test_an_alarm_lasts_while_its_fault_does_in_a_process_that_wanders(plant, size):
    alarm = plant.diagnose(split(moved(simulate(1000, 1), 200, 600, flow=size))).alarm
    assert alarm.iloc[216:600].all()
    assert alarm.iloc[660:].mean() < 0.02


def test_the_alarm_of_a_new_level_ends_and_its_notice_stays(plant):
    found = plant.diagnose(split(moved(simulate(2000, 1), 200, None, flow=7)))
    assert found.alarm.iloc[800:].mean() < 0.02
    assert list(found.notices.query("status == 'standing'").sensor) == ["flow"]


def test_held_alarms_and_notices_carry_on_from_call_to_call(plant):
    table = moved(moved(simulate(1400, 1), 200, 1200, flow=7), 700, 1200, flow=20)
    whole = plant.diagnose(split(table))
    last, scores = None, []
    for start, stop in pairwise([0, 203, 204, 215, 330, 500, 760, 810, 1400]):
        last = plant.diagnose(split(table[start:stop]), after=last)
        scores.append(last.scores)
    pd.testing.assert_frame_equal(pd.concat(scores), whole.scores, atol=1e-3, check_freq=False)
    pd.testing.assert_frame_equal(last.notices, whole.notices)


def test_a_broken_relation_alarms_although_each_tag_stays_in_its_range():
    def related(rows, seed):
        table = simulate(rows, seed)
        error = lfilter([0.02], [1, -0.98], np.random.default_rng(seed + 10).normal(size=rows))
        return table.assign(head=table["flow"] + error)

    fitted = fedgc.fit(split(related(6000, 0)))
    assert not fitted.normal.sites["pump"].limits.is_steady
    alarm = fitted.diagnose(split(moved(related(800, 1), 200, 400, head=1.5))).alarm
    assert alarm.iloc[200:400].mean() > 0.95
    assert alarm.iloc[460:].mean() < 0.02


def test_what_fills_a_sixth_of_the_training_data_is_a_way_of_running():
    fitted = fedgc.fit(split(moved(simulate(3000, 0, "2024-03-01"), 700, 1150, heat=30)))
    assert fitted.episodes.empty


@pytest.mark.parametrize("length", [5, 60])
def test_a_switch_that_rests_or_starts_as_usual_gives_no_firm_event(length):
    def with_switch(table, starts, length):
        switch = np.zeros(len(table))
        for first in starts:
            switch[first : first + length] = 1
        return split(table) | {"tank": table[PROCESSES["tank"]].assign(switch=switch)}

    starts = [500, 3100, 5900, 8000, 11_000]
    fitted = fedgc.fit(with_switch(simulate(12_000, 0, "2024-03-01"), starts, length))
    assert not any("blind" in warning for warning in fitted.warnings)
    for starts in [], [300, 900]:
        found = fitted.diagnose(with_switch(simulate(1500, 1), starts, length))
        assert "firm" not in set(found.events.grade)


@pytest.fixture(scope="module")
def accepting(plant):
    """The pump may run with its flow far up and its head far down."""
    return plant.accept(split(moved(simulate(400, 2), 100, 300, flow=300, head=-80)))


def test_an_accepted_state_is_covered_when_it_comes_again(accepting):
    assert not firm_starts(accepting, moved(simulate(1200, 3), 200, 900, flow=310, head=-78))


@pytest.mark.parametrize("tag", ["flow", "head", "load", "level"])
@pytest.mark.parametrize("size", [-120, 120])
@pytest.mark.parametrize("is_in_state", [False, True])
def test_a_gross_step_alarms_despite_an_acceptance(accepting, tag, size, is_in_state):
    table = simulate(700, 3)
    if is_in_state:
        table = moved(table, 200, None, flow=300, head=-80)
    assert firm_starts(accepting, moved(table, 500, None, **{tag: size}))[0] == (500, tag)


@pytest.mark.parametrize("tag", ["flow", "head", "load"])
def test_a_tag_that_drops_to_zero_in_an_accepted_state_alarms(accepting, tag):
    table = moved(simulate(700, 3), 200, None, flow=300, head=-80)
    table.loc[table.index[500:], tag] = 0
    assert firm_starts(accepting, table)[0] == (500, tag)


def test_an_accepted_tag_that_runs_away_alarms(accepting):
    table = moved(simulate(900, 3), 200, None, flow=300, head=-80)
    row, tag = firm_starts(accepting, moved(table, 500, None, flow=0.5 * np.arange(400)))[0]
    assert tag == "flow"
    assert 500 < row < 600


def test_a_start_that_is_sampled_at_other_readings_is_covered(plant):
    def started(seed, on_the_way):
        rise = np.r_[on_the_way, np.full(199, 300)]
        return moved(simulate(600, seed), 200, 400, flow=rise)

    assert not firm_starts(plant.accept(split(started(2, 80))), started(3, 200))


def test_a_long_mixed_period_covers_its_own_faults_and_no_others(plant):
    faults = [{"flow": 400}, {"flow": -90}, {"head": 200}, {"head": -60, "flow": 50}, {"heat": 9}]

    def mixed(seed):
        table = simulate(2500, seed)
        for number, added in enumerate(faults):
            table = moved(table, 200 + 400 * number, 300 + 400 * number, **added)
        return table

    accepted = plant.accept(split(mixed(2)))
    assert not firm_starts(accepted, mixed(3))
    for tag, size in ("flow", 15), ("flow", -15), ("flow", 120), ("head", 15), ("head", -15):
        table = moved(simulate(400, 3), 200, None, **{tag: size})
        assert firm_starts(accepted, table)[0] == (200, tag)
    for tag, step in accepted.sensitivity.set_index("sensor").step.items():
        for size in -step, step:
            table = moved(simulate(250, 3), 200, None, **{tag: size})
            assert accepted.diagnose(split(table)).alarm.iloc[200:].any()


@pytest.mark.parametrize("second", [40, -20])
def test_a_notice_is_replaced_when_its_tag_keeps_another_level(plant, second):
    table = moved(moved(simulate(1500, 1), 200, 800, flow=20), 800, None, flow=second)
    notices = plant.diagnose(split(table)).notices
    np.testing.assert_allclose(notices.level, [120, 100 + second], atol=1)
    np.testing.assert_allclose(table.index.get_indexer(notices.start), [200, 800], atol=10)
    assert abs(table.index.get_loc(notices.end[0]) - 800) <= 10
    assert notices.status[1] == "standing"


def test_a_reading_before_a_long_hole_is_no_level_that_was_kept(plant):
    table = moved(moved(simulate(800, 1), 200, 201, flow=20), 201, 600, flow=np.nan)
    assert plant.diagnose(split(table)).notices.empty


def test_a_stop_ends_only_the_notices_of_the_tags_that_it_moves():
    fitted = fedgc.fit(by_process(stopping_plant(3000, TRAINING_STOPS)))
    table = moved(stopping_plant(700, [(600, 700)], 1), 200, None, oil=8, casing=8)
    notices = fitted.diagnose(by_process(table)).notices
    assert set(notices.sensor) == {"oil", "casing"}
    assert list(notices.query("status == 'standing'").sensor) == ["oil"]


def test_each_notice_on_a_real_solar_plant_states_a_level_that_its_tag_kept():
    table = pd.read_parquet(shared_file("solar/solar.parquet"))
    groups = {"collector": ["T1"], "pump": ["pwm", "relay1"], "tank": ["T2", "T3"]}
    training, later = table["2017-12-01":"2017-12-31"], table["2018-03-01":"2018-04-30"]
    fitted = fedgc.fit({process: training[tags] for process, tags in groups.items()})
    notices = fitted.diagnose({process: later[tags] for process, tags in groups.items()}).notices
    assert len(notices) > 10
    for notice in notices.itertuples():
        readings = later[notice.sensor][notice.start : None if pd.isna(notice.end) else notice.end]
        allowed = max(training[notice.sensor].std(), abs(notice.level - notice.normal) / 4)
        assert abs(readings.median() - notice.level) <= allowed
