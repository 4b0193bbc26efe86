"""Invented values in the layouts of historians and loggers, read with no setting."""

import json

import numpy as np

from support.exports import in_file_units, read
from support.shared_data import shared_file


def test_each_awkward_file_gives_its_expected_values():
    expected = json.loads(shared_file("awkward/expected.json").read_text())
    assert len(expected) >= 15
    for name, wanted in expected.items():
        record, card = read(shared_file(f"awkward/{name}"), processes={"all": ["*"]})
        lowest = np.min(list(in_file_units(record, card).values()))
        assert lowest > wanted.pop("above", -np.inf), name
        found = card | {
            "rows": card["rows_used"],
            "seconds": card["seconds_between_rows"],
            "columns": record.columns,
            "n_columns": len(record.columns),
        }
        assert {key: found[key] for key in wanted} == wanted, name
