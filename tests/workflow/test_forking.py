"""A local run's jobs are forks of one server, and behave like processes of their own."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from fedgc.pipeline.launch import ADDRESS_VARIABLE
from fedgc.settings import PACKAGE

LAUNCHER = str(PACKAGE / "pipeline/launch.py")
OWNER = f"""
import os, sys
from fedgc.pipeline import fork_server
fork_server.start({LAUNCHER!r})
print(os.environ[{ADDRESS_VARIABLE!r}], flush=True)
sys.stdin.read()
"""
# Python runs this at start-up, which gives every process one more step.
STAGE = """
import os, sys, time, types
def run(job):
    job.output("file").touch()
    print(os.getpid(), os.environ["WORD"], flush=True)
    time.sleep(job.settings["seconds"])
sys.modules["fedgc.pipeline.steps_probe"] = types.SimpleNamespace(run=run)
"""


def ends(pid):
    for _ in range(3000):
        try:
            if Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z":
                return True
        except OSError:
            return True
        time.sleep(0.01)
    return False


@pytest.fixture
def owner(tmp_path, monkeypatch):
    """The process in Snakemake's place."""
    if sys.platform != "linux":
        pytest.skip("jobs are forked only on Linux")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}:{PACKAGE.parent}")
    for library in "OMP", "OPENBLAS", "MKL":
        monkeypatch.setenv(f"{library}_NUM_THREADS", "1")
    Path("sitecustomize.py").write_text(STAGE)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", OWNER], **pipes) as process:
        monkeypatch.setenv(ADDRESS_VARIABLE, process.stdout.readline().strip())
        yield process


def launch(seconds=0, stage="probe.run", **env):
    described = {"stage": stage, "wildcards": {}, "settings": {"seconds": seconds}}
    Path("job").write_text(json.dumps(described))
    Path("files").write_text(json.dumps({"inputs": {}, "outputs": {"file": ["output"]}}))
    command = [sys.executable, "-P", LAUNCHER, "job", "files", "log"]
    return subprocess.Popen(
        command, env={**os.environ, "WORD": "word", **env}, stdout=subprocess.PIPE, text=True
    )


def worker_of(job):
    pid, word = job.stdout.readline().split()
    assert word == "word"
    return int(pid)


@pytest.mark.parametrize(
    ("env", "is_forked"),
    [
        ({}, True),
        ({"OMP_NUM_THREADS": "2"}, False),
        ({"NUMBA_DISABLE_JIT": "1"}, False),
        ({ADDRESS_VARIABLE: "absent"}, False),
    ],
)
def test_a_job_is_forked_unless_its_libraries_would_load_otherwise(owner, env, is_forked):
    with launch(**env) as job:
        assert (worker_of(job) != job.pid) == is_forked
    assert job.returncode == 0
    assert Path("output").exists()


def test_a_step_that_cannot_be_imported_says_so_and_the_server_goes_on(owner):
    with launch(stage="absent.run") as job:
        assert job.wait() == 1
    assert "No module named" in Path("log").read_text()
    with launch() as job:
        assert worker_of(job) != job.pid


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_to_the_proxy_ends_the_fork(owner, number):
    with launch(seconds=60) as job:
        worker = worker_of(job)
        job.send_signal(number)
    assert ends(worker)
    if number == signal.SIGTERM:
        assert job.returncode == 130
        assert not Path("output").exists()


@pytest.mark.parametrize("is_killed", [False, True])
def test_the_server_ends_with_its_owner_and_leaves_nothing(owner, is_killed):
    with launch(seconds=60) as job:
        status = Path(f"/proc/{worker_of(job)}/stat").read_text()
        job.terminate()
    if is_killed:
        owner.kill()
    owner.stdin.close()
    assert ends(int(status.rpartition(")")[2].split()[1]))
    assert not Path(os.environ[ADDRESS_VARIABLE]).parent.exists()
