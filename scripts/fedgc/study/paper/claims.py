"""A claim of the paper with the number that decides it, and reading such numbers off the curves."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fedgc.study.uncertainty.covariances import PAIRS

# The recursion agrees with an ensemble within this share, beyond so many Monte Carlo errors.
_AGREEMENT, _MONTE_CARLO_ERRORS = 0.11, 4
# What the paper's words are taken to mean, wherever they recur.
SAME = 1.1
TWICE = 2.0
SAME_ORDER = 10.0
# What a check tests: the paper, nothing since it is true by construction, or this library.
PAPER, CONSTRUCTION, CODE = "paper", "construction", "code"
_VERDICTS = ("yes", "no", "untested")


@dataclass(frozen=True)
class Claim:
    """It holds if the value is within its bound. A value of NaN means that it was not tested."""

    place: str
    claim: str
    measure: str
    value: float
    at_most: float | None = None
    at_least: float | None = None
    kind: str = PAPER

    @property
    def criterion(self) -> str:
        return f"≥ {self.at_least:.4g}" if self.at_most is None else f"≤ {self.at_most:.4g}"

    @property
    def holds(self) -> str:
        if math.isnan(self.value):
            return "untested"
        too_high = self.at_most is not None and self.value > self.at_most
        too_low = self.at_least is not None and self.value < self.at_least
        return "no" if too_high or too_low else "yes"


def claim_table(claims: Iterable[tuple[Mapping[str, Any], Claim]]) -> pd.DataFrame:
    """From each claim with the run that it was tested on. A claim's settings stand together."""
    table = pd.DataFrame(
        {
            "place": claim.place,
            "claim": claim.claim,
            "data": run["data"],
            "measure": claim.measure,
            "value": claim.value,
            "criterion": claim.criterion,
            "holds": claim.holds,
            "setting": run.get("setting"),
            "converged": run.get("converged"),
            "kind": claim.kind,
            **run,
        }
        for run, claim in claims
    )
    same = table.groupby(["data", "place", "claim"], sort=False).ngroup()
    return table.iloc[np.argsort(same, kind="stable")].reset_index(drop=True)


def claim_tally(table: pd.DataFrame) -> pd.DataFrame:
    """A `claim_table`'s verdicts, counted apart by data, kind and nearness to the paper."""
    verdicts = table.assign(checks=1, **{word: table["holds"] == word for word in _VERDICTS})
    tally = verdicts.groupby(["data", "kind", "nearest"])[["checks", *_VERDICTS]].sum()
    return tally.sort_index(ascending=False).reset_index()


def by_round(curves: pd.DataFrame, quantity: str, sweep: str, level: float) -> pd.DataFrame:
    """A row for each round, and a column for each (source, target)."""
    chosen = curves[
        (curves["quantity"] == quantity) & (curves["sweep"] == sweep) & (curves["level"] == level)
    ]
    return chosen.pivot(index="round", columns=["source", "target"], values="value")


def at(table: pd.DataFrame, done: float) -> pd.Series:
    """Each column of `by_round` after so many rounds, or at the last if there are fewer."""
    return table.apply(lambda column: np.interp(done, table.index, column))


def factor(first: pd.Series, second: pd.Series) -> float:
    """The largest factor between two sets of positive numbers, whichever is the greater."""
    return float(np.exp(np.abs(np.log(first / second)).max(skipna=False)))


def agreement_claim(curves: pd.DataFrame) -> Claim:
    both = curves[curves["quantity"].isin(PAIRS)].dropna(subset="ensemble")
    larger = both[["value", "ensemble"]].max(axis=1)
    # A variance's error is in proportion to it, so a sample that fell low understates its own.
    is_variance = both["quantity"].map(lambda name: PAIRS[name][0] == PAIRS[name][1])
    error = both["ensemble_error"] * (larger / both["ensemble"]).where(is_variance, 1)
    beyond = (both["value"] - both["ensemble"]).abs() - _MONTE_CARLO_ERRORS * error
    return Claim(
        "Section 6",
        "The recursions give the covariances of the training.",
        f"Largest relative gap to the ensemble beyond {_MONTE_CARLO_ERRORS} Monte Carlo errors",
        float((beyond.clip(lower=0) / larger).max()),
        at_most=_AGREEMENT,
        kind=CODE,
    )
