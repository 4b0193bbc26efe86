"""After each fault, one rerun ends with the results of a clean run."""

import os
import shlex
import shutil
import signal
import subprocess

import pytest

from support.results import stored_numbers
from support.workflow import snakemake, snakemake_command, stalled

pytestmark = pytest.mark.xdist_group("faults")
TARGET = "results/demo/model.npz"


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    snakemake(folder, TARGET)
    return folder


@pytest.fixture
def folder(clean, tmp_path):
    """A run that has only the identification left to do."""
    shutil.copytree(clean, tmp_path / "run")
    for name in ("model.npz", "states.npz", "identification.json"):
        (tmp_path / "run/results/demo" / name).unlink()
    return tmp_path / "run"


def stalled_run(folder):
    """Snakemake and its job's process id, once the job has written half of its outputs."""
    run, job = stalled(snakemake_command(folder, TARGET), folder, "/states.npz")
    assert (folder / TARGET).exists()
    return run, job


def assert_same(folder, clean):
    assert stored_numbers(folder / "results") == stored_numbers(clean / "results")


@pytest.mark.parametrize("fault", ["cancelled", "killed"])
def test_a_job_that_is_stopped(folder, clean, fault):
    run, job = stalled_run(folder)
    if fault == "cancelled":
        os.killpg(run.pid, signal.SIGINT)
    else:
        os.kill(job, signal.SIGKILL)
    assert run.wait(60) != 0
    assert not (folder / TARGET).exists()
    assert "identify_model" in snakemake(folder, TARGET).rules
    assert_same(folder, clean)


def test_a_killed_snakemake_whose_job_lives_on(folder, clean):
    run, job = stalled_run(folder)
    run.kill()
    run.wait()
    try:
        snakemake(folder, "--unlock")
        assert "identify_model" in snakemake(folder, TARGET, "--rerun-incomplete").rules
    finally:
        os.kill(job, signal.SIGKILL)
    assert_same(folder, clean)


def test_a_full_disk(folder, clean):
    in_own_mounts = ["unshare", "--map-root-user", "--mount", "bash", "-ec"]
    probe = [*in_own_mounts, f"mount -t tmpfs none {shlex.quote(str(folder))}"]
    if not shutil.which("unshare") or subprocess.run(probe).returncode:
        pytest.skip("needs a mount namespace, for a small disk")
    run = shlex.join(snakemake_command(folder, TARGET))
    script = f"""
        mv results kept && mkdir results && mount -t tmpfs -o size=16m none results
        cp -a kept/. results
        cat /dev/zero > results/filler || truncate --size=-64K results/filler
        if {run} > failure.txt 2>&1; then exit 1; fi
        test ! -e {TARGET}
        rm results/filler
        {run}
        cp -a results/. kept && umount results && rmdir results && mv kept results
    """
    subprocess.run([*in_own_mounts, script], cwd=folder, check=True)
    message = (folder / "failure.txt").read_text()
    assert "No space left on device. Check the free space" in message
    assert "Traceback" not in message
    assert_same(folder, clean)
