"""Real records, which are kept beside the checkout and never in it."""

import json
import os
from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

ROOT = Path(__file__).resolve().parents[2]
HAI_EXTRACT = "hai/hai-20.07_train1_every100s.csv"
HAI_PROCESSES = {"P1": ["P1_*"], "P2": ["P2_*"], "P3": ["P3_*"]}


def shared_file(name):
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        cannot_run(f"needs the real record ../shared/data/{name}")
    return path


def cannot_run(reason):
    """Skip, except in CI, where a test that silently does not run is a failure."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def tennessee_eastman(name="d00_te.dat"):
    """A run with its tags' names, and the model-labelled units."""
    plant = json.loads(shared_file("tep/plant.json").read_text())
    table = pd.DataFrame(np.loadtxt(shared_file(f"tep/{name}")), columns=list(plant["tags"]))
    return table, plant["units"]


def known_plant(name):
    """Each record's processes and inputs, and whether each scored pair is a link."""
    groups = json.loads(shared_file(f"{name}/groups.json").read_text())
    groups, inputs = groups.get("groups", groups), groups.get("inputs")
    table = pd.read_csv(shared_file(f"{name}/truth.csv"))
    if table.shape[1] == 2:  # Only the links are listed.
        truth = dict.fromkeys(permutations(groups, 2), 0) | dict.fromkeys(
            map(tuple, table.values), 1
        )
    else:
        truth = {(source, target): x for source, target, x in table.dropna().values}
    records = [
        ({unit: frame[tags] for unit, tags in groups.items()}, frame[inputs] if inputs else None)
        for frame in map(pd.read_csv, sorted(shared_file(name).glob("data*.csv.gz")))
    ]
    return records, truth
