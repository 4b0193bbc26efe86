"""The simulated plant, the clock and the table's rows."""

import time

import numpy as np

from fedgc.federated.simulate import random_plant, simulate

ROWS, SENSORS, STATES = 216_000, (30, 15, 15), 4


def chain(rows=ROWS, sensors=SENSORS, states=STATES):
    """A simulated chain of processes: each one's normalised sensors by name, and the true links."""
    rng = np.random.default_rng(0)
    links = [(m, m + 1) for m in range(len(sensors) - 1)]
    values = simulate(random_plant(rng, [states] * len(sensors), sensors, links), rows, rng)
    values -= values.mean(axis=0)
    values /= values.std(axis=0)
    names = [f"P{m + 1:02}" for m in range(len(sensors))]
    parts = np.split(values, np.cumsum(sensors)[:-1], axis=1)
    return dict(zip(names, parts, strict=True)), {(names[a], names[b]) for a, b in links}


def timed(work, repeats=3):
    """The median wall time, and the last result."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - started)
    return float(np.median(times)), result


def shown(seconds):
    size, unit = next(((s, u) for s, u in ((1, "s"), (1e-3, "ms")) if seconds >= s), (1e-6, "µs"))
    return f"{seconds / size:.3g} {unit}"


def faster(work, ours, peer, theirs, target, agreement):
    ratio = theirs / ours
    met = "yes" if ratio >= target else "**no**"
    beside = f"{peer}: {shown(theirs)}"
    return work, shown(ours), beside, f"{ratio:.1f}× faster", f"{target}×", met, agreement


def at_most(work, ours, beside, ratio, target, agreement=""):
    met = "yes" if ratio <= target else "**no**"
    return work, ours, beside, f"{ratio:.2f}×", f"≤ {target}×", met, agreement


def within(difference, tolerance, what):
    assert difference <= tolerance, f"{what} differ by {difference}"
    return f"{what} within {difference:.1g}"


def same_links(truth, ours, theirs):
    assert truth <= ours, f"fedgc missed {truth - ours}"
    assert truth <= theirs, f"the peer missed {truth - theirs}"
    return f"both find the true links; false ones: {len(ours - truth)} and {len(theirs - truth)}"
