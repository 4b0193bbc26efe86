"""Angles that wrap around at north."""

import numpy as np
import pytest
from scipy.signal import lfilter

from fedgc.reading.new_data import read_new_columns
from support.exports import in_file_units, plant_lines, read, write_lines

PROCESSES = {"wind": ["direction"], "mast": ["strain"]}


def export(path, direction, lowest=0):
    strain = np.random.default_rng(1).standard_normal(len(direction))
    values = np.c_[(direction - lowest) % 360 + lowest, strain].round(2)
    return write_lines(path, plant_lines(values, names=["direction", "strain"]))


def wandering(seed, memory, step):
    return lfilter([step], [1, -memory], np.random.default_rng(seed).standard_normal(1000)).round(2)


@pytest.mark.parametrize(("centre", "lowest"), [(0, 0), (350, 0), (180, -180), (100, 0)])
def test_an_angle_that_keeps_to_an_arc_has_no_jump(tmp_path, centre, lowest):
    normal, later = (centre + wandering(seed, 0.9, 8) for seed in (0, 2))
    result = read(export(tmp_path / "a", normal, lowest), processes=PROCESSES, angles=["dir*"])
    turns = (in_file_units(*result)["direction"] - normal) / 360
    np.testing.assert_allclose(turns, round(turns[0]), atol=1e-9)
    files = [export(tmp_path / "b", later, lowest)]
    logged = read_new_columns(files, result[0].columns, result[0].conventions, {})
    np.testing.assert_allclose(logged.values["direction"], later + 360 * round(turns[0]), atol=1e-9)


def test_an_angle_that_goes_right_round_becomes_its_sine_and_cosine(tmp_path):
    direction = wandering(0, 1, 20)
    path = export(tmp_path / "a", direction)
    record, card = read(path, processes=PROCESSES, angles=["direction"])
    assert record.processes["wind"] == ["direction (sin)", "direction (cos)"]
    logged = read_new_columns([path], record.columns, record.conventions, {})
    for values in (in_file_units(record, card), logged.values):
        found = values["direction (cos)"] + 1j * values["direction (sin)"]
        np.testing.assert_allclose(found, np.exp(1j * np.radians(direction)), atol=1e-9)
    assert logged.warnings == []
