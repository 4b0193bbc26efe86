"""Later files are read as the normal ones were, and no row depends on a later one."""

import numpy as np

from fedgc.reading.later import read_later
from support.exports import NAMES, plant_lines, plant_values, read, times, write_lines


def test_files_that_follow_each_other_are_one_stretch_with_every_reading(tmp_path):
    values = plant_values()
    values[40:90, 1] = np.nan
    header, *rows = plant_lines(values)
    parts = {"a": rows[:100], "b": rows[100:101], "c": rows[101:]}
    files = [write_lines(tmp_path / name, [header, *own]) for name, own in parts.items()]
    logged = read_later(files, NAMES, {}, {})
    np.testing.assert_array_equal(np.column_stack([logged.values[n] for n in NAMES]), values)
    assert logged.time.tolist() == times(200)
    assert len(set(logged.segment)) == 1
    assert read_later(files[1:2], NAMES, {}, {}).values[NAMES[0]].tolist() == [values[100, 0]]


def test_a_column_that_the_normal_files_lacked_is_named(tmp_path):
    lines = plant_lines(plant_values())
    record, _ = read(write_lines(tmp_path / "normal.csv", [line[:-1] for line in lines]))
    logged = read_later([write_lines(tmp_path / "b", lines)], NAMES[:2], record.conventions, {})
    (warning,) = logged.left_out
    assert warning.startswith("turbine_load: not watched")
