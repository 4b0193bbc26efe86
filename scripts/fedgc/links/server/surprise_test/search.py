"""Searching all terms for those that carry each link into one process, and testing the best."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc, chdtri

from fedgc.core.arrays import Indices, Matrix
from fedgc.links.server.robust_score import robust_score
from fedgc.links.server.surprise_test.responses import Term, Terms
from fedgc.links.server.surprise_test.selection import Selection
from fedgc.links.server.surprise_test.stacking import Stack

_SWING_SHARE = 0.25
_ENTRY_LEVEL = 0.01
_MOST_CANDIDATES = 6
# Safeguards only raise a p-value, so one above this is left as it is.
_WORTH_TESTING = 0.5
_WORTH_LISTING = 0.05


@dataclass(frozen=True)
class Candidate:
    """One source term for one target series. `share` is of the link's level, by Bonferroni."""

    target: int
    term: Term
    statistic: float
    merit: float
    share: float
    without_source: Selection
    is_chosen: bool


@dataclass(frozen=True)
class Carrier:
    """A tested candidate. `explained` is its share of what the rest leave of the target series."""

    target: int
    term: Term
    p_value: float
    explained: float


@dataclass(frozen=True)
class Source:
    """What was found of one source. `stand_ins` are the terms that the fit takes without it."""

    carriers: list[Carrier]
    stand_ins: list[Term]

    @property
    def p_value(self) -> float:
        return min(carrier.p_value for carrier in self.carriers)


class Search:
    def __init__(self, stack: Stack, worth_testing: float = _WORTH_TESTING) -> None:
        self.processes, self._worth_testing = list(dict.fromkeys(stack.process)), worth_testing
        self.stack, self.terms = stack, Terms(stack.series, len(stack.rows), stack.lags)
        self._weights = np.where(stack.is_swing, _SWING_SHARE, 1.0)
        self._shares = np.outer(self._weights, self.terms.responses.shares)
        self._entry = chdtri(1, np.minimum(self._shares / self._weights.sum(), _ENTRY_LEVEL))
        self._surprisal = -2 * np.log(self._shares)
        self._kurtosis = np.array([(x * x) @ (x * x) for x in stack.series]) / self.terms.rows
        # One over each term's effective number of events. No robust statistic exceeds that number,
        # so three huge steps must not crowd out a steady coupling.
        peakedness = np.sum(self.terms.responses.taps**4, axis=1)
        self._spikiness = (3 + np.outer(self._kurtosis - 3, peakedness)) / self.terms.rows
        self._members = {process: stack.of(process) for process in self.processes}

    def into(self, target: str) -> tuple[list[Term], dict[str, Source]]:
        """The terms that predict a process, best first, and what was found of each source."""
        targets = self.stack.surprises_of(target).tolist()
        sources = {name: own for name, own in self._members.items() if name != target}
        candidates: dict[str, list[Candidate]] = {name: [] for name in sources}
        stand_ins: dict[str, list[Term]] = {name: [] for name in sources}
        gains: dict[Term, float] = {}
        for series in targets:
            # Two rare events that happen to coincide score this much.
            chance = (3 * self._kurtosis[series] * self._kurtosis / self.terms.rows)[:, None]
            costs = (self._entry + chance).astype(np.float32)
            path = Selection(self.terms, series).grown(costs)
            for term, before, after in zip(path[-1].chosen, path, path[1:], strict=False):
                gains[term] = gains.get(term, 0) + before.variance - after.variance
            of_all = path[-1].statistics()
            for name, own in sources.items():
                fit = self._without(own, path, costs)
                stand_ins[name] += [term for term in fit.chosen if term not in path[-1].chosen]
                statistics = (of_all if fit is path[-1] else fit.statistics())[own]
                merits = statistics / (1 + statistics * self._spikiness[own]) - self._surprisal[own]
                level = 1 / (self._weights[own].sum() * len(targets))
                chosen = {source for source, _ in path[-1].chosen}
                for i in np.argsort(-merits.max(axis=1))[:_MOST_CANDIDATES]:
                    term = int(own[i]), int(merits[i].argmax())
                    found = (
                        float(statistics[i, term[1]]),
                        float(merits[i].max()),
                        level * self._shares[term],
                    )
                    candidates[name].append(Candidate(series, term, *found, fit, term[0] in chosen))
        ranked = sorted(gains, key=lambda term: -gains[term])
        return ranked, {
            name: Source(self._carriers(candidates[name]), stand_ins[name]) for name in sources
        }

    def leads(self, carrier: Carrier) -> bool:
        """Whether the source's past says more of the target than its future does."""
        stack, source = self.stack, carrier.term[0]
        own = stack.surprises_of(stack.process[source])
        source = next(i for i in own if stack.sensor[i] == stack.sensor[source])
        past, future = (
            self.terms.with_present(now)[then] ** 2 / (self.terms.variances[then] + 1e-12)
            for now, then in ((carrier.target, source), (source, carrier.target))
        )
        return bool(past.max() > future.max())

    def _without(self, own: Indices, path: list[Selection], costs: Matrix) -> Selection:
        """The fit that the search makes if it may not use the series `own`."""
        uses = [own[0] <= source <= own[-1] for source, _ in path[-1].chosen]
        if not any(uses):
            return path[-1]
        costs = costs.copy()
        costs[own] = np.inf
        return path[uses.index(True)].grown(costs)[-1]

    def _carriers(self, candidates: list[Candidate]) -> list[Carrier]:
        """The candidate with the smallest p-value, and the others that add something to it."""
        tested: list[tuple[float, Candidate]] = []
        for candidate in sorted(candidates, key=lambda x: -x.merit)[:_MOST_CANDIDATES]:
            p_value = _adjusted(candidate.statistic, candidate.share)
            best = min((p for p, _ in tested), default=1.0)
            if tested and p_value >= (max(best, _WORTH_LISTING) if candidate.is_chosen else best):
                continue
            if p_value < self._worth_testing:
                # A third process's term that just missed the fit must not decide the verdict.
                own = self._members[self.stack.process[candidate.term[0]]]
                fit = candidate.without_source.with_rival(candidate.term, own)
                residual, term = fit.residuals(candidate.term)
                is_row = self.stack.is_row
                score = robust_score(residual[is_row], term[is_row], self.stack.lags)
                p_value = max(p_value, _adjusted(score, candidate.share))
            tested.append((p_value, candidate))
        best = min(p for p, _ in tested)
        return [
            Carrier(x.target, x.term, p, min(x.statistic / self.terms.rows, 1.0))
            for p, x in tested
            if p == best or (x.is_chosen and p < _WORTH_LISTING)
        ]


def _adjusted(statistic: float, share: float) -> float:
    """The chance that any of the link's terms does as well for its share of the level."""
    return float(-np.expm1(-chdtrc(1, statistic) / share))
