"""Time fedgc beside its peers on simulated data: python -m benchmarks.speed, from tests/.

Name parts (plant-like, whole-plant, demo, kernels, commands, scaling) to run only those. Needs the
extras test and peers, and the git history, for the last release.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ[variable] = "1"

from benchmarks.speed import commands, demo, kernels, plant_like, whole_plant  # noqa: E402
from support.shared_data import ROOT  # noqa: E402

RELEASE = "a674c37"


def beside_release(measure):
    with tempfile.TemporaryDirectory() as folder:
        archive, release = Path(folder, "release.tar"), Path(folder, RELEASE)
        subprocess.check_call(["git", "archive", "-o", archive, RELEASE], cwd=ROOT)
        shutil.unpack_archive(archive, release, filter="data")
        yield from measure(release)


PARTS = {
    "plant-like": plant_like.measure,
    "whole-plant": lambda: beside_release(whole_plant.measure),
    "demo": lambda: beside_release(demo.measure),
    "kernels": kernels.measure,
    "commands": commands.measure,
    "scaling": commands.scaling,
}

print("| Work | fedgc | Beside | Ratio | Target | Met | Agreement |\n" + "|---" * 7 + "|")
for part in sys.argv[1:] or PARTS:
    for row in PARTS[part]():
        print("| " + " | ".join(row) + " |", flush=True)
