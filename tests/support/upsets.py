"""A chain of three processes in which a disturbance grows on its way down."""

import numpy as np
import pandas as pd
from scipy.signal import lfilter

NORMAL_ROWS = 3000
TAGS = {
    "feed": ["flow", "heat", "spare"],
    "mixer": ["inlet", "level", "standby"],
    "dryer": ["intake", "damp"],
}


def chain(seed=0, later=400, push=None, at=200):
    """Return the training data and the new data, each as a frame for each process.

    flow drives inlet two rows later, and that drives intake. The standby pump never runs. `push`
    maps tags to what is added to their shocks, from row `at` of the new data on.
    """
    rng = np.random.default_rng(seed)
    rows = NORMAL_ROWS + later
    names = [name for own in TAGS.values() for name in own]
    shocks = dict(zip(names, rng.normal(size=(len(names), rows)), strict=True))
    for name, size in (push or {}).items():
        shocks[name][NORMAL_ROWS + at :] += size

    def lag(name, source=None, own=1.0):
        passed = 0 if source is None else np.r_[0, 0, source[:-2]]
        return lfilter([1], [1, -0.6], own * shocks[name] + passed)

    flow = lag("flow")
    inlet = lag("inlet", flow, own=0.3)
    columns = {name: lag(name) for name in ("spare", "level", "damp")}
    columns |= {"flow": flow, "inlet": inlet, "intake": lag("intake", inlet, own=0.3)}
    columns |= {"heat": lag("heat") + 2 * columns["spare"], "standby": np.zeros(rows)}
    table = pd.DataFrame(
        columns, pd.date_range("2024-03-01", periods=rows, freq="min", name="time")
    )
    return tuple(
        {process: part[own].copy() for process, own in TAGS.items()}
        for part in (table[:NORMAL_ROWS], table[NORMAL_ROWS:])
    )


def write(path, frames, **labels):
    """Write the processes' frames and any `labels` as one CSV file."""
    pd.concat(frames.values(), axis=1).assign(**labels).to_csv(path)
    return path
