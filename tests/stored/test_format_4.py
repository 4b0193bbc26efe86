"""Files of format version 4 must open for ever.

The plant is the simulated one of `support.stopping`, with one stop in its training data and a limit
of 50 on the oil. In later.csv it stops from about 01:40 to 03:40, and the oil passes its limit at
05:30. `log` is a history of the rows up to 02:29, which is amid the stop, with one acceptance.
"""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import fedgc
from fedgc.cli.main import main
from fedgc.reading.record import load_record
from fedgc.reading.running import stops_of


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("format_4"), tmp_path / "copy"))


def run(line):
    assert main(line.split()) == 0


def assert_the_stop_is_logged_and_the_fault_is_found(folder):
    stops = pd.read_csv(f"{folder}/stops.csv")
    assert sorted(stops.process) == ["boiler", "turbine"]
    assert stops.start.between("2024-04-01 01:40", "2024-04-01 02:05").all()
    firm = pd.read_csv(f"{folder}/events.csv").query("grade == 'firm'")
    assert set(zip(firm.start, firm.root, strict=True)) == {("2024-04-01 05:30:00", "turbine")}
    return firm


def test_the_plant_and_the_record_keep_their_stops():
    plant = fedgc.load("plant.npz")
    assert list(plant.edges.query("grade == 'firm'").source) == ["boiler"]
    assert len(plant.stops) == len(stops_of(load_record(Path("record.parquet")))) == 2


def test_a_history_carries_on_from_amid_a_stop():
    run("diagnose plant.npz later.csv --history log")
    assert "limit" in set(assert_the_stop_is_logged_and_the_fault_is_found("log").kind)
    run("accept log --undo")


def test_the_sites_messages_combine_with_one_from_a_stored_model():
    run("combine boiler.npz turbine.npz boiler.normal.npz turbine.normal.npz -o server")
    run("combine server/plant.npz boiler.later.npz turbine.later.npz -o stored")
    assert_the_stop_is_logged_and_the_fault_is_found("stored")
    run("site boiler later.csv --model boiler.model")
    run("combine server/plant.npz boiler.later.npz turbine.later.npz -o fresh")
    assert_the_stop_is_logged_and_the_fault_is_found("fresh")
