"""Small simulated plants for the edge test."""

import numpy as np
from scipy.signal import lfilter

from fedgc.simulation.plants import random_plant, simulate

CHAIN = {("a", "b"), ("b", "c")}


def chain(seed=0, rows=3000, sensors=8, **options):
    """a → b → c, with two states each."""
    rng = np.random.default_rng(seed)
    plant = random_plant(rng, [2] * 3, [sensors] * 3, [(0, 1), (1, 2)], **options)
    return dict(zip("abc", np.hsplit(simulate(plant, rows, rng), 3), strict=True))


def drifting(rng, rows, columns, pole=0.7):
    """Independent first-order series."""
    return lfilter([1], [1, -pole], rng.standard_normal((rows, columns)), axis=0)


def links(table, level=1e-3):
    """The pairs with strong evidence, so that one test's chance of a false link is negligible."""
    found = table[table["q_value"] < level]
    return set(zip(found["source"], found["target"], strict=True))
