"""The links of a plant-like record: every sensor drifts, some are pumps, and all feel the day."""

import subprocess
import sys

import numpy as np
import pandas as pd

import fedgc
from benchmarks.speed.common import ROWS, SENSORS, at_most, faster, shown, timed
from benchmarks.speed.var_script import var_links
from fedgc.studies.plants import simulate_drifting_chain

_MEMORY = """
import resource, numpy, fedgc
from fedgc.simulation.families import drifting
fedgc.find_edges(dict(enumerate(drifting(216_000, numpy.random.default_rng(0))[0])))
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)
"""


def plant(rows=ROWS, sensors=SENSORS):
    units, links = simulate_drifting_chain(rows, np.random.default_rng(0), sensors)
    return {f"P{m}": x for m, x in enumerate(units)}, {(f"P{a}", f"P{b}") for a, b in links}


def firm(table):
    return {(x.source, x.target) for x in table.itertuples() if x.grade == "firm"}


def measure():
    # First, since a child starts with its parent's peak.
    memory = int(subprocess.check_output([sys.executable, "-c", _MEMORY]))
    yield at_most("Plant-like: memory", f"{memory} MB", "1 GB", memory / 1e3, 1)
    fedgc.find_changes(plant(3000)[0])
    processes, links = plant()
    table = pd.DataFrame(
        {f"{name}_{i}": x for name, y in processes.items() for i, x in enumerate(y.T)}
    )
    ours, found = timed(lambda: fedgc.find_edges(processes))
    theirs, others = timed(lambda: var_links(table))
    assert firm(found) == links
    agreement = f"just the true links are firm; the VAR adds {len(others - links)} false ones"
    yield faster("Plant-like: `find_edges`", ours, "statsmodels VAR(1)", theirs, 2, agreement)
    on_two, _ = timed(lambda: fedgc.find_edges(processes, n_jobs=2))
    yield faster("Plant-like: with `n_jobs=2`", on_two, "statsmodels VAR(1)", theirs, 3, "")
    more, _ = timed(lambda: fedgc.find_changes(processes))
    work = "Plant-like: with changes, frequencies and oscillations"
    yield at_most(work, shown(more), f"the links alone: {shown(ours)}", more / ours, 1.5)
    processes, _ = plant(10 * ROWS)
    more, _ = timed(lambda: fedgc.find_edges(processes), 1)
    yield at_most("Plant-like: ten times the rows", shown(more), shown(ours), more / ours, 11)
    processes, links = plant(ROWS // 10, (12,) * 40)
    wide, found = timed(lambda: fedgc.find_edges(processes), 1)
    agreement = f"{len(firm(found) & links)} of 39 links firm; {len(firm(found) - links)} false"
    work = "Plant-like: 40 processes of 12 sensors, 21,600 rows"
    yield at_most(work, shown(wide), "60 s", wide / 60, 1, agreement)
