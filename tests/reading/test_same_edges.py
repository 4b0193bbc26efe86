"""A lossless form gives the clean file's edges.csv, and a lossy one keeps its verdicts."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

import fedgc
from support.exports import (
    NAMES,
    PROCESSES,
    QUIRKS,
    START,
    Form,
    plant_lines,
    plant_values,
    read,
    write_lines,
)
from support.workflow import snakemake

ROWS = 6000
VALUES = plant_values(ROWS)


@pytest.mark.xdist_group("reader")
def test_a_file_with_every_quirk_gives_the_same_edges_csv(tmp_path):
    worst = Form(
        "month first",
        ";",
        (",", "."),
        ("OFF", "ON"),
        "utf-16",
        "\r",
        "zip",
        frozenset(QUIRKS) - {"upper case", "shuffled"},
    )
    forms = {"clean": Form(), "messy": worst}
    datasets = {
        name: {
            "files": [form.write(tmp_path / name.upper(), VALUES[:1500]).name],
            "processes": PROCESSES,
        }
        for name, form in forms.items()
    }
    paths = [tmp_path / "results" / name / "edges.csv" for name in forms]
    snakemake(
        tmp_path, *(path.relative_to(tmp_path) for path in paths), config={"datasets": datasets}
    )
    clean, messy = map(pd.read_csv, paths)
    assert clean["detected"].tolist() == [True, False]
    pd.testing.assert_frame_equal(messy, clean, rtol=1e-9)


def with_holes(longest):
    rng, values = np.random.default_rng(0), VALUES.copy()
    for row, column, length in rng.integers([1, 0, 1], [ROWS, 5, longest + 1], (60, 3)):
        values[row : row + length, column] = np.nan
    return plant_lines(values)


def with_jitter():
    seconds = np.arange(ROWS) + np.random.default_rng(0).uniform(-0.45, 0.45, ROWS)
    return plant_lines(VALUES, [START + timedelta(seconds=s) for s in seconds])


def with_degenerate_columns():
    t, flow = np.arange(ROWS), VALUES[:, 1]
    extra = np.c_[np.full(ROWS, 0.1), flow, np.roll(flow, 2), t, np.sin(t / 9), t // 40 % 2]
    names = [*NAMES, *(f"boiler_{n}" for n in range(6)), "turbine_inflow"]
    return plant_lines(np.c_[VALUES, extra, np.roll(flow, 1)], names=names)


LOSSY = {
    "short holes": (lambda: with_holes(5), {}),
    "long holes": (lambda: with_holes(40), {}),
    "missing rows": (lambda: [r for n, r in enumerate(plant_lines(VALUES)) if n % 37 != 5], {}),
    "uneven sampling": (with_jitter, {}),
    "resampled": (lambda: plant_lines(VALUES), {"resample": "2s"}),
    "degenerate columns": (with_degenerate_columns, {}),
}


@pytest.mark.parametrize("case", LOSSY)
def test_a_lossy_form_keeps_the_verdicts(tmp_path, case):
    lines, settings = LOSSY[case]
    record, _ = read(write_lines(tmp_path / "a.csv", lines()), **settings)
    index = pd.DatetimeIndex(START + pd.to_timedelta(record.step, "s"))
    edges = fedgc.find_edges({p: pd.DataFrame(record.of_process(p), index) for p in PROCESSES})
    assert edges.query("detected")[["source", "target"]].values.tolist() == [["boiler", "turbine"]]
