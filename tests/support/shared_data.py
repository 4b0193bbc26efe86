"""Real records, which are kept beside the checkout and never in it."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
HAI_EXTRACT = "hai/hai-20.07_train1_every100s.csv"
HAI_PROCESSES = {"P1": ["P1_*"], "P2": ["P2_*"], "P3": ["P3_*"]}


def shared_file(name):
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop(f"needs the real record ../shared/data/{name}")
    return path
