"""Plants of 3-5 units whose tags have lags, dead times and PI loops, coupled through a few tags.

Times are in samples. The physics takes two steps a sample, so dead times may be fractional.

A cascade of tanks, emptied by pumps that switch on and off.

Families of plant-like records whose direct physical couplings are known.

Random plants of a given shape, with heavy tails, delays and noise that has a memory.

Small linear systems whose strengths, gains and delays can be worked out by hand.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import block_diag, solve_discrete_are, solve_discrete_lyapunov
from scipy.signal import lfilter

from fedgc.core.arrays import Indices, Mask, Matrix, Vector, block_slices, spectral_radius
from fedgc.core.compiled import compiled, linear_recursion
from fedgc.federated.simulate import LinearPlant, random_plant

LINEAR, SQUARE, SATURATION = range(3)
# Two steps a sample let an effect arrive between samples. The warm-up forgets the start at rest.
_STEPS, _LOOP_WARM_UP = 2, 500
# In deviations of the tag without couplings. A runaway soon passes any such bound.
_UNSTABLE = 40

Links = set[tuple[int, int]]


@dataclass(frozen=True)
class Kind:
    """
    Attributes
    ----------
    slowest : the longest time constant
    noise : the range of a sensor's noise, as a share of its tag's deviation
    ports : if set, links use only this many tags of a unit, which stand apart from its others
    ambient : the size of a daily swing and weather that half the tags feel
    quiet : scales a driven tag's own disturbance; a quiet one reveals its source's true level
    longest : the longest dead time of a link
    """

    sensors: tuple[int, int] = (3, 12)
    slowest: float = 20
    noise: tuple[float, float] = (0.01, 0.05)
    ports: int = 0
    ambient: float = 0.0
    quiet: float = 1.0
    longest: float = 10
    shapes: tuple[int, ...] = (LINEAR,)


class Wire(NamedTuple):
    """One tag acting on another. It sees its source in units of `scale`, until row `end`."""

    source: int
    target: int
    dead_time: float
    gain: float
    scale: float = 1.0
    shape: int = LINEAR
    end: float = np.inf


class Loop(NamedTuple):
    measured: int
    valve: int
    gain: float
    reset_time: float


@dataclass(frozen=True)
class LoopPlant:
    """`load` and `noise` are (steps, tags): each tag's disturbance, and its sensor's error."""

    unit: Indices
    lags: Matrix
    wires: list[Wire]
    loops: list[Loop]
    load: Matrix
    noise: Matrix

    @property
    def couplings(self) -> list[Wire]:
        return [wire for wire in self.wires if self.unit[wire.source] != self.unit[wire.target]]

    @property
    def links(self) -> Links:
        return {(int(self.unit[x.source]), int(self.unit[x.target])) for x in self.couplings}

    def readings(self) -> Matrix:
        wires = np.array(self.wires, dtype=float)
        wires[:, -1] = (wires[:, -1] + _LOOP_WARM_UP) * _STEPS
        rates = -np.expm1(-1 / (_STEPS * self.lags))
        levels = _integrate(self.load, self.noise, rates, wires, np.array(self.loops))
        return (levels + self.noise)[_LOOP_WARM_UP * _STEPS :: _STEPS]

    def sensors(self) -> list[Matrix]:
        readings = self.readings()
        return [readings[:, self.unit == unit] for unit in range(self.unit[-1] + 1)]

    def with_load(self, tag: int, added: Vector) -> Self:
        """With one more disturbance, given for each row, on a tag."""
        load = self.load.copy()
        load[self.step_of(0) :, tag] += np.repeat(added, _STEPS)
        return replace(self, load=load)

    @staticmethod
    def step_of(row: int) -> int:
        return (_LOOP_WARM_UP + row) * _STEPS


def loop_plant(kind: Kind, rows: int, rng: np.random.Generator) -> LoopPlant:
    units = int(rng.integers(3, 6))
    links = _random_links(units, rng)
    while True:
        apart, inlets = _uncoupled(kind, units, rows, rng)
        scale = apart.readings().std(axis=0)
        couplings = _couplings(kind, apart, inlets, links, scale, rng)
        load = apart.load.copy()
        load[:, [wire.target for wire in couplings]] *= kind.quiet
        felt = rng.choice([-1, 0, 0, 1], len(scale)) * rng.uniform(0.5, 1.5, len(scale))
        load += kind.ambient * np.outer(_ambient(len(load), rng), felt)
        noise = rng.standard_normal(load.shape) * scale * rng.uniform(*kind.noise, len(scale))
        plant = replace(apart, wires=apart.wires + couplings, load=load, noise=noise)
        # A recycle can make the plant unstable.
        if np.all(np.abs(plant.readings()) < _UNSTABLE * scale):
            return plant


def _random_links(units: int, rng: np.random.Generator) -> list[tuple[int, int]]:
    """Chains and forks, at times with a bypass, and at times with a recycle."""
    fed = [unit for unit in range(1, units) if unit == 1 or rng.random() < 0.85]
    links = {(unit - 1 if rng.random() < 0.6 else int(rng.integers(unit)), unit) for unit in fed}
    for is_recycle in (False, True):
        if rng.random() < 0.35:
            first, second = sorted(rng.choice(units, 2, replace=False).tolist(), reverse=is_recycle)
            links.add((first, second))
    return sorted(links)


def _uncoupled(
    kind: Kind, units: int, rows: int, rng: np.random.Generator
) -> tuple[LoopPlant, list[list[int]]]:
    """The units on their own, and the tags of each that a link may drive."""
    sizes = rng.integers(kind.sensors[0], kind.sensors[1] + 1, units)
    tags = int(sizes.sum())
    slow = np.exp(rng.uniform(np.log(2), np.log(kind.slowest), tags))
    fast = np.where(rng.random(tags) < 0.5, slow * rng.uniform(0.05, 0.3, tags), 1e-3)
    wires, loops, inlets = [], [], []
    for first, stop in pairwise([0, *np.cumsum(sizes).tolist()]):
        valves = range(first, first + int(rng.integers(1, (stop - first) // 3 + 1)))
        own = list(range(valves.stop, stop - kind.ports))
        for place, tag in enumerate(own[1:], 1):
            upstream = own[: min(place, 3) if kind.ports else place]
            for source in rng.permutation(upstream)[: rng.integers(1, 3)]:
                gain = rng.choice([-1, 1]) * rng.uniform(0.3, 0.8) * (2 if kind.ports else 1)
                wires.append(Wire(int(source), tag, rng.uniform(0, 3), gain))
        for valve, tag in zip(valves, rng.permutation(own).tolist(), strict=False):
            wires.append(Wire(valve, tag, dead_time := rng.uniform(0.5, 3), 1.0))
            # Lambda tuning.
            closed = slow[tag] * rng.uniform(0.5, 1.5) + 2 * dead_time + fast[tag]
            loops.append(Loop(tag, valve, slow[tag] / closed, slow[tag]))
        inlets.append(list(range(stop - kind.ports, stop)) if kind.ports else own)
    shocks = rng.standard_normal(((rows + _LOOP_WARM_UP) * _STEPS, tags))
    load, unit = shocks * np.sqrt(2 * _STEPS * (slow + fast)), np.repeat(np.arange(units), sizes)
    return LoopPlant(unit, np.column_stack([slow, fast]), wires, loops, load, 0 * load), inlets


def _couplings(
    kind: Kind,
    apart: LoopPlant,
    inlets: list[list[int]],
    links: Sequence[tuple[int, int]],
    scale: Vector,
    rng: np.random.Generator,
) -> list[Wire]:
    inside, couplings = [each[:2] for each in (*apart.wires, *apart.loops)], list[Wire]()
    for source, target in links:
        for _ in range(1 if kind.ports else rng.integers(1, 3)):
            # Mostly, what enters a unit is passed on, so that indirect paths carry signal.
            fed = [wire.target for wire in couplings if apart.unit[wire.target] == source]
            onward = fed + [after for before, after in inside if before in fed]
            anywhere = inlets[source] if kind.ports else np.flatnonzero(apart.unit == source)
            outlet = int(rng.choice(onward if onward and rng.random() < 0.7 else anywhere))
            ends = outlet, int(rng.choice(inlets[target]))
            gain, shape = rng.choice([-1, 1]) * rng.uniform(0.4, 1.2), int(rng.choice(kind.shapes))
            couplings.append(Wire(*ends, rng.uniform(1, kind.longest), gain, scale[outlet], shape))
    return couplings


def _ambient(steps: int, rng: np.random.Generator) -> Vector:
    """A daily swing, plus weather that takes about 500 samples to forget, of unit variance."""
    time = np.arange(steps) / _STEPS
    memory = np.fft.rfft(np.exp(-time / 500) - np.exp(-time / 20))
    weather = np.fft.irfft(np.fft.rfft(rng.standard_normal(steps)) * memory, steps)
    total = weather / weather.std() + np.sin(2 * np.pi * time / rng.uniform(200, 1440))
    return total / total.std()


@compiled
def _integrate(load: Matrix, noise: Matrix, rates: Matrix, wires: Matrix, loops: Matrix) -> Matrix:
    """Each tag is two lags in series. A valve is a PI law on what its sensor shows."""
    levels, inner, integral = np.zeros(load.shape), np.zeros(len(rates)), np.zeros(len(loops))
    for t in range(1, len(load)):
        drive = load[t].copy()
        for source, target, dead_time, gain, scale, shape, end in wires:
            seen = levels[max(t - max(round(dead_time * _STEPS), 1), 0), int(source)] / scale
            if shape == SQUARE:
                seen = (min(seen * seen, 9.0) - 1) / 1.4
            elif shape == SATURATION:
                seen = 2 * min(max(seen, -0.5), 0.5)
            drive[int(target)] += gain * seen * (t < end)
        inner += rates[:, 0] * (drive - inner)
        levels[t] = levels[t - 1] + rates[:, 1] * (inner - levels[t - 1])
        for k, (measured, valve, gain, reset_time) in enumerate(loops):
            error = -levels[t, int(measured)] - noise[t, int(measured)]
            integral[k] += error / (_STEPS * reset_time)
            levels[t, int(valve)] = gain * (error + integral[k])
    return levels


_TANK_WARM_UP = 500


def tank_cascade(rows: int, rng: np.random.Generator) -> tuple[list[Matrix], Links]:
    """Each unit has a level, its pump's state, flow and pressure, and an unrelated analyser.

    A pump switches with hysteresis on its own tank, or on the next one, which is a link upstream.
    """
    units, steps = int(rng.integers(3, 6)), rows + _TANK_WARM_UP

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
    tags = np.stack([level, is_on, flow, pressure, wander(100)], axis=2)[_TANK_WARM_UP:]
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


_MOST_SENSORS = 30
# A chain of slow processes can be stable and still amplify until rounding hides its innovations.
_LARGEST_STATE_VARIANCE = 1e6
# The fewest whole degrees that leave a finite variance.
_TAIL_FREEDOM = 3


@dataclass(frozen=True)
class Case:
    """A family of plants with 2-6 processes, each of 1-4 states and 4-30 sensors (2p+1 or more).

    Attributes
    ----------
    topology : chain, fork, or loop (a chain whose last process drives the first)
    noise : each sensor's noise variance; the states' innovations have variance 1
    tail : gaussian, or heavy for Student's t(3) in both the innovations and the noise
    fewest_sensors : every process has the least number of sensors
    delay : the lag at which every link acts
    noise_memory : the lag-1 autocorrelation of each sensor's noise
    """

    topology: str = "chain"
    noise: float = 0.1
    tail: str = "gaussian"
    largest_pole: float = 0.9
    fewest_sensors: bool = False
    delay: int = 1
    noise_memory: float = 0.0


@dataclass(frozen=True)
class Network:
    """A plant whose off-diagonal blocks act after the case's delay."""

    case: Case
    plant: LinearPlant
    links: list[tuple[int, int]]

    @property
    def companion(self) -> LinearPlant:
        """The same plant in first-order form, with ``[h[t], h[t-1], ...]`` as its state."""
        plant, size = self.plant, len(self.plant.A)
        own = block_diag(*(plant.A[block, block] for block in block_slices(plant.state_dims)))
        A = np.eye(size * self.case.delay, k=-size)
        A[:size, :size] = own
        A[:size, -size:] += plant.A - own
        more = len(A) - size
        return replace(
            plant, A=A, C=np.pad(plant.C, [(0, 0), (0, more)]), Q=np.pad(plant.Q, (0, more))
        )


def random_network(case: Case, rng: np.random.Generator, processes: int | None = None) -> Network:
    count = processes or int(rng.integers(2, 7))
    chain = list(pairwise(range(count)))
    links = {
        "chain": chain,
        "fork": [(0, target) for target in range(1, count)],
        "loop": [*chain, (count - 1, 0)],
    }[case.topology]
    while True:
        states = rng.integers(1, 5, count)
        fewest = np.maximum(2 * states + 1, 4)
        sensors = fewest if case.fewest_sensors else rng.integers(fewest, _MOST_SENSORS + 1)
        plant = random_plant(
            rng,
            states.tolist(),
            sensors.tolist(),
            links,
            largest_pole=case.largest_pole,
            sensor_noise=case.noise,
        )
        whole = (network := Network(case, plant, links)).companion
        if spectral_radius(whole.A) < 1 and whole.state_covariance.max() <= _LARGEST_STATE_VARIANCE:
            return network


def record_of(network: Network, rows: int, rng: np.random.Generator) -> list[Matrix]:
    """Each process's sensors, (rows, sensors), starting from the stationary covariance."""
    case, whole, size = network.case, network.companion, len(network.plant.A)

    def draws(columns: int) -> Matrix:
        if case.tail == "gaussian":
            return rng.standard_normal((rows, columns))
        return rng.standard_t(_TAIL_FREEDOM, (rows, columns)) * np.sqrt(1 - 2 / _TAIL_FREEDOM)

    drive = np.pad(draws(size), [(0, 0), (0, len(whole.A) - size)])
    spread = solve_discrete_lyapunov(whole.A, whole.Q)
    drive[0] = rng.multivariate_normal(np.zeros(len(spread)), spread, check_valid="ignore")
    states = linear_recursion(whole.A, drive)
    sensors = []
    for block in block_slices(whole.sensor_dims):
        noise = draws(block.stop - block.start)
        if case.noise_memory:
            noise[1:] *= np.sqrt(1 - case.noise_memory**2)
            noise = linear_recursion(case.noise_memory * np.eye(noise.shape[1]), noise)
        sensors.append(states @ whole.C[block].T + np.sqrt(case.noise) * noise)
    return sensors


Pair = tuple[int, int]

# Twenty time constants of the slowest pole, 0.98, so that the start at rest is forgotten.
_WARM_UP = 1000


@dataclass(frozen=True)
class Known:
    """One sensor for each process, and what is known of each link."""

    sensors: list[Vector]
    delays: dict[Pair, int]
    gains: dict[Pair, float]
    strengths: dict[Pair, float] = field(default_factory=dict)


def autoregression(rows: int, rng: np.random.Generator) -> Known:
    """A VAR(1) of two tags, of which the first drives the second."""
    own, pole, weight = rng.uniform([0.3, 0.2, 0.2], [0.9, 0.8, 0.6])
    source = _lag(own, rng.standard_normal(rows + _WARM_UP))
    target = _lag(pole, weight * np.roll(source, 1) + rng.standard_normal(len(source)))
    # Without the source, the best that the target's past can do is a Kalman filter of it.
    unseen = solve_discrete_are([[own]], [[weight]], [[1]], [[1]]).item()
    strength = 1 - 1 / (1 + weight**2 * unseen)
    sensors = [source[_WARM_UP:], target[_WARM_UP:]]
    return Known(sensors, {(0, 1): 1}, {(0, 1): weight / (1 - pole)}, {(0, 1): strength})


def dead_time(rows: int, rng: np.random.Generator) -> Known:
    """A first-order lag behind a dead time, with 10-30% white noise on its sensor."""
    pole, delay, gain = rng.choice([0.7, 0.9, 0.98]), int(rng.integers(1, 13)), rng.uniform(0.5, 2)
    source = _lag(rng.uniform(0.5, 0.95), rng.standard_normal(rows + _WARM_UP))
    drive = gain * np.roll(source, delay) + rng.uniform(0, 1) * rng.standard_normal(len(source))
    target = (1 - pole) * _lag(pole, drive)
    target += rng.uniform(0.1, 0.3) * target.std() * rng.standard_normal(len(source))
    return Known([source[_WARM_UP:], target[_WARM_UP:]], {(0, 1): delay}, {(0, 1): gain})


def two_sources(rows: int, rng: np.random.Generator) -> Known:
    """Two sources whose shocks correlate at 0.5-0.8 drive one target, after 3 and 6 samples."""
    common, *own = rng.standard_normal((3, rows + _WARM_UP))
    shared, memory, pole = rng.uniform([0.5, 0.5, 0.3], [0.8, 0.9, 0.8])
    a, b = (_lag(memory, np.sqrt(shared) * common + np.sqrt(1 - shared) * x) for x in own)
    first, second = rng.uniform([0.7, 0.4], [1.2, 1.0]).tolist()
    drive = first * np.roll(a, 3) + second * np.roll(b, 6) + rng.standard_normal(len(a))
    sensors = [x[_WARM_UP:] for x in (a, b, (1 - pole) * _lag(pole, drive))]
    return Known(sensors, {(0, 2): 3, (1, 2): 6}, {(0, 2): first, (1, 2): second})


def glitch(rows: int, rng: np.random.Generator) -> Known:
    """A chain of three near 50, with one reading of 2,500 in any of them."""
    sensors, delays = [_lag(0.7, rng.standard_normal(rows + _WARM_UP))], {(0, 1): 2, (1, 2): 1}
    for delay in delays.values():
        shocks = rng.standard_normal(rows + _WARM_UP)
        sensors.append(_lag(0.5, 0.5 * np.roll(sensors[-1], delay) + shocks))
    sensors = [50 + x[_WARM_UP:] for x in sensors]
    sensors[rng.integers(3)][rng.integers(rows)] = 2500
    return Known(sensors, delays, dict.fromkeys(delays, 1.0))


def long_delays(rows: int, rng: np.random.Generator) -> Known:
    """A river's three gauges, each 50-150 samples below the last."""
    sensors = [_lag(0.95, rng.standard_normal(rows + _WARM_UP))]
    delays = dict(zip([(0, 1), (1, 2)], rng.integers(50, 151, 2).tolist(), strict=True))
    for delay in delays.values():
        shocks = 3 * rng.standard_normal(rows + _WARM_UP)
        sensors.append(0.2 * _lag(0.8, np.roll(sensors[-1], delay) + shocks))
    return Known([x[_WARM_UP:] for x in sensors], delays, dict.fromkeys(delays, 1.0))


def _lag(pole: float, drive: Vector) -> Vector:
    return lfilter([1], [1, -pole], drive)


# Each with its rows.
SYSTEMS: dict[str, tuple[Callable[[int, np.random.Generator], Known], int]] = {
    "VAR(1)": (autoregression, 20_000),
    "dead time": (dead_time, 5000),
    "two sources": (two_sources, 5000),
    "glitch": (glitch, 2000),
    "long delays": (long_delays, 5000),
}
