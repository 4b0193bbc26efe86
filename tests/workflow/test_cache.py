import json
import os
import subprocess

import pytest

from support.results import stored_numbers
from support.workflow import snakemake, snakemake_command

pytestmark = pytest.mark.xdist_group("cache")

# Twins that differ in the seed alone, each with two processes of one size: any mix-up would fit.
PLANT = {"preset": "demo", "processes": {"a": "a_*", "b": "b_*"}}
CONFIG = {
    "run": [],
    "simulation": {"rows": 400, "links": [["a", "b"]]},
    "datasets": {"one": PLANT, "two": {**PLANT, "seed": 1}},
}
TARGETS = [f"results/{name}/training/{process}.npz" for name in ("one", "two") for process in "ab"]


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """A cache, filled by two runs at the same time, and their folders."""
    cache, *folders = (tmp_path_factory.mktemp(name) for name in ("cache", "first", "second"))
    env = {**os.environ, "SNAKEMAKE_OUTPUT_CACHE": str(cache)}
    runs = [
        subprocess.Popen(
            snakemake_command(folder, *TARGETS, "--cache", config=CONFIG, cores=1),
            cwd=folder,
            env=env,
        )
        for folder in folders
    ]
    assert [run.wait(600) for run in runs] == [0, 0]
    return cache, folders


def test_another_folder_gets_its_own_entries_from_the_cache(shared, tmp_path):
    cache, folders = shared
    snakemake(
        tmp_path, *TARGETS, "--cache", config=CONFIG, env={"SNAKEMAKE_OUTPUT_CACHE": str(cache)}
    )
    ran = {log.name for log in tmp_path.glob("results/**/*.log") if log.read_text()}
    assert ran == {"simulate.log"}
    found = stored_numbers(tmp_path / "results")
    trained = [found[target.removeprefix("results/")] for target in TARGETS]
    assert len(set(trained)) == 4
    for folder in folders:
        assert found.items() <= stored_numbers(folder / "results").items()


def test_cached_results_equal_computed_ones(shared, tmp_path):
    snakemake(tmp_path, TARGETS[-1], config=CONFIG)
    cached = stored_numbers(shared[1][0] / "results")
    assert stored_numbers(tmp_path / "results").items() <= cached.items()


def test_a_users_data_stays_out_of_the_cache(shared, tmp_path):
    cache, folders = shared
    entry = {
        "files": str(folders[0] / "results/one/simulated.csv"),
        "processes": PLANT["processes"],
    }
    before = set(cache.iterdir())
    snakemake(
        tmp_path,
        "results/mine/data_card.json",
        "--cache",
        config={"datasets": {"mine": entry}},
        env={"SNAKEMAKE_OUTPUT_CACHE": str(cache)},
    )
    assert json.loads((tmp_path / "results/mine/data_card.json").read_text())["rows_used"] == 400
    assert set(cache.iterdir()) == before
