"""Running the workflow as a user does, in a folder of the test's own."""

import os
import re
import subprocess
import sys
import time
from dataclasses import dataclass

import yaml

from support.shared_data import ROOT


@dataclass
class Run:
    status: int
    output: str

    @property
    def rules(self):
        """The rule of each job that ran, or in a dry run would run."""
        return sorted(re.findall(r"^(?:local)?rule (\w+):$", self.output, flags=re.MULTILINE))


def snakemake_command(folder, *arguments, config=None, project=ROOT, cores=2):
    command = [sys.executable, "-m", "snakemake", "--snakefile", str(project / "Snakefile")]
    if config is not None:
        (folder / "my.yaml").write_text(yaml.safe_dump(config, sort_keys=False), encoding="utf-8")
        command += ["--configfile", "my.yaml"]
    return [*command, "--cores", str(cores), *map(str, arguments)]


def stalled(command, folder, at, seconds=60, **options):
    """Snakemake and its job's process id, once the job is about to name the file that ends so."""
    hook = {"PYTHONPATH": str(ROOT / "tests/support/fault_hook"), "FAULT_AT": at}
    env = {**os.environ, **hook, "FAULT_SECONDS": str(seconds), "FAULT_COMMAND": "touch stalled"}
    run = subprocess.Popen(command, cwd=folder, env=env, start_new_session=True, **options)
    while not (folder / "stalled").exists():
        assert run.poll() is None, f"No job wrote {at}"
        time.sleep(0.01)
    return run, int((folder / "fault-struck").read_text())


def snakemake(folder, *arguments, check=True, env=None, timeout=900, **options):
    """`options` are the `config` mapping, the `project` to run and the `cores`."""
    folder.mkdir(parents=True, exist_ok=True)
    done = subprocess.run(
        snakemake_command(folder, *arguments, **options),
        cwd=folder,
        env={**os.environ, **(env or {})},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=timeout,
    )
    assert not check or done.returncode == 0, done.stdout
    return Run(done.returncode, done.stdout)
