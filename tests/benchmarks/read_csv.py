"""Reading a CSV file beside pandas.read_csv: ``python -m benchmarks.read_csv``, in tests/."""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

# Linux keeps a parent's peak memory in ru_maxrss across exec, so the peak is read from /proc.
MEASURED = """
import re, time
{imports}
imported = time.process_time()
{call}
peak = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
print(time.process_time(), time.process_time() - imported, int(peak) * 1024 / 1e6)
"""


def cost_of(imports, call, repeats=5):
    """The median cost in a fresh Python with one thread, which is how a job runs."""
    command = [sys.executable, "-c", MEASURED.format(imports=imports, call=call)]
    threads = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    runs = [subprocess.check_output(command, env=os.environ | threads) for _ in range(repeats)]
    total, own, peak = map(
        statistics.median, zip(*(map(float, r.split()) for r in runs), strict=True)
    )
    return f"{total:.1f} CPU-s, {own:.1f} without imports, {peak:,.0f} MB"


def reading(path, processes):
    return (
        "from pathlib import Path; from fedgc.reading.reader import read_record; "
        "from fedgc.settings import ReadingSettings",
        f"read_record([Path({str(path)!r})], {processes!r}, ReadingSettings())",
    )


def write_noise(path, rows, columns):
    rng = np.random.default_rng(0)
    sensors = {f"P{n % 3}_{n}": rng.normal(100, 10, rows).round(5) for n in range(columns)}
    clock = np.datetime64("2000-01-01", "s") + np.arange(rows)
    pa.csv.write_csv(pa.table({"time": clock, **sensors}), path)


def main():
    processes = {f"P{n}": [f"P{n}_*"] for n in range(3)}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "simulated.csv")
        for rows, columns, repeats in ((216_000, 60, 5), (2_160_000, 60, 1), (20_000, 500, 3)):
            write_noise(path, rows, columns)
            print(f"{rows:,} × {columns}, {path.stat().st_size / 1e6:.0f} MB")
            print("  fedgc, read and normalised:", cost_of(*reading(path, processes), repeats))
            pandas = "import pandas", f"pandas.read_csv({str(path)!r})"
            print("  pandas.read_csv alone:", cost_of(*pandas, repeats), flush=True)


if __name__ == "__main__":
    main()
