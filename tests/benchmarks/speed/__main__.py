"""Time fedgc beside its peers on simulated data: python -m benchmarks.speed, from tests/.

Name parts (plant-like, kernels, commands, scaling) to run only those. Needs the extras test and
peers.
"""

import os
import sys

for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ[variable] = "1"

from benchmarks.speed import commands, kernels, plant_like  # noqa: E402

PARTS = {
    "plant-like": plant_like.measure,
    "kernels": kernels.measure,
    "commands": commands.measure,
    "scaling": commands.scaling,
}

print("| Work | fedgc | Beside | Ratio | Target | Met | Agreement |\n" + "|---" * 7 + "|")
for part in sys.argv[1:] or PARTS:
    for row in PARTS[part]():
        print("| " + " | ".join(row) + " |", flush=True)
