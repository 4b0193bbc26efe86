"""Whole commands from a CSV file: time, memory, and how both grow."""

import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from benchmarks.speed import var_script
from benchmarks.speed.common import ROWS, at_most, chain, faster, same_links, shown, timed
from support.workflow import snakemake


class Plant:
    def __init__(self, folder, **size):
        processes, self.links = chain(**size)
        columns = {
            f"{name}_{i}": column.round(5)
            for name, values in processes.items()
            for i, column in enumerate(values.T)
        }
        clock = np.datetime64("2000-01-01", "s") + np.arange(len(processes["P01"]))
        pa.csv.write_csv(pa.table({"time": clock, **columns}), folder / "plant.csv")
        entry = {"files": ["plant.csv"], "processes": {name: [f"{name}_*"] for name in processes}}
        self.folder, self.config = folder, {"run": ["plant"], "datasets": {"plant": entry}}

    def run(self, *targets, cores=2, afresh="results"):
        shutil.rmtree(self.folder / afresh, ignore_errors=True)
        snakemake(self.folder, *targets, config=self.config, cores=cores, timeout=None)

    def detected(self):
        edges = pd.read_csv(self.folder / "results/plant/edges.csv").query("detected")
        return set(zip(edges["source"], edges["target"], strict=True))

    def largest_job(self):
        """The peak memory in MB of the hungriest job, and its name."""
        logs = self.folder.glob("results/plant/logs/**/*.log")
        return max((int(re.search(r"(\d+) MB$", log.read_text())[1]), log.stem) for log in logs)


@contextmanager
def plant_of(**size):
    with tempfile.TemporaryDirectory() as folder:
        yield Plant(Path(folder), **size)


def measure():
    with plant_of() as plant:
        plant.run()
        script = [sys.executable, var_script.__file__, plant.folder / "plant.csv"]
        # The script gets both cores, as the workflow does.
        both = {"OPENBLAS_NUM_THREADS": "2", "OMP_NUM_THREADS": "2"}
        theirs, printed = timed(lambda: subprocess.check_output(script, text=True, env=both))
        others = {tuple(line.split()) for line in printed.splitlines()}
        beside = f"pandas and VAR script: {shown(theirs)}"
        for work, targets, limit in (
            ("CSV to `edges.csv`", ["results/plant/edges.csv"], 2),
            ("CSV to every result and plot", [], 20),
        ):
            ours, _ = timed(lambda targets=targets: plant.run(*targets))
            agreement = same_links(plant.links, plant.detected(), others)
            yield at_most(work, shown(ours), beside, ours / theirs, limit, agreement)
        memory, name = plant.largest_job()
        yield at_most(
            f"Memory of the largest job ({name})", f"{memory} MB", "1 GB", memory / 1e3, 1
        )


def scaling():
    costs = []
    for rows in (ROWS, 10 * ROWS):
        with plant_of(rows=rows) as plant:
            costs.append((timed(plant.run, 1)[0], plant.largest_job()[0]))
    (time, memory), (more_time, more_memory) = costs
    yield at_most("Ten times the rows: time", shown(more_time), shown(time), more_time / time, 12)
    sizes = f"{more_memory} MB", f"{memory} MB"
    yield at_most("Ten times the rows: largest job", *sizes, more_memory / memory, 10)

    with plant_of(sensors=[15] * 4) as plant:
        jobs = [f"results/plant/training/p{m:02}.npz" for m in range(1, 5)]
        plant.run(*jobs)
        one, two = (
            timed(lambda n=n: plant.run(*jobs, cores=n, afresh="results/plant/training"))[0]
            for n in (1, 2)
        )
        yield faster("Training four equal processes on two cores", two, "one core", one, 1.6, "")

    with plant_of(rows=20_000, sensors=[16] * 20 + [15] * 12, states=2) as plant:
        time, _ = timed(plant.run, 1)
        found, cost = plant.detected(), f"{shown(time)}, {plant.largest_job()[0]} MB"
        links = f"{len(found & plant.links)} of 31 links found; {len(found - plant.links)} false"
        yield "32 processes, 500 sensors, 20,000 rows", cost, "", "", "finishes", "yes", links
