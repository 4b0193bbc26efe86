"""The first demo after an install, when no loop is compiled yet, beside the last release."""

import compileall
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.speed.common import at_most, shown, timed
from support.shared_data import ROOT
from support.workflow import snakemake


def measure(release: Path):
    projects = ROOT, release.resolve()
    for project in projects:
        # As pip does when it installs.
        compileall.compile_dir(project / "scripts", quiet=1)
    # In turns, so that a slow spell of the machine falls on both.
    runs = [[first_demo(project) for project in projects] for _ in range(3)]
    ours, theirs = np.median(runs, axis=0)
    beside = f"{release.name}: {shown(theirs)}"
    yield at_most("The first demo, on two cores", shown(ours), beside, ours / theirs, 0.65)


def first_demo(project):
    with tempfile.TemporaryDirectory() as folder:
        env = {"PYTHONPATH": str(project / "scripts"), "NUMBA_CACHE_DIR": f"{folder}/compiled"}
        return timed(lambda: snakemake(Path(folder), project=project, env=env), 1)[0]
