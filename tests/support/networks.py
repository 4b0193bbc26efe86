"""Small simulated plants whose links are known, for the tests of links."""

from itertools import pairwise

import numpy as np
from scipy.signal import lfilter

from fedgc.federated.simulate import random_plant, simulate

# BATADAL's columns, in model-labelled zones.
ZONES = {
    "zone 1": ["*_T1", "*_PU[1-3]", "*_J280", "*_J269"],
    "zone 2": ["*_T2", "*_V2", "*_J14", "*_J422"],
    "zone 3": ["*_T[34]", "*_PU[4-7]", "*_J300", "*_J256", "*_J289", "*_J415"],
    "zone 4": ["*_T[5-7]", "*_PU[89]", "*_PU1[01]", "*_J30[267]", "*_J317"],
}
CHAIN = {("a", "b"), ("b", "c")}


def chain(seed=0, rows=3000, sensors=8, **options):
    """Simulate a → b → c, where each process has two states behind its sensors."""
    rng = np.random.default_rng(seed)
    plant = random_plant(rng, [2] * 3, [sensors] * 3, [(0, 1), (1, 2)], **options)
    return dict(zip("abc", np.hsplit(simulate(plant, rows, rng), 3), strict=True))


def drifting(rng, rows, columns, pole=0.7):
    """Simulate independent AR(1) series, as (rows, columns)."""
    return lfilter([1], [1, -pole], rng.standard_normal((rows, columns)), axis=0)


def wide_chain(rng, processes, tags, rows=3000):
    """Simulate a chain of processes, and return their readings and the true links.

    The tags are independent AR(1) series, except that one tag of each process drives one of the
    next.
    """
    plant = [
        np.hstack([drifting(rng, rows, 1, pole) for pole in rng.uniform(0.5, 0.95, tags)])
        for _ in range(processes)
    ]
    for source, target in pairwise(plant):
        driver = source[:, rng.integers(tags)]
        target[:, rng.integers(tags)] += lfilter(
            [0.7], [1, -0.5], np.roll(driver, 2) / driver.std()
        )
    names = [f"u{m}" for m in range(processes)]
    return dict(zip(names, plant, strict=True)), set(pairwise(names))


def links(table, level=1e-3):
    """Return the pairs whose evidence is so strong that a false link is very unlikely."""
    found = table[table["q_value"] < level]
    return set(zip(found["source"], found["target"], strict=True))
