"""Tables as LaTeX that pdflatex takes. They need the booktabs and longtable packages.

Tables 2 and 3: the variance of Â₂₁ as the sensors, or the clients, grow in number.

The cost of a round (appendix D.5), counted rather than timed so that reruns agree.
"""

import math
import re
import sys
from collections.abc import Callable, Mapping
from types import FrameType
from typing import Any

import numba
import numpy as np
import pandas as pd

from fedgc.federated.covariance import Variances, propagate, run_sweeps
from fedgc.federated.cross_covariance import covariances, propagate_joint, steady_state
from fedgc.federated.train import ClientProblem, Rates, check_bounded, stable_rates
from fedgc.studies.paper_figures import fan_out

_SYMBOLS = {
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": "$<$",
    ">": "$>$",
    "|": "$|$",
    "[": "{[}",
    "Σ_A": r"$\Sigma_A$",
    "Σ_θ": r"$\Sigma_\theta$",
    "Σ_h": r"$\Sigma_h$",
    "Â₂₁": r"$\hat A_{21}$",
    "Σ": r"$\Sigma$",
    "Γ": r"$\Gamma$",
    "Λ": r"$\Lambda$",
    "Ψ": r"$\Psi$",
    "θ": r"$\theta$",
    "ρ": r"$\rho$",
    "²": "$^2$",
    "−": "$-$",
    "≤": r"$\le$",
    "≥": r"$\ge$",
}
# With more, the usual gaps between columns push a table off an upright page.
_ROOMY_COLUMNS = 8
_ANY_SYMBOL = re.compile("|".join(map(re.escape, sorted(_SYMBOLS, key=len, reverse=True))))


def latex_table(
    table: pd.DataFrame, caption: str, widths: Mapping[str, float] | None = None
) -> str:
    """A table in which text stays text. Columns in `widths` wrap, at that share of a line."""

    def alignment(column: str) -> str:
        if widths and column in widths:
            return rf"p{{{widths[column]}\linewidth}}"
        return "r" if table[column].dtype.kind in "if" else "l"

    def line(cells: Any) -> str:
        return " & ".join(map(_cell, cells)) + r" \\"

    lines = [
        rf"\begin{{longtable}}{{{''.join(map(alignment, table.columns))}}}",
        rf"\caption{{{_cell(caption)}}} \\",
        r"\toprule",
        line(column.replace("_", " ") for column in table.columns),
        r"\midrule",
        r"\endhead",
        *map(line, table.itertuples(index=False)),
        r"\bottomrule",
        r"\end{longtable}",
    ]
    if widths:
        tight = r"\setlength{\tabcolsep}{2pt}" if len(table.columns) > _ROOMY_COLUMNS else ""
        lines = [r"{\footnotesize" + tight, *lines, "}"]
    return "\n".join(lines) + "\n"


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return _ANY_SYMBOL.sub(lambda match: _SYMBOLS[match[0]], value)
    if math.isnan(value):
        return "--"
    if math.isinf(value):
        return r"$\infty$"
    mantissa, _, exponent = f"{value:.3g}".partition("e")
    return rf"${mantissa} \times 10^{{{int(exponent)}}}$" if exponent else f"${mantissa}$"


SENSOR_COUNTS = (16, 32, 64, 128)
CLIENT_COUNTS = (2, 4, 8, 16)


def second_client(
    seed: int, simulation: Mapping[str, Any], clients: int = 2, **sizes: int
) -> ClientProblem:
    """Client 2's problem among so many `clients`, with `sizes` in place of the simulation's."""
    _, _, problems = fan_out(seed, {**simulation, **sizes}, list(map(str, range(clients))))
    return problems[1]


def scaling_table(
    problems: Mapping[str, ClientProblem],
    choose_rates: Callable[[Rates], Rates],
    levels: list[float],
    baseline: float,
) -> pd.DataFrame:
    """A column for each problem: Tr Cov(Â₂₁) at the last round by server prior, then steady.

    All columns take the same rates, made by `choose_rates` from the largest that are stable for
    all, so that they differ by size alone.
    """
    each = [stable_rates(problem, max(baseline, *levels)) for problem in problems.values()]
    client, server = min(r.client for r in each), min(r.server for r in each)
    stable = Rates(client, client, server)
    rates = choose_rates(stable)
    table = {
        "when": ["last round"] * len(levels) + ["steady state"],
        "server_prior": [*levels, None],
    }
    columns = {}
    for name, problem in problems.items():
        p, last = len(problem.A), np.array([len(problem.rounds)])
        runs = run_sweeps(problem, rates, levels, baseline, last)["server_prior"]
        check_bounded([run.A_hat_variance for run in runs], rates, stable)
        steady = steady_state(problem, rates, baseline).moments
        limit = np.diag(steady.P)[problem.C.size :][: p * p].sum() if steady else np.nan
        columns[name] = [*(run.A_hat_variance[0, :p].sum() for run in runs), limit]
    return pd.DataFrame({**table, **columns})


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
