"""Families of plant-like records whose direct physical couplings are known."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.signal import lfilter

from fedgc.core.arrays import Matrix, Vector
from fedgc.simulation.loops import SATURATION, SQUARE, Kind, Links, loop_plant
from fedgc.simulation.tanks import tank_cascade

Sample = tuple[list[Matrix], Links]


def loops(rows: int, rng: np.random.Generator, kind: Kind | None = None) -> Sample:
    plant = loop_plant(kind or Kind(), rows, rng)
    return plant.sensors(), plant.links


def historian(rows: int, rng: np.random.Generator) -> Sample:
    """`loops`, quantised and kept only on leaving a deadband, then held or interpolated."""
    sensors, links = loops(rows, rng)
    interpolates, times = rng.random() < 0.5, np.arange(rows)
    for reading in (column for unit in sensors for column in unit.T):
        step, band = reading.std() * rng.uniform([0.02, 0.1], [0.1, 0.5])
        values, kept = (np.round(reading / step) * step).tolist(), [0]
        for t, value in enumerate(values):
            if abs(value - values[kept[-1]]) > band:
                kept.append(t)
        stored, latest = np.array(values)[kept], np.searchsorted(kept, times, side="right") - 1
        reading[:] = np.interp(times, kept, stored) if interpolates else stored[latest]
    return sensors, links


def mirror(rows: int, rng: np.random.Generator) -> Sample:
    """A slow, noisy sensor drives a quiet one, which then reveals the source's true level."""
    shocks = rng.standard_normal((6, rows + 200))
    level = _lagged(rng.uniform(0.95, 0.995), shocks[0])
    driven = _lagged(rng.uniform(0.2, 0.7), np.roll(level, 1) + rng.uniform(0.2, 1) * shocks[1])
    source = level + rng.uniform(0.2, 0.7) * shocks[2], _lagged(0.8, shocks[3])
    target = driven + 0.03 * shocks[4], _lagged(0.8, shocks[5])
    return [np.column_stack(unit)[200:] for unit in (source, target)], {(0, 1)}


def drifting(
    rows: int, rng: np.random.Generator, sensors: tuple[int, ...] = (30, 15, 15)
) -> Sample:
    """A chain for timing: each sensor has its own drift, some are pumps, all feel the day."""
    phase = 2 * np.pi * np.arange(rows) / 8640
    day, units = np.sin(phase) + 0.3 * np.sin(2 * phase + 1), []
    state: Vector = np.zeros(rows)

    def sensor(pole: float | None) -> Vector:
        if pole is None:
            return np.cumsum(rng.random(rows) < 1 / rng.integers(50, 400)) % 2.0
        own = _lagged(pole, rng.standard_normal(rows)) + 0.05 * rng.standard_normal(rows)
        return np.round(50 + own + rng.uniform(0.3, 1.5) * state + rng.random() * day, 4)

    poles = (0.5, 0.9, 0.99, 0.999, 0.9995, None)
    for count in sensors:
        state = _lagged(0.9, rng.standard_normal(rows) + 0.3 * np.roll(state, 2))
        units.append(np.column_stack([sensor(poles[i % len(poles)]) for i in range(count)]))
    return units, {(unit, unit + 1) for unit in range(len(sensors) - 1)}


def with_oscillation(rows: int, rng: np.random.Generator) -> tuple[list[Matrix], int, float]:
    """One unit swings as with a sticking valve. Its number and the period follow the sensors.

    The inlets are quiet, so that the wave can look largest downstream.
    """
    outlets: list[int] = []
    while not outlets:
        plant = loop_plant(Kind(quiet=0.2), rows, rng)
        valves = {loop.valve for loop in plant.loops}
        outlets = [wire.source for wire in plant.couplings if wire.source not in valves]
    tag, period = int(rng.choice(outlets)), rng.uniform(20, 80)
    pace = 2 * np.pi / period
    phase = np.cumsum(pace + 0.1 * np.sqrt(pace) * rng.standard_normal(rows))
    size = rng.uniform(2, 4) * plant.readings()[:, tag].std()
    return (
        plant.with_load(tag, size * np.sign(np.sin(phase))).sensors(),
        int(plant.unit[tag]),
        period,
    )


def _lagged(pole: float, shocks: Vector) -> Vector:
    series = lfilter([1], [1, -pole], shocks)
    return series / series.std()


FAMILIES: dict[str, Callable[[int, np.random.Generator], Sample]] = {
    "loops": loops,
    "tanks": tank_cascade,
    "slow_noisy": partial(loops, kind=Kind(slowest=200, noise=(0.05, 0.6), quiet=0.1, longest=2)),
    "wide": partial(loops, kind=Kind(sensors=(25, 40), ports=2)),
    "historian": historian,
    "ambient": partial(loops, kind=Kind(ambient=1.5)),
    "nonlinear": partial(loops, kind=Kind(shapes=(SQUARE, SATURATION))),
    "mirror": mirror,
}
