"""Real records, which are kept beside the checkout and never in it."""

import json
import os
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
