import numpy as np
import pandas as pd
import pytest

from fedgc.core.messages import FedGCError
from fedgc.core.storage import read_arrays, read_table, replacing, write_table


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "a.txt"
    path.write_text("old")

    def fail_half_way():
        with replacing(path) as partial:
            partial.write_text("ne")
            raise OSError("No space left on device")

    with pytest.raises(OSError, match="No space"):
        fail_half_way()
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_names_stay_text_in_a_spreadsheet_and_come_back_whole(tmp_path):
    names = ["=1+1", "@x", "-a", "'=b", "'quoted", "NA", "007"]
    write_table(tmp_path / "a.csv", pd.DataFrame({"source": names, "value": -1.5}))
    lines = (tmp_path / "a.csv").read_text().splitlines()
    assert lines[1:4] == ["'=1+1,-1.5", "'@x,-1.5", "'-a,-1.5"]
    assert list(read_table(tmp_path / "a.csv")["source"]) == names


def test_a_file_from_a_later_release_asks_for_an_upgrade(tmp_path):
    np.savez(tmp_path / "a.npz", format_version=99)
    with pytest.raises(FedGCError, match="Upgrade fedgc"):
        read_arrays(tmp_path / "a.npz")
