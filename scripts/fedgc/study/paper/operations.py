"""The cost of a round (appendix D.5), counted rather than timed so that reruns agree."""

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import numba
import numpy as np
import pandas as pd

from fedgc.study.paper.scaling import second_client
from fedgc.study.training.problem import ClientProblem
from fedgc.study.training.rates import stable_rates
from fedgc.study.uncertainty.covariances import covariances
from fedgc.study.uncertainty.joint import propagate_joint
from fedgc.study.uncertainty.propagation import propagate
from fedgc.study.uncertainty.sources import Variances

# In each pair one size doubles, from where it already rules the cost.
DOUBLINGS = {
    "sensors": ({"sensors": 32, "states": 2, "clients": 2}, 64),
    "states": ({"sensors": 32, "states": 2, "clients": 2}, 4),
    "clients": ({"sensors": 8, "states": 2, "clients": 8}, 16),
}
_FEW_ROWS = {"rows": 4, "sensor_noise": 1.0, "shift_every": "never", "known_input": False}
_UNIT = Variances(1.0, 1.0, 1.0)


def operation_table() -> pd.DataFrame:
    """One client's cost before and after each doubling. numba must be off: it hides the loops."""
    if not numba.config.DISABLE_JIT:
        raise RuntimeError("Compiled loops cannot be counted. Set NUMBA_DISABLE_JIT=1.")
    rows = []
    for doubled, (small, larger) in DOUBLINGS.items():
        for sizes in (small, {**small, doubled: larger}):
            problem = second_client(0, _FEW_ROWS, **sizes)
            rows.append({"doubled": doubled, **sizes, **_costs(problem)})
    return pd.DataFrame(rows)


def count_lines(work: Callable[[], object]) -> int:
    """How many lines of Python a call executes. In a scalar loop each is a few operations."""
    count = 0

    def trace(frame: FrameType, event: str, argument: Any) -> Any:
        nonlocal count
        count += event == "line"
        return trace

    earlier = sys.gettrace()
    sys.settrace(trace)
    try:
        work()
    finally:
        sys.settrace(earlier)
    return count


def _costs(problem: ClientProblem) -> dict[str, int]:
    rates = stable_rates(problem, _UNIT.data_noise)

    def lines(rounds: int) -> int:
        return count_lines(lambda: propagate(problem, rates, _UNIT, np.array([rounds])))

    # The first call pays for lazy imports, and the difference leaves out the set-up.
    _, one, two = lines(1), lines(1), lines(2)
    (moments,) = propagate_joint(problem, rates, _UNIT, np.array([1]))
    sent = covariances(problem, rates, moments, _UNIT.data_noise, problem.rounds[0])
    return {
        "fast_form_lines": two - one,
        "joint_form_entries": moments.P.size,
        "message_numbers": problem.own_states.shape[1] + len(sent["Sigma_h"]) + len(sent["Var_g"]),
    }
