import csv
from pathlib import Path

import pytest

from fedgc.core.messages import FedGCError
from fedgc.pipeline.datasets import resolve, sources_of
from support.shared_data import shared_file


def planned(**entry):
    return sources_of(resolve({"run": [], "datasets": {"x": entry}}).datasets["x"])


def test_every_hai_file_is_planned_with_its_official_checksum():
    with shared_file("hai/official_manifest.tsv").open() as file:
        official = list(csv.DictReader(file, delimiter="\t"))
    downloads = []
    for row in (row for row in official if "label" not in row["path"]):
        folder, name = row["path"].split("/")
        settings = {"release": folder[4:], "parts": [name.split(".")[0].removeprefix("hai-")]}
        downloads += planned(preset="hai", download=settings).downloads.values()
    for row in official:
        (download,) = (d for d in downloads if d.url.endswith(row["path"]))
        in_lfs = row["storage"] == "lfs"
        assert download.checksum.split(":")[1] == row["sha256" if in_lfs else "git_blob"]
        assert ("/media/" in download.url) == in_lfs


def test_label_files_pair_with_their_data_files():
    sources = planned(preset="hai", download={"release": "23.05", "parts": ["train1", "test2"]})
    assert [Path(path).name for path in sources.files] == ["hai-test2.csv", "hai-train1.csv"]
    assert [Path(path).name for path in sources.label_files] == ["label-test2.csv"]


def test_an_unknown_part_lists_the_known_ones():
    with pytest.raises(FedGCError, match=r'no "train9".*train1'):
        planned(preset="hai", download={"parts": ["train9"]})


def test_swat_prefers_the_normal_run_and_reads_it_once(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("resources/swat").mkdir(parents=True)
    for name in ("Attack_v0", "Normal_v0", "Normal_v1"):
        Path(f"resources/swat/SWaT_Dataset_{name}.xlsx").touch()
    assert planned(preset="swat").files == ["resources/swat/SWaT_Dataset_Normal_v1.xlsx"]
