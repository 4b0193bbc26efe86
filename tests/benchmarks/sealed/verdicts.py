"""Sealed verdicts beside those from plain messages, and beside the truth."""

import sys
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

import fedgc
from benchmarks.known_plants import PLANTS
from benchmarks.plant_like import batadal
from fedgc.reading.frames import record_from_frames
from fedgc.studies.link_calibration import draw_segment_starts
from fedgc.studies.plants import simulate_autoregression
from support.sealed import sealed_edges
from support.shared_data import ROOT, known_plant, shared_file

# The exchange was developed on seeds below 100.
SEEDS = range(2000, 2020)
# More stretches than this seldom fit apart.
MOST_PROCESSES = 4


def firm_in_both(processes, **options):
    """Tabulate whether each pair has a firm link, from plain messages and from sealed ones."""
    tables = fedgc.find_edges(processes, **options), sealed_edges(processes, **options)
    firm = (x.set_index(["source", "target"])["grade"] == "firm" for x in tables)
    return pd.concat(firm, axis=1, keys=["plain", "sealed"])


def summary(label, table):
    plain, sealed, link = (table[key].astype(bool) for key in ("plain", "sealed", "link"))
    print(
        f"{label}: {np.mean(plain == sealed):.1%} of {len(table)} verdicts agree, and "
        f"{sum(plain & sealed)} of {sum(plain | sealed)} that either calls firm. Of {sum(link)} "
        f"links, firm: {sum(plain & link)} plain, {sum(sealed & link)} sealed. "
        f"False: {sum(plain & ~link)}, {sum(sealed & ~link)}",
        flush=True,
    )


def agreement(seeds=SEEDS):
    """Print how often the two routes agree on simulated plants."""
    sys.path.append(str(ROOT.parent / "shared" / "yardsticks"))
    from plants import FAMILIES

    for rows, most in ((20_000, 8), (20_000, 64), (5000, 8)):
        tables = {}
        for name, family in FAMILIES.items():
            for seed in seeds:
                processes, links = family(seed, rows)
                table = firm_in_both(processes, max_states=most)
                tables[name, seed] = table.assign(link=[pair in links for pair in table.index])
        every = pd.concat(tables)
        for name in FAMILIES:
            summary(f"  {name}", every.loc[name])
        summary(f"{rows} rows, at most {most} series", every)


def monitored(name):
    """Return a real record by process, with NaN in the rows that are labelled as faulty."""
    rows = pd.read_parquet(shared_file(f"monitoring/{name}.parquet"))
    rows = rows.where(rows.pop("state") != "faulty").astype(float)
    owners = rows.columns.str.split(".").str[0]
    return {owner: rows.loc[:, owners == owner] for owner in owners.unique()}


def joined_lathe():
    """Join the lathe's runs end to end, since each is shorter than the windows that are drawn."""
    units = known_plant("known_links/lathe")[0][0][0]
    return {name: rows.dropna().reset_index(drop=True) for name, rows in units.items()}


def real_records():
    """Return each record by name, with the length of the windows that are drawn from it."""
    return {
        "Lathe": (joined_lathe(), 2000),
        "HAI": (monitored("hai_1"), 500),
        "Gas turbine": (monitored("turbine_1"), 2000),
        "Waterworks": (monitored("waterworks_1"), 2000),
        "Servers": (monitored("servers_1"), 2000),
        "Pump rig": (monitored("rig_1"), 1000),
        "BATADAL (simulated)": (batadal(), 1500),
    }


def unrelated_p_values(processes, rows, draws, rng):
    """Return p-values from processes that are cut from different times, so that none is linked."""
    record = record_from_frames(processes).record
    p_values = []
    for _ in range(draws):
        names = rng.permutation(list(record.processes))[:MOST_PROCESSES]
        some = replace(record, processes=dict.fromkeys(names))
        starts = zip(names, draw_segment_starts(some, rows, 1, rng), strict=True)
        apart = {name: record.of_process(name)[x : x + rows] for name, x in starts}
        with suppress(fedgc.FedGCError):  # Nothing moved in some stretch, and its site says so.
            p_values += sealed_edges(apart, max_states=8)["p_value"].tolist()
    return np.array(p_values)


def unrelated(seed=SEEDS[0], draws=60):
    """Print the rate of false links between unrelated windows of each record."""
    for name, (processes, rows) in real_records().items():
        found = unrelated_p_values(processes, rows, draws, np.random.default_rng(seed))
        print(
            f"{name}, {rows} rows: {np.mean(found < 0.05):.1%} of {len(found)} pairs at p < 0.05, "
            f"{np.mean(found < 1e-4):.2%} at p < 0.0001",
            flush=True,
        )


def known():
    """Print the results of both routes on the plants whose links are known."""
    for name in PLANTS:
        records, truth = known_plant(name)
        table = pd.concat(firm_in_both(x, inputs=given, max_states=8) for x, given in records)
        summary(name, table.assign(link=[truth.get(pair) for pair in table.index]).dropna())


def covered(rows, seeds):
    """Yield whether the strength's interval holds the truth, for each simulated VAR(1)."""
    for seed in seeds:
        system = simulate_autoregression(rows, np.random.default_rng(seed))
        link = sealed_edges(dict(enumerate(system.sensors))).iloc[0]
        yield link.strength_low <= system.strengths[0, 1] <= link.strength_high


def coverage():
    print(f"The 95% interval covers {np.mean([*covered(20_000, range(2000, 2200))]):.1%} of 200")
