"""Files of format version 1, from a simulated plant in which a drives b, must open for ever."""

from pathlib import Path

import numpy as np
import pandas as pd

from fedgc.cli.main import main
from fedgc.core.storage import read_arrays, read_json
from fedgc.federated.state_space import BlockModel
from fedgc.reading.record import load_record

STORED = Path(__file__).with_name("format_1")


def test_the_messages_combine_to_the_stored_answer(tmp_path):
    assert main(["combine", str(STORED / "a.npz"), str(STORED / "b.npz"), "-o", str(tmp_path)]) == 0
    found, stored = (pd.read_csv(folder / "edges.csv") for folder in (tmp_path, STORED))
    assert list(found["detected"]) == [True, False]
    assert found["strength"].between(stored["strength_low"], stored["strength_high"]).all()


def test_the_record_the_card_and_the_model_open_and_fit_together():
    record, card = load_record(STORED / "record.parquet"), read_json(STORED / "data_card.json")
    model = BlockModel.from_arrays(read_arrays(STORED / "model.npz"))
    assert (len(record.values), record.processes) == (card["rows_used"], card["processes"])
    assert record.time[0] == np.datetime64(card["start"])
    states = record.values @ model.C
    np.testing.assert_allclose(np.linalg.lstsq(states[:-1], states[1:])[0].T, model.A, atol=1e-10)
