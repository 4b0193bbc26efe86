"""Files of format version 2 must open for ever.

The plant is simulated: a drives b, c stands apart and sends states, and a is upset at 13:00.
"""

from pathlib import Path

import pandas as pd
import pytest

import fedgc
from fedgc.cli.main import main
from fedgc.reading.record import load_record

STORED = Path(__file__).with_name("format_2")
EDGES = pd.read_csv(STORED / "edges.csv")


def run(command, *names, output):
    assert main([command, *(str(STORED / name) for name in names), "-o", str(output)]) == 0


def assert_the_upset_is_traced(events):
    (event,) = pd.read_csv(events).itertuples()
    assert (event.start, event.root, event.sensors) == ("2024-01-01 13:00:00", "a", "a_flow")


@pytest.mark.parametrize("third", ["c.npz", "c.private.npz"])
def test_the_messages_combine_to_the_stored_answer(tmp_path, third):
    run("combine", "a.npz", "b.npz", third, output=tmp_path)
    found = pd.read_csv(tmp_path / "edges.csv")
    assert list(found["detected"]) == list(EDGES["detected"])
    assert found["strength"].between(EDGES["strength_low"], EDGES["strength_high"]).all()


def test_the_plant_gives_its_tables_and_checks_later_rows(tmp_path):
    plant = fedgc.load(STORED / "plant.npz")
    assert list(plant.edges["strength"]) == pytest.approx(list(EDGES["strength"]), rel=1e-5)
    assert list(plant.tags.loc[0, ["source_sensor", "target_sensor"]]) == ["a_flow", "b_level"]
    assert not plant.changes["changed"].any()
    with pytest.raises(fedgc.FedGCError, match="earlier release, which sought none"):
        _ = plant.couplings
    run("diagnose", "plant.npz", "later.csv", output=tmp_path)
    assert_the_upset_is_traced(tmp_path / "events.csv")


def test_a_sites_model_and_the_diagnosis_messages_still_work_together(tmp_path):
    later = tmp_path / "a.later.npz"
    check = ["site", "a", str(STORED / "later.csv"), "--model", str(STORED / "a.model")]
    assert main([*check, "-o", str(later)]) == 0
    normal = [f"{name}{kind}.npz" for name in "abc" for kind in ("", ".normal")]
    run("combine", *normal, output=tmp_path)
    run("combine", tmp_path / "plant.npz", later, "b.later.npz", "c.later.npz", output=tmp_path)
    assert_the_upset_is_traced(tmp_path / "events.csv")


def test_the_record_opens():
    record = load_record(STORED / "record.parquet")
    assert record.values.shape == (700, 8)
    assert list(record.processes) == ["a", "b", "c"]
