"""A claim of the paper with the number that decides it, and reading such numbers off the curves.

What a figure, table or claim says of the run behind it, and whether that has converged.

The statements of section 8.1 and of appendix B, tested on the synthetic curves and tables.

The statements of appendix C.3, tested on the curves of HAI and of SWaT.

A fall in variance is read from the highest level of a prior, where there is most to forget.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fedgc.federated.covariance import Variances, propagate
from fedgc.federated.cross_covariance import PAIRS
from fedgc.federated.result import Study
from fedgc.federated.train import reference_row, train
from fedgc.studies.paper_figures import PAPER_ROUNDS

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


RUN_COLUMNS = ["data", "setting", "converged"]


def run_of(study: Study, data: str, setting: str) -> dict[str, str]:
    converged = "yes" if has_converged(study) else "no"
    return {"data": data, "setting": setting, "converged": converged}


def run_behind(curves: pd.DataFrame) -> dict[str, str]:
    return {column: str(curves[column].iloc[0]) for column in RUN_COLUMNS}


def has_converged(study: Study) -> bool:
    """Whether the run forgets its start: the lowest and highest priors end at the same traces."""

    def last_traces(prior: float) -> pd.Series:
        variances, last = Variances(study.baseline, prior, prior), np.array([study.rounds])
        ends = [
            propagate(problem, rates, variances, last)
            for problem, rates in zip(study.problems, study.rates, strict=True)
        ]
        return pd.Series(
            [v.sum() for end in ends for v in (end.theta_variance, end.A_hat_variance)]
        )

    return factor(last_traces(min(study.levels)), last_traces(max(study.levels))) <= SAME


def link_error(study: Study) -> float:
    """How far the last Â₂₁ of two clients is from the true block, relative to that block."""
    estimate = train(study.problems[1], study.rates[1], np.array([study.rounds])).A_hat[-1]
    truth = reference_row(study.model, 1)
    return float(np.linalg.norm(estimate - truth) / np.linalg.norm(truth))


def run_in_words(run: dict[str, str]) -> str:
    warning = "" if run["converged"] == "yes" else " The run has not converged."
    return f"Data: {run['data']}. Setting: {run['setting']}.{warning}"


TABLES = {"sensors": "Table 2", "clients": "Table 3"}
# The legible rows by prior variance, without a last value that is printed as 0.
_PRINTED: dict[str, dict[float, tuple[float, ...]]] = {
    "sensors": {1.0: (1.6722, 1.9733, 2.4601, 1.5882)},
    "clients": {1.0: (1.7233, 1.6456, 2.5835, 4.7), 0.01: (0.0001, 0.0002, 0.0002)},
}
# In rounds. Short, so that the decay between shifts does not blur what a shift does.
_WINDOW = 20
_ROUNDING = 1e-12
_TRACES = ("Sigma_A", "Sigma_theta")


def settling_claims(study: Study, curves: pd.DataFrame) -> Iterator[Claim]:
    high = max(study.levels)
    ends = curves[(curves["sweep"] == "data_noise") & (curves["round"] == study.rounds)]
    traces = ends[ends["quantity"].isin(_TRACES)]
    yield Claim(
        "Section 8.1",
        "Σ_A and Σ_θ reach their steady state within the training, at every data noise.",
        "Largest factor between a trace at the last round and its fixed point",
        factor(traces["value"], traces["steady"]),
        at_most=SAME,
    )
    crossed = ends[ends["quantity"].isin(["Gamma", "Lambda", "Psi"]) & (ends["level"] == high)]
    yield Claim(
        "B.1.1",
        "Γ, Λ and Ψ converge even at very high noise.",
        "Largest factor between a norm at the last round and its fixed point",
        factor(crossed["value"], crossed["steady"]),
        at_most=SAME,
    )


def aleatoric_claims(study: Study, curves: pd.DataFrame, shifts: Sequence[int]) -> Iterator[Claim]:
    low, high = min(study.levels), max(study.levels)
    shifts = [shift for shift in shifts if _WINDOW + 1 < shift <= study.rounds - _WINDOW]
    thetas = [by_round(curves, "Sigma_theta", "data_noise", level) for level in study.levels]
    yield Claim(
        "Section 8.1",
        "Tr Σ_θ jumps where the mean shifts.",
        f"Its change in the {_WINDOW} rounds after a shift over that just before, median",
        _median([_jump(theta, shift) for theta in thetas for shift in shifts]),
        at_least=2,
    )
    left_at_high, left_at_low = (_left_of_priors(study, level) for level in (high, low))
    yield Claim(
        "Section 8.1",
        "Higher data noise makes the priors' part of the variance decay faster.",
        "That part of client 2's variance at the last round, at the highest noise over the lowest",
        left_at_high / left_at_low if left_at_low > _ROUNDING else np.nan,
        at_most=1 / SAME,
    )
    link = study.model.processes
    quiet, noisy = (by_round(curves, "error", "data_noise", x)[[link]] for x in (low, high))
    yield Claim(
        "Section 8.1",
        "Very high data noise causes a larger error in Â₂₁.",
        "Error of the mean at the last round, at the highest noise over the lowest",
        (noisy / quiet).iloc[-1, 0],
        at_least=SAME,
    )
    excess = noisy / quiet
    yield Claim(
        "Section 8.1",
        "That effect is stronger during mean shifts.",
        f"The same ratio {_WINDOW} rounds after a shift over that just before it, median",
        _median([at(excess, shift + _WINDOW) / at(excess, shift - 1) for shift in shifts]),
        at_least=SAME,
    )


def decay_claim(study: Study) -> Claim:
    """From the highest priors: a variance that starts below its steady state can only grow."""
    low, high = min(study.levels), max(study.levels)

    def left(noise: float) -> pd.Series:
        runs = [
            propagate(problem, rates, Variances(noise, high, high), np.array([1, study.rounds]))
            for problem, rates in zip(study.problems, study.rates, strict=True)
        ]
        traces = [v.sum(axis=1) for run in runs for v in (run.A_hat_variance, run.theta_variance)]
        return pd.Series([last / first for first, last in traces])

    return Claim(
        "Section 8.1",
        "Higher data noise makes the variance decay faster.",
        "Last over first trace at the highest noise, over the lowest's, median; highest priors",
        (left(high) / left(low)).median(),
        at_most=1 / SAME,
    )


def epistemic_claims(study: Study, curves: pd.DataFrame) -> Iterator[Claim]:
    for sweep in ("server_prior", "client_prior"):
        for quantity, symbol in zip(_TRACES, ("Σ_A", "Σ_θ"), strict=True):
            low, high = (
                by_round(curves, quantity, sweep, level).iloc[-1]
                for level in (min(study.levels), max(study.levels))
            )
            yield Claim(
                "Section 8.1",
                f"{symbol} is agnostic to the {sweep.replace('_', ' ')}.",
                "Largest factor between the last traces from the highest and the lowest prior",
                factor(high, low),
                at_most=SAME,
            )


def scaling_claims(size: str, table: pd.DataFrame, entries: int) -> Iterator[Claim]:
    """`table` is a `scaling_table` over the number of `size`, for an Â₂₁ of so many `entries`.

    Without any training a trace is `entries` times the prior, and that must pass none of these.
    """
    place = TABLES[size]
    traces = table.dropna(subset="server_prior").drop(columns="when").set_index("server_prior")
    # The paper says this of the sensors only: its own row for the clients ends above the prior.
    if size == "sensors":
        highest = traces.index.max()
        is_trained = SAME * traces.loc[highest].max() < entries * highest
        yield Claim(
            place,
            "Training lowers Tr Cov(Â₂₁) alike as the sensors grow in number.",
            "Largest factor within a row; infinite if a trace stays at the highest prior's",
            factor(traces.max(axis=1), traces.min(axis=1)) if is_trained else np.inf,
            at_most=SAME_ORDER,
        )
    for prior, printed in _PRINTED[size].items():
        found = traces.loc[prior].iloc[: len(printed)] if prior in traces.index else None
        yield Claim(
            place,
            f"At a prior variance of {prior:g}, the traces are near the printed ones.",
            "Largest factor to the printed value; the paper's plant and rates are not published",
            np.nan if found is None else factor(found, np.array(printed)),
            at_most=TWICE,
        )


def _jump(table: pd.DataFrame, shift: int) -> pd.Series:
    before, start, after = (at(table, shift - 1 + step) for step in (-_WINDOW, 0, _WINDOW))
    return (after - start).abs() / (start - before).abs()


def _median(parts: Sequence[pd.Series]) -> float:
    return float(pd.concat(parts).median()) if parts else np.nan


def _left_of_priors(study: Study, data_noise: float) -> float:
    """Per unit of prior variance, since the covariance is affine in the priors."""
    last = np.array([study.rounds])
    known, unknown = (
        propagate(study.problems[1], study.rates[1], Variances(data_noise, prior, prior), last)
        for prior in (0.0, 1.0)
    )
    left = (unknown.theta_variance - known.theta_variance).sum()
    return max(float(left + (unknown.A_hat_variance - known.A_hat_variance).sum()), 0.0)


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
