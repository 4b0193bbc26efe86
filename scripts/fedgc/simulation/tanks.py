"""A cascade of tanks, emptied by pumps that switch on and off."""

import numpy as np

from fedgc.core.arrays import Indices, Mask, Matrix, Vector
from fedgc.core.compiled import compiled
from fedgc.simulation.loops import Links

_WARM_UP = 500


def tank_cascade(rows: int, rng: np.random.Generator) -> tuple[list[Matrix], Links]:
    """Each unit has a level, its pump's state, flow and pressure, and an unrelated analyser.

    A pump switches with hysteresis on its own tank, or on the next one, which is a link upstream.
    """
    units, steps = int(rng.integers(3, 6)), rows + _WARM_UP

    def wander(memory: float) -> Matrix:
        fading = np.fft.rfft(np.exp(-np.arange(steps) / memory))
        series = np.fft.irfft(np.fft.rfft(rng.standard_normal((units, steps))) * fading, steps).T
        return series / series.std(axis=0)

    fills_next = np.append(rng.random(units - 1) < 0.3, False)
    capacity = rng.uniform(1.5, 2.5, units)
    level, is_on, flow = _run(
        1 + 0.25 * wander(60)[:, 0],
        0.08 + 0.04 * wander(30),
        capacity * (1 + 0.05 * wander(10)),
        rng.uniform(40, 150, units),
        rng.integers(1, 9, units),
        fills_next,
    )
    pressure = flow**2 + level + 0.1 * wander(5)
    tags = np.stack([level, is_on, flow, pressure, wander(100)], axis=2)[_WARM_UP:]
    noise = tags.std(axis=0) * rng.uniform(0.01, 0.03, tags.shape[1:]) * [1, 0, 1, 1, 1]
    tags += noise * rng.standard_normal(tags.shape)
    links = {(unit, unit + 1) for unit in range(units - 1)}
    return list(tags.swapaxes(0, 1)), links | {(b, a) for a, b in links if fills_next[a]}


@compiled
def _run(
    supply: Vector, demand: Matrix, capacity: Matrix, area: Vector, delay: Indices, fills_next: Mask
) -> tuple[Matrix, Matrix, Matrix]:
    level, is_on, flow = np.full(demand.shape, 0.5), np.zeros(demand.shape), np.zeros(demand.shape)
    for t in range(1, len(supply)):
        for unit in range(len(area)):
            before = level[t - 1, unit]
            inflow = flow[max(t - delay[unit], 0), unit - 1] if unit else supply[t]
            change = (inflow - flow[t - 1, unit] - demand[t, unit]) / area[unit]
            level[t, unit] = min(max(before + change, 0.0), 1.2)
            need = 1 - level[t - 1, unit + 1] if fills_next[unit] else before
            runs = 1.0 if need > 0.7 else 0.0 if need < 0.3 else is_on[t - 1, unit]
            is_on[t, unit] = runs * (before >= 0.05)  # A pump trips before it runs dry.
            wanted = is_on[t, unit] * capacity[t, unit] * (1 + 0.1 * before)
            flow[t, unit] = (flow[t - 1, unit] + wanted) / 2
    return level, is_on, flow
