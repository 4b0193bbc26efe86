"""A simulated boiler and turbine that stop when a test says so."""

import numpy as np
import pandas as pd
from scipy.signal import lfilter

PROCESSES = {"boiler": ["fuel", "water", "drum"], "turbine": ["speed", "casing", "oil"]}
# Each tag's running level, its value at rest, and the pole with which it gets there.
_TAGS = {
    "fuel": (30, 0, 0.3),
    "water": (20, 0, 0.5),
    "drum": (80, 25, 0.9),
    "speed": (50, 0, 0.6),
    "casing": (60, 20, 0.9),
}
TRAINING_STOPS = [(600, 750), (1500, 1700), (2400, 2520)]


def stopping_plant(rows, stops=(), seed=0, turbine_stops=None, ramp=1, start="2024-03-01"):
    """Return minutes in which fuel drives speed. A stop is its first row and the row after it.

    The turbine stops with the boiler unless it has its own stops. The oil never notices.
    """
    rng = np.random.default_rng(seed)
    moves = {tag: lfilter([0.44], [1, -0.9], rng.normal(size=rows)) for tag in [*_TAGS, "oil"]}
    moves["speed"] = 0.4 * moves["speed"] + lfilter([0, 0, 0, 0.3], [1, -0.7], moves["fuel"])
    table = {"oil": 40 + moves["oil"]}
    for tag, (level, rest, pole) in _TAGS.items():
        own_stops = stops if turbine_stops is None or tag in PROCESSES["boiler"] else turbine_stops
        is_off = np.zeros(rows)
        for first, after in own_stops:
            is_off[first:after] = 1
        off = lfilter(np.ones(ramp) * (1 - pole) / ramp, [1, -pole], is_off)
        table[tag] = rest + (level + moves[tag] - rest) * (1 - off)
    index = pd.date_range(start, periods=rows, freq="min", name="time")
    return (pd.DataFrame(table, index) + 0.05 * rng.normal(size=(rows, len(table)))).round(3)


def by_process(table):
    return {process: table[tags] for process, tags in PROCESSES.items()}
