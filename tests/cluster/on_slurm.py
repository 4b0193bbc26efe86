"""Run by run.sh, which starts the cluster. The file's name keeps it out of a plain pytest run."""

import os
import subprocess
import sys

from support.results import stored_numbers
from support.shared_data import ROOT
from support.workflow import snakemake

OPTIONS = [
    *("--default-resources", "slurm_partition=chosen"),
    *("--slurm-init-seconds-before-status-checks", "1", "--seconds-between-status-checks", "1"),
]


def on_cluster(folder, command, **variables):
    """Run, and return what SLURM knows of the jobs: state, partition, memory and comment."""
    paths = [os.environ["SLURM_PLUGINS"], str(ROOT / "scripts"), *variables.pop("paths", [])]
    env = {**os.environ, **variables, "PYTHONPATH": os.pathsep.join(paths)}
    subprocess.run(
        [sys.executable, "-m", *command, *OPTIONS], cwd=folder, env=env, check=True, timeout=600
    )
    query = ["squeue", "--states=all", "--noheader", "--sort=i", "--format=%Z %T %P %m %k"]
    jobs = [line.split() for line in subprocess.check_output(query, text=True).splitlines()]
    return [job for where, *job in jobs if where == str(folder)]


def local_run(folder, *names):
    snakemake(folder / "local", *(f"results/demo/{name}" for name in names))
    return stored_numbers(folder / "local/results/demo")


def test_the_demo_through_fedgc_run_equals_the_local_run(tmp_path):
    jobs = on_cluster(tmp_path, ["fedgc", "run", "--profile", "workflow/profiles/slurm"])
    found = stored_numbers(tmp_path / "results/demo")
    assert local_run(tmp_path, "blocks.csv", "edges.csv").items() <= found.items()
    assert (tmp_path / "results/demo/report.html").exists()
    assert {(state, partition) for state, partition, *_ in jobs} == {("COMPLETED", "chosen")}
    assert sum("train_process" in comment for *_, comment in jobs) == 3
    assert not any("simulate_plant" in comment for *_, comment in jobs)


def test_from_the_checkout_a_cancelled_job_is_retried_with_more_memory(tmp_path):
    command = ["snakemake", "--snakefile", str(ROOT / "Snakefile"), "results/demo/model.npz"]
    jobs = on_cluster(
        tmp_path,
        [*command, "--profile", str(ROOT / "workflow/profiles/slurm")],
        paths=[str(ROOT / "tests/support/fault_hook")],
        FAULT_AT="states.npz",
        FAULT_COMMAND='scancel "$SLURM_JOB_ID"',
    )
    first, second = (job for job in jobs if "identify_model" in job[3])
    assert (first[0], second[0]) == ("CANCELLED", "COMPLETED")
    assert int(second[2].rstrip("M")) >= 2 * int(first[2].rstrip("M"))
    assert stored_numbers(tmp_path / "results/demo") == local_run(tmp_path, "model.npz")
