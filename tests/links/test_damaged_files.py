"""A damaged message or model gives an answer or a clear error, and never a traceback."""

import json

import numpy as np
import pytest

from fedgc import FedGCError, fit, load
from fedgc.links.changes import TABLE_COLUMNS
from fedgc.links.message import load_message, save_message
from fedgc.links.site import make_site_message
from fedgc.plant import plant_from_messages
from fedgc.reading.frames import record_from_frames
from fedgc.settings import EdgeSettings
from support.networks import chain

ODD_VALUES = [None, -1, 0, 10**30, 1e308, "x", "\ud800", [], [[[]]], {}, True]
ODD_ARRAYS = [
    lambda x: x[:0],
    lambda x: x[None],
    lambda x: x * 0,
    lambda x: ~x if x.dtype == bool else -x,
    lambda x: x[::-1],
    lambda x: np.full(x.shape, 1e308),
    lambda x: np.full_like(x, 60_000),
    lambda x: x.astype(str),
    lambda x: x.astype(complex),
]


def with_one_odd_value(content, rng):
    if not (isinstance(content, dict | list) and content) or rng.random() < 0.1:
        return ODD_VALUES[rng.integers(len(ODD_VALUES))]
    keys = list(content) if isinstance(content, dict) else range(len(content))
    key = keys[rng.integers(len(keys))]
    content[key] = with_one_odd_value(content[key], rng)
    return content


def damage(whole, path, rng):
    arrays, kind = dict(np.load(whole)), rng.integers(3)
    if kind == 0:
        content = np.fromfile(whole, np.uint8)
        # A zip file keeps its directory at the end.
        content[-rng.integers(1, min(len(content), 900), 3)] = rng.integers(256, size=3)
        return content.tofile(path)
    if kind == 1:
        about = with_one_odd_value(json.loads(arrays["about"].tobytes()), rng)
        arrays["about"] = np.frombuffer(json.dumps(about).encode(), np.uint8)
    else:
        name = rng.choice(sorted(arrays.keys() - {"about", "format_version"}))
        arrays[name] = ODD_ARRAYS[rng.integers(len(ODD_ARRAYS))](np.atleast_1d(arrays[name]))
    np.savez(path, **arrays)


def refusals(whole, use, tries):
    rng, refused = np.random.default_rng(0), 0
    for _ in range(tries):
        damage(whole, damaged := whole.with_name("damaged.npz"), rng)
        try:
            use(damaged)
        except FedGCError:
            refused += 1
    return refused / tries


@pytest.mark.parametrize("sensors", [2, 8], ids=["innovations", "states"])
def test_a_damaged_message(sensors, tmp_path):
    record = record_from_frames(chain(rows=300, sensors=sensors)).record
    first, second = (make_site_message(record.only(name), EdgeSettings()) for name in "ab")
    save_message(tmp_path / "a.npz", first)

    def use(path):
        plant_from_messages([load_message(path), second], EdgeSettings())

    assert refusals(tmp_path / "a.npz", use, 150) > 0.5


def test_a_damaged_model(tmp_path):
    fit(chain(rows=1000, sensors=2)).save(tmp_path / "plant.npz")

    def use(path):
        plant = load(path)
        return [getattr(plant, name) for name in ("edges", "tags", *TABLE_COLUMNS)], repr(plant)

    assert refusals(tmp_path / "plant.npz", use, 250) > 0.3
