"""Files of format version 3 must open for ever.

The plant is that of format 2's record: a drives b, and is upset at 13:00. `log` is a history of
later.csv up to 13:20, with one acceptance, and `a.log` is the like at a site.
"""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fedgc
from fedgc.cli.main import main
from fedgc.monitor.detectors import DETECTORS, Rule, Statistic
from support.upsets import chain

STORED = Path(__file__).with_name("format_3")
LATER = STORED.with_name("format_2") / "later.csv"


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "copy"))
    shutil.copy(LATER, "later.csv")


def run(line):
    assert main(line.split()) == 0


def assert_the_upset_is_traced(events):
    (event,) = pd.read_csv(events).query("grade == 'firm'").itertuples()
    assert (event.start, event.root, event.sensors) == ("2024-01-01 13:00:00", "a", "a_flow")
    assert event.end > "2024-01-01 13:20:00"


def test_the_plant_gives_its_tables():
    plant = fedgc.load("plant.npz")
    assert list(plant.tags.loc[0, ["source_sensor", "target_sensor"]]) == ["a_flow", "b_level"]
    assert plant.sensitivity.step.notna().sum() == 8


def test_a_history_carries_on_and_keeps_its_acceptance():
    run("diagnose plant.npz later.csv --history log")
    assert_the_upset_is_traced("log/events.csv")
    assert len(pd.read_csv("log/scores.csv")) == 200
    run("accept log --undo")


def test_the_models_keep_the_names_that_the_server_holds():
    monitor = fedgc.load("plant.npz").normal
    assert {
        process: model.name for process, model in monitor.sites.items()
    } == monitor.server.models
    assert monitor.sites["a"].name == "afd0a6d1e21b7a99"


def add_detectors(monkeypatch):
    """One is a statistic, and the other a rule that alarms on every reading above 0."""

    def largest_residual(signals):
        return np.abs(signals.last(signals.static_residual, 1))

    monkeypatch.setitem(DETECTORS, "positive", Rule(lambda readings: 9.0 * (readings.level > 0)))
    monkeypatch.setitem(DETECTORS, "residual", Statistic(largest_residual, margin=3.0))


def test_an_added_detector_leaves_the_model_and_the_history_as_they_were(monkeypatch):
    shutil.copytree("log", "before")
    run("diagnose plant.npz later.csv --history before")
    add_detectors(monkeypatch)
    run("diagnose plant.npz later.csv --history log")
    for name in "scores.csv", "events.csv":
        assert Path("log", name).read_text() == Path("before", name).read_text()
    run("accept log 1")


def test_a_new_model_has_an_added_detector_and_needs_it(monkeypatch):
    training, new = chain()
    with monkeypatch.context() as patch:
        add_detectors(patch)
        fedgc.fit(training).save("new.npz")
        plant = fedgc.load("new.npz")
        assert plant.diagnose(new).alarm.mean() > 0.9
        limits = plant.normal.sites["feed"].limits
        assert limits.weight[limits.detectors.index("residual")].all()
    with pytest.raises(fedgc.FedGCError, match="detector positive is unknown"):
        fedgc.load("new.npz")


def test_the_sites_files_still_work_together():
    run("combine a.npz a.normal.npz b.npz b.normal.npz -o server")
    run("site a later.csv --model a.model --history a.log")
    run("combine server/plant.npz a.later.npz b.later.npz")
    assert_the_upset_is_traced("events.csv")


def test_a_sealed_exchange_still_opens():
    """Of a simulated record in which a drives b after 2 samples. Its keys guard nothing."""
    run("combine sealed/a.sealed sealed/b.sealed --secret sealed/plan.secret -o analyst")
    (link,) = pd.read_csv("analyst/edges.csv").query("grade == 'firm'").itertuples()
    assert (link.source_sensor, link.target_sensor, link.lag) == ("a_flow", "b_level", 2)
    for name in ("a.offer", "a.secret", "plan.json"):
        run(f"show sealed/{name}")


def test_a_history_can_be_acknowledged_and_mended():
    run("ack log 1 --note seen")
    assert list(pd.read_csv("log/events.csv").status) == ["acknowledged"]
    run("diagnose plant.npz later.csv --history log")
    assert main(["forget", "log", "--start", "2024-01-01 12:55", "--end", "2024-01-01"]) == 0
    assert pd.read_csv("log/events.csv").set_index("id").status[1] == "withdrawn"


def test_a_history_without_its_state_keeps_its_tables():
    shutil.rmtree("log/state")
    run("diagnose plant.npz later.csv --history log")
    assert Path("log/earlier-1/events.csv").read_text() == (STORED / "log/events.csv").read_text()
