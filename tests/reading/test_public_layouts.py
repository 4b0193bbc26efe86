"""HAI, SWaT (with invented values), BATADAL and Tennessee Eastman, through the presets."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest

from fedgc.core.messages import FedGCError
from fedgc.pipeline.datasets import resolve
from fedgc.settings import (
    PROJECT,
    WORKFLOW,
    ReadingSettings,
    config_schema,
    read_yaml,
    schema_defaults,
)
from support import swat
from support.exports import assert_holds, in_file_units, plant_lines, read, times, write_lines
from support.shared_data import HAI_EXTRACT, shared_file

ROWS = 800


def read_as(name, *files, **settings):
    preset = read_yaml(WORKFLOW / "presets" / f"{name}.yaml")
    return read(*files, processes=preset["processes"], **preset.get("reading", {}) | settings)


def assert_agrees(result, table):
    for name, column in in_file_units(*result).items():
        np.testing.assert_allclose(column, table[name], rtol=1e-9, atol=1e-9, err_msg=name)


@pytest.mark.parametrize(
    ("name", "separator"), [(HAI_EXTRACT, ";"), ("hai/hai-23.05_test1_first102s.csv", ",")]
)
def test_real_hai_rows_agree_with_pandas(name, separator):
    table = pd.read_csv(shared_file(name), sep=separator, index_col=0, parse_dates=True)
    record, card = read_as("hai", shared_file(name))
    assert_agrees((record, card), table)
    assert (record.time == table.index).all()
    assert sorted([*record.columns, *card["dropped"]]) == sorted(table)
    constant = [c for c in table if table[c].nunique() == 1 and not c.startswith("P4")]
    assert {c for c, reason in card["dropped"].items() if reason == "constant"} == set(constant)


@pytest.mark.parametrize("release", ["20.07", "21.03", "22.04", "23.05"])
def test_every_hai_release(tmp_path, release):
    layout = json.loads(shared_file("hai/columns.json").read_text())[release]
    tags, labels = layout["tags"], layout["labels"]
    values = np.random.default_rng(0).standard_normal((300, len(tags))).round(5)
    attack = (np.arange(300) // 20 == 5).astype(int)
    lines = plant_lines(np.column_stack([values, *[attack] * len(labels)]), names=tags + labels)
    lines[0][0] = layout["time"]
    path = write_lines(tmp_path / "test1.csv", lines, layout["sep"])
    if release < "22":
        path.write_bytes(gzip.compress(path.read_bytes()))
    minutes = [f"{time:%Y-%m-%d %H:%M}" for time in times(300)]
    marks = write_lines(
        tmp_path / "l.csv", [["timestamp", "label"], *zip(minutes, attack, strict=True)]
    )
    result = read_as("hai", path, label_files=[] if labels else [str(marks)])
    used = [not tag.startswith("P4") for tag in tags]
    assert_holds(result, values[attack == 0][:, used], np.array(tags)[used], segments=2)


def test_label_files_pair_with_the_first_files_and_must_be_as_long(tmp_path):
    values = np.random.default_rng(0).standard_normal((200, 2))
    lines = plant_lines(values, names=["a", "b"])
    files = (
        write_lines(tmp_path / "a", lines[:81]),
        write_lines(tmp_path / "b", lines[:1] + lines[81:]),
    )
    labels = [str(write_lines(tmp_path / "labels", [["label"], *[[1]] * 10, *[[0]] * 70]))]
    options = {"processes": {"all": ["*"]}, "label_files": labels}
    assert_holds(read(*files, **options), values[10:], ["a", "b"], segments=2)
    with pytest.raises(FedGCError, match=r"has 80 labels, and .* has 120 rows"):
        read(*files[::-1], **options)


def with_decimal_commas(lines):
    return [[str(c).replace(".", ",") for c in line] for line in lines]


SWAT_WRITERS = {
    "workbook": swat.write_workbook,
    "csv": write_lines,
    "semicolons": lambda path, lines: write_lines(path, with_decimal_commas(lines), ";"),
    "quoted commas": lambda path, lines: write_lines(path, with_decimal_commas(lines[1:])),
}


@pytest.mark.parametrize("writer", SWAT_WRITERS)
def test_swat_2015(tmp_path, writer):
    record, card = read_as(
        "swat", SWAT_WRITERS[writer](tmp_path / "swat", list(swat.swat_lines(ROWS)))
    )
    table = pd.DataFrame(swat.swat_values(ROWS), columns=swat.TAGS).drop(swat.attack_rows(ROWS))
    assert_agrees((record, card), table)
    assert (card["start"], card["end"]) == ("2015-12-31T23:50:00", "2016-01-01T00:03:19")
    (warning,) = card["warnings"]
    assert (card["segments"], record.left_out) == (2, [warning])
    assert "40 rows are labelled as attack" in warning
    assert card["dropped"][swat.UNRELATED_TAG].startswith("weakly correlated")
    correlation = table.drop(columns=swat.STAGES["P6"].split()).corr().abs()
    for stage in ("P1", "P2", "P3", "P4", "P5"):
        tags = swat.STAGES[stage].split()
        best = correlation.loc[tags].drop(columns=tags).max(axis=1)
        assert record.processes[stage] == list(best.index[best > 0.3])


def test_the_swat_copy_with_duplicate_rows_and_empty_tags_keeps_its_normal_run(tmp_path):
    _, header, *rows = swat.swat_lines(ROWS)
    for row in rows[:450]:
        for tag in swat.SPACED_TAGS:
            row[1 + swat.TAGS.index(tag)] = ""
    path = write_lines(tmp_path / "normal.csv", [header, *rows[450:], *rows[:450], *rows[5:450]])
    _, card = read_as("swat", path)
    assert card["rows_used"] == ROWS - len(swat.attack_rows(ROWS))
    for tag in set(swat.SPACED_TAGS) - set(swat.CONSTANT_PUMPS):
        assert card["dropped"][tag].startswith("missing in")


def test_swat_2019(tmp_path):
    path = swat.write_workbook(tmp_path / "a", swat.swat_2019_lines(ROWS))
    record, card = read_as("swat", path, min_cross_correlation=0)
    assert (card["rows_used"], card["segments"], card["seconds_between_rows"]) == (ROWS, 1, 1)
    assert card["start"] == "2019-07-20T04:30:00+00:00"
    assert record.processes["P1"] == [
        "FIT 101",
        "LIT 101",
        "MV101 Status",
        "P101 Status",
        "P1_STATE",
    ]
    assert "LS 201" in record.processes["P2"]
    np.testing.assert_allclose(in_file_units(record, card)["FIT 101"], swat.swat_values(ROWS)[:, 0])


def test_batadal_agrees_with_pandas():
    path = shared_file("batadal/BATADAL_dataset03.csv")
    table = pd.read_csv(path)
    record, card = read(path, processes={"all": ["*"]})
    assert_agrees((record, card), table)
    assert (record.time == pd.to_datetime(table["DATETIME"], format="%d/%m/%y %H")).all()
    assert set(card["dropped"].values()) == {"constant"}


@pytest.mark.parametrize("name", ["d00_te.dat", "d00.dat"])
def test_tennessee_eastman_agrees_with_numpy(name):
    values = np.loadtxt(shared_file(f"tep/{name}"))
    values = values.T if name == "d00.dat" else values
    result = read(shared_file(f"tep/{name}"), processes={"all": ["*"]})
    assert_agrees(result, {f"column_{n + 1}": values[:, n] for n in range(52)})
    # Two valves follow their levels in proportion.
    assert list(result[1]["dropped"]) == ["column_48", "column_49"]


def test_the_schemas_defaults_are_the_librarys():
    in_schema = schema_defaults(config_schema())["reading"]
    plain = {k: None if v == "auto" else () if v == [] else v for k, v in in_schema.items()}
    assert plain == vars(ReadingSettings())


@pytest.mark.parametrize("name", ["plant", "hai", "swat"])
def test_the_example_configurations_are_valid(name):
    assert resolve(read_yaml(PROJECT / "config" / f"{name}.yaml")).run == [name]
