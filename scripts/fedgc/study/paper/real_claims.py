"""The statements of appendix C.3, tested on the curves of HAI and of SWaT.

A fall in variance is read from the highest level of a prior, where there is most to forget.
"""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from fedgc.study.paper.claims import SAME, TWICE, Claim, at, by_round, factor
from fedgc.study.paper.quantities import PAPER_ROUNDS

_FEW_HUNDRED = 500

Measure = Callable[[pd.DataFrame], float]


def hai_claims(hai: pd.DataFrame | None) -> Iterator[Claim]:
    """Without the curves, the same claims come untested."""

    def measured(measure: Measure) -> float:
        return np.nan if hai is None else float(measure(hai))

    yield Claim(
        "C.3",
        "HAI: every block's Σ_A drops rapidly within a few hundred rounds.",
        f"Largest share of the first trace left at round {_FEW_HUNDRED}, highest server prior",
        measured(lambda c: _left(c, "Sigma_A", "server_prior", _FEW_HUNDRED).max()),
        at_most=0.1,
    )
    yield Claim(
        "C.3",
        "HAI: Σ_A then stabilises.",
        f"Largest factor between the trace after {_FEW_HUNDRED} rounds and at the last",
        measured(lambda c: _still_to_come(c, _FEW_HUNDRED)),
        at_most=TWICE,
    )
    yield Claim(
        "C.3",
        "HAI: Σ_A converges fast even under high data noise.",
        "The same factor at the highest data noise",
        measured(lambda c: _still_to_come(c, _FEW_HUNDRED, "data_noise")),
        at_most=TWICE,
    )
    yield Claim(
        "C.3",
        "HAI: every Σ_θ shrinks to nearly zero.",
        "Largest share of the first trace left at the last round, at the highest client prior",
        measured(lambda c: _left(c, "Sigma_theta", "client_prior", np.inf).max()),
        at_most=0.1,
    )
    yield Claim(
        "C.3",
        "HAI: the processes' Σ_θ differ little.",
        f"Largest over smallest trace after {PAPER_ROUNDS} rounds, at the highest client prior",
        measured(_theta_spread),
        at_most=TWICE,
    )
    yield Claim(
        "C.3",
        "HAI: the error of every block falls monotonically.",
        "Largest factor by which an error of the mean rises above its lowest so far",
        measured(lambda c: (_errors(c) / _errors(c).cummin()).max().max()),
        at_most=SAME,
    )
    yield Claim(
        "C.3",
        "HAI: less uncertainty means more accurate links.",
        "Last error of the mean over that of guessing zero, median of the blocks",
        measured(_relative_error),
        at_most=1 / SAME,
    )


def swat_claims(swat: pd.DataFrame | None, hai: pd.DataFrame | None) -> Iterator[Claim]:
    """All but one compare SWaT with HAI, and need both."""

    def against_hai(measure: Measure) -> float:
        return np.nan if swat is None or hai is None else float(measure(swat) / measure(hai))

    yield Claim(
        "C.3",
        f"SWaT: Σ_A has not converged after {PAPER_ROUNDS} rounds.",
        "Largest factor between the trace then and at the last round, at the highest server prior",
        np.nan if swat is None else _still_to_come(swat, PAPER_ROUNDS),
        at_least=TWICE,
    )
    yield Claim(
        "C.3",
        "SWaT: Σ_A declines more gradually than HAI's.",
        f"Median share of the first trace left after {PAPER_ROUNDS} rounds, over HAI's",
        against_hai(lambda c: _left(c, "Sigma_A", "server_prior", PAPER_ROUNDS).median()),
        at_least=SAME,
    )
    yield Claim(
        "C.3",
        "SWaT: the processes' Σ_θ spread wider than HAI's.",
        f"Largest over smallest trace after {PAPER_ROUNDS} rounds, over HAI's",
        against_hai(_theta_spread),
        at_least=SAME,
    )
    yield Claim(
        "C.3",
        "SWaT: the errors plateau earlier than HAI's.",
        "Median round by which an error has made nine tenths of its whole fall, over HAI's",
        against_hai(_plateau),
        at_most=1 / SAME,
    )
    yield Claim(
        "C.3",
        "SWaT: the errors remain higher than HAI's.",
        "Median last error of the mean relative to guessing zero, over HAI's",
        against_hai(_relative_error),
        at_least=SAME,
    )


def _highest(curves: pd.DataFrame, quantity: str, sweep: str) -> pd.DataFrame:
    return by_round(curves, quantity, sweep, curves["level"].max())


def _left(curves: pd.DataFrame, quantity: str, sweep: str, done: float) -> pd.Series:
    traces = _highest(curves, quantity, sweep)
    return at(traces, done) / traces.iloc[0]


def _still_to_come(curves: pd.DataFrame, done: int, sweep: str = "server_prior") -> float:
    """Untested on a record too short to go on well past that round."""
    traces = _highest(curves, "Sigma_A", sweep)
    return factor(at(traces, done), traces.iloc[-1]) if traces.index[-1] >= 2 * done else np.nan


def _theta_spread(curves: pd.DataFrame) -> float:
    traces = at(_highest(curves, "Sigma_theta", "client_prior"), PAPER_ROUNDS)
    return traces.max() / traces.min()


def _errors(curves: pd.DataFrame) -> pd.DataFrame:
    """The mean ignores the priors, so this is the error at the baseline noise."""
    return _highest(curves, "error", "server_prior")


def _relative_error(curves: pd.DataFrame) -> float:
    guessing_zero = _highest(curves, "reference_norm", "server_prior")
    return (_errors(curves) / guessing_zero).iloc[-1].median()


def _plateau(curves: pd.DataFrame) -> float:
    fall = _errors(curves).iloc[0] - _errors(curves)
    return (fall >= 0.9 * fall.max()).idxmax().median()
