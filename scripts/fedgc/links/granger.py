"""Forward selection of the terms that predict one series (orthogonal least squares).

What the search asks of the series, and how their rows answer. Sealed sums answer it too.

Which series of a wide process are worth the search: those that go most with another process.

The search's cost grows with the square of its series. Its p-values still count all of them.

Searching all terms for those that carry each link into one process, and testing the best.

From what the search found to each link's evidence: its strength, its lag and its tags.

From the sites' innovations to the evidence for every ordered pair.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import chain
from typing import NamedTuple, Protocol, Self

import numpy as np
from scipy.special import chdtri, erfc, erfcinv

from fedgc.core.arrays import Indices, Matrix, Vector
from fedgc.core.messages import mapped, progress
from fedgc.core.regression import TIME_BLOCKS, block_edges, lagged_products
from fedgc.core.time_axis import Aligned
from fedgc.links.evidence import (
    FEWEST_ROWS,
    WORTH_TESTING,
    Errors,
    LinkEvidence,
    Pair,
    Tested,
    TimeScale,
    couplings_among,
    judged_stretches,
    only_a_cycle,
    robust_score,
    too_short,
)
from fedgc.links.findings import Equation, Removed, TagPair
from fedgc.links.message import Message
from fedgc.links.regressors import (
    Labels,
    SeriesTerms,
    Stack,
    Term,
    Terms,
    as_innovations,
    means_of,
    remove_lines,
    responses_up_to,
    stacked,
    warm_rows,
)
from fedgc.links.strength import (
    BlockFit,
    Gain,
    InnovationModel,
    ProcessModel,
    block_fit,
    gains_of,
    whole_gains,
)
from fedgc.settings import FEW_SERIES, MOST_SERIES

# Each step is a pass over all terms, and picking the best of many soon overfits a short record.
_MOST_TERMS = 24
_ROWS_PER_TERM = 25
# The moments are single precision, and a term that the others repeat this closely adds nothing.
_REPEATED = 1e-3


class Selection:
    """A regression that grows one term at a time, and what each other term would add to it."""

    def __init__(self, terms: Terms, target: int) -> None:
        self.terms, self.target = terms, target
        self.chosen: list[Term] = []
        self.variance = float(terms.products[0, target, target])
        self._cross, self._left = terms.with_present(target), terms.variances
        self._floor = _REPEATED * terms.variances + 1e-12
        self._factor: list[Matrix] = []
        self._explained: list[float] = []

    @cached_property
    def statistics(self) -> Matrix:
        """Each term's score statistic, a χ² of one degree, as (series, responses)."""
        scale = (self.terms.rows - len(self.chosen)) / max(self.variance, 1e-6)
        return self._cross**2 * scale / np.maximum(self._left, self._floor)

    def grown(self, costs: Matrix) -> list[Self]:
        """This fit and each larger one, for as long as some term's statistic exceeds its cost."""
        path = [self]
        while len(path[-1].chosen) < min(_MOST_TERMS, self.terms.rows // _ROWS_PER_TERM):
            gains = path[-1].statistics - costs
            series, response = divmod(int(gains.argmax()), gains.shape[1])
            if gains[series, response] <= 0:
                break
            path.append(path[-1].with_term((series, response)))
        return path

    def with_rival(self, tried: Term, barred: Indices) -> Self:
        """With the one more term, not of the `barred` series, that leaves least to `tried`."""
        larger = self.with_term(tried)
        # What two terms explain together is the same in either order.
        lost = self.statistics - larger.statistics * larger.variance / self.variance
        lost[barred] = 0
        series, response = divmod(int(lost.argmax()), lost.shape[1])
        return self.with_term((series, response)) if lost[series, response] > 0 else self

    def residual_weights(self, tried: Term) -> Matrix:
        """(2, chosen + 1): what frees the target, and the term `tried`, of the chosen terms."""
        lower = np.array([[row[term] for row in self._factor] for term in [*self.chosen, tried]])
        known = np.column_stack([self._explained, lower[-1]])
        slopes = np.linalg.solve(np.tril(lower[:-1]).T, known) if self.chosen else known
        return np.vstack([-slopes, [0, 1]]).T

    def with_term(self, term: Term) -> Self:
        """One step of a Cholesky factorisation, carried over all terms."""
        fresh = self.terms.column(term)
        for row in self._factor:
            fresh -= row[term] * row
        root = np.sqrt(max(self._left[term], _REPEATED * self.terms.variances[term]))
        fresh /= root
        fresh[term] = root
        larger, explained = object.__new__(type(self)), self._cross[term] / root
        larger.terms, larger.target, larger._floor = self.terms, self.target, self._floor
        larger.chosen, larger._factor = [*self.chosen, term], [*self._factor, fresh]
        larger._cross, larger._left = self._cross - explained * fresh, self._left - fresh**2
        larger._explained = [*self._explained, float(explained)]
        larger.variance = self.variance - float(explained) ** 2
        return larger


class Sample(Protocol):
    """`method` is the name that edges.csv gives the test, and `kurtosis` is by series."""

    method: str
    kurtosis: Vector

    @property
    def labels(self) -> Labels: ...

    @property
    def terms(self) -> Terms: ...

    def robust_score(self, fit: Selection, tried: Term) -> float:
        """The χ² of one degree that `tried` adds to `fit`, by the largest credible variance."""

    def regression(self, chosen: Sequence[Term], targets: Indices) -> BlockFit: ...


class RowSample:
    method = "innovations"

    def __init__(self, stack: Stack) -> None:
        self.labels, self.terms = stack, SeriesTerms(stack.series, len(stack.rows), stack.lags)
        self.kurtosis = np.array([(x * x) @ (x * x) for x in stack.series]) / self.terms.rows

    def robust_score(self, fit: Selection, tried: Term) -> float:
        (residual, term), is_row = residuals(self.terms, fit, tried), self.labels.is_row
        return robust_score(residual[is_row], term[is_row], self.terms.lags)

    def regression(self, chosen: Sequence[Term], targets: Indices) -> BlockFit:
        edges = block_edges(self.terms.rows, TIME_BLOCKS)
        return block_fit(self.terms, chosen, targets, self.labels.is_row, edges)


def residuals(terms: SeriesTerms, fit: Selection, tried: Term) -> Matrix:
    """(2, time): the target and one more term, each less what the chosen ones predict."""
    both = terms.weighted([*fit.chosen, tried], fit.residual_weights(tried))
    both[0] += terms.series[fit.target]
    return both


# The series whose products are held at once.
_BLOCK = 200


def screened(stack: Stack) -> Stack:
    """Of a process with over `MOST_SERIES`, only the series that beat chance, or its best few."""
    names, owner, sizes = np.unique(stack.process, return_inverse=True, return_counts=True)
    if sizes.max() <= MOST_SERIES:
        return stack
    # What the best of all of a pair's terms scores by chance.
    excess = _best_scores(stack, owner) - chdtri(1, 1 / np.outer(sizes[owner], sizes))
    is_kept = np.ones(len(owner), dtype=bool)
    for process in np.flatnonzero(sizes > MOST_SERIES):
        own = np.flatnonzero(owner == process)
        scores, sensors = excess[own], np.array(stack.sensor)[own]
        ranked = np.argsort(-scores.max(axis=1), kind="stable")
        count = np.clip(np.count_nonzero(scores.max(axis=1) > 0), FEW_SERIES, MOST_SERIES)
        # One strong neighbour must not crowd out the others.
        best = np.append(ranked[:count], scores.argmax(axis=0)[scores.max(axis=0) > 0])
        is_kept[own] = np.isin(sensors, sensors[best])
    unsearched = Counter(names[owner[~is_kept]].tolist())
    kept = np.flatnonzero(is_kept)
    return replace(stack.only(kept), series=stack.series[kept], unsearched=unsearched)


def _best_scores(stack: Stack, owner: Indices) -> Matrix:
    """(series, processes): the largest χ² with any series of each other, less its price.

    Either may lead, through any response, or the two may move within the sample.
    """
    responses, rows = responses_up_to(stack.lags), len(stack.rows)
    taps = np.pad(responses.taps, [(0, 1), (1, 0)])
    taps[-1, 0] = 1
    prices = -2 * np.log(np.append(responses.shares, responses.shares.max()), dtype=np.float32)
    spikiness = np.array([(x * x) @ (x * x) for x in stack.series]) / rows
    best = np.full((len(owner), owner.max() + 1), -np.inf)
    blocks = np.array_split(np.arange(len(owner)), 1 + len(owner) // _BLOCK)
    pairs = [(a, b) for a in blocks for b in blocks if len({*owner[a], *owner[b]}) > 1]
    for targets, sources in progress(pairs, "screening series", leave=False):
        products = lagged_products(stack.series[targets], stack.lags, past=stack.series[sources])
        flat, scores = products.reshape(stack.lags + 1, -1), []
        for start in range(0, flat.shape[1], 2048):
            each = taps @ flat[:, start : start + 2048]
            scores.append(np.max(each * each / np.float32(rows) - prices[:, None], axis=0))
        score = np.concatenate(scores).reshape(products.shape[1:])
        # As in the search, two rare events that happen to coincide score this much.
        score -= 3 * np.outer(spikiness[targets], spikiness[sources]) / rows
        score[owner[targets, None] == owner[sources]] = -np.inf
        np.maximum.at(best, (targets[:, None], owner[sources]), score)
        np.maximum.at(best, (sources, owner[targets, None]), score)
    return best


# Most links are linear, so swings get less of the level and cost those little power.
_SWING_SHARE = 0.25
# A small search would otherwise let terms in on next to no evidence.
_ENTRY_LEVEL = 0.01
# Each one's robust test is a pass over the rows, and those further down seldom win.
_MOST_CANDIDATES = 6
# The customary level. It only decides which further pairs of tags are shown.
_WORTH_LISTING = 0.05


class Candidate(NamedTuple):
    """One source term for one target series. `share` is of the link's level, by Bonferroni."""

    target: int
    term: Term
    statistic: float
    share: float
    p_value: float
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
class SourceFindings:
    """What was found of one source. `stand_ins` are the terms that the fit takes without it."""

    carriers: list[Carrier]
    stand_ins: list[Term]

    @property
    def p_value(self) -> float:
        return min(carrier.p_value for carrier in self.carriers)


class Search:
    def __init__(self, sample: Sample, worth_testing: float = WORTH_TESTING) -> None:
        labels = sample.labels
        self.processes, self._worth_testing = list(labels.members), worth_testing
        self.sample, self.labels, self.terms = sample, labels, sample.terms
        self._weights = np.where(labels.is_swing, _SWING_SHARE, 1.0)
        # The series that were screened out have had their chance too.
        breadths = {
            name: self._weights[own].sum() + labels.unsearched.get(name, 0)
            for name, own in labels.members.items()
        }
        self._breadths = np.array([breadths[name] for name in labels.process])
        self._shares = np.outer(self._weights, self.terms.responses.shares)
        levels = np.minimum(self._shares / sum(breadths.values()), _ENTRY_LEVEL)
        self._entry = (2 * erfcinv(levels) ** 2).astype(np.float32)
        self._surprisal = -2 * np.log(self._shares, dtype=np.float32)
        self._kurtosis = sample.kurtosis
        # One over each term's effective number of events. No robust statistic exceeds that number,
        # so three huge steps must not crowd out a steady coupling.
        peakedness = np.sum(self.terms.responses.taps**4, axis=1)
        self._spikiness = (3 + np.outer(self._kurtosis - 3, peakedness)) / self.terms.rows

    def into(self, target: str) -> tuple[list[Term], dict[str, SourceFindings]]:
        """The terms that predict a process, best first, and what was found of each source."""
        targets = self.labels.innovations_of(target).tolist()
        stand_ins: dict[str, list[Term]] = {name: [] for name in self.processes if name != target}
        gains: dict[Term, float] = {}
        # For each target series and each series: the best response, its statistic and its merit.
        found = np.empty((3, len(targets), len(self._weights)))
        fits: list[dict[str, Selection]] = []
        for row, series in enumerate(targets):
            # Two rare events that happen to coincide score this much.
            chance = (3 * self._kurtosis[series] * self._kurtosis / self.terms.rows)[:, None]
            path = Selection(self.terms, series).grown(costs := self._entry + chance)
            for term, before, after in zip(path[-1].chosen, path, path[1:], strict=False):
                gains[term] = gains.get(term, 0) + before.variance - after.variance
            fits.append({target: path[-1]})
            found[:, row] = self._best_terms(path[-1], slice(None))
            for name in {self.labels.process[source] for source, _ in path[-1].chosen} - {target}:
                fit = fits[-1][name] = self._without(own := self.labels.members[name], path, costs)
                stand_ins[name] += [term for term in fit.chosen if term not in path[-1].chosen]
                found[:, row, own] = self._best_terms(fit, own)

        responses, statistics, merits = found[0].astype(np.int64), found[1], found[2]
        breadth = (len(targets) + self.labels.unsearched.get(target, 0)) * self._breadths
        shares = self._shares[np.arange(len(breadth)), responses] / breadth
        p_values = _adjusted(statistics, shares)

        def candidates(name: str) -> Iterator[Candidate]:
            first, count = int((own := self.labels.members[name])[0]), len(own)
            best = np.argsort(-merits[:, own], axis=None, kind="stable")[:_MOST_CANDIDATES]
            for row, i in (divmod(place, count) for place in best.tolist()):
                at, whole = (row, first + i), fits[row][target]
                yield Candidate(
                    targets[row],
                    (first + i, responses.item(at)),
                    statistics.item(at),
                    shares.item(at),
                    p_values.item(at),
                    fits[row].get(name, whole),
                    first + i in dict(whole.chosen),
                )

        return sorted(gains, key=lambda term: -gains[term]), {
            name: SourceFindings(self._carriers(candidates(name)), own)
            for name, own in stand_ins.items()
        }

    def leads(self, carrier: Carrier) -> bool:
        """Whether the source's past says more of the target than its future does."""
        labels, source = self.labels, carrier.term[0]
        own = labels.innovations_of(labels.process[source])
        source = next(i for i in own if labels.sensor[i] == labels.sensor[source])
        past, future = (
            self.terms.with_present(now, then) ** 2 / (self.terms.variances[then] + 1e-12)
            for now, then in ((carrier.target, source), (source, carrier.target))
        )
        return bool(past.max() > future.max())

    def _best_terms(self, fit: Selection, series: Indices | slice) -> list[Vector]:
        statistics = fit.statistics[series]
        merits = statistics / (1 + statistics * self._spikiness[series]) - self._surprisal[series]
        best = np.arange(len(merits)), merits.argmax(axis=1)
        return [best[1], statistics[best], merits[best]]

    def _without(self, own: Indices, path: list[Selection], costs: Matrix) -> Selection:
        """The fit that the search makes if it may not use the series `own`."""
        uses = [own[0] <= source <= own[-1] for source, _ in path[-1].chosen]
        costs = costs.copy()
        costs[own] = np.inf
        return path[uses.index(True)].grown(costs)[-1]

    def _carriers(self, candidates: Iterable[Candidate]) -> list[Carrier]:
        """The candidate with the smallest p-value, and the others that add something to it."""
        tested, best = list[tuple[float, Candidate]](), 1.0
        for candidate in candidates:
            p_value = candidate.p_value
            if tested and p_value >= (max(best, _WORTH_LISTING) if candidate.is_chosen else best):
                continue
            if p_value < self._worth_testing:
                # A third process's term that just missed the fit must not decide the verdict.
                own = self.labels.members[self.labels.process[candidate.term[0]]]
                fit = candidate.without_source.with_rival(candidate.term, own)
                score = self.sample.robust_score(fit, candidate.term)
                p_value = max(p_value, float(_adjusted(score, candidate.share)))
            tested.append((p_value, candidate))
            best = min(best, p_value)
        return [
            Carrier(x.target, x.term, p, min(x.statistic / self.terms.rows, 1.0))
            for p, x in tested
            if p == best or (x.is_chosen and p < _WORTH_LISTING)
        ]


def _adjusted(statistic: Matrix | float, share: Matrix | float) -> Matrix:
    """The chance that any of the link's terms does as well for its share of the level.

    The tail of a χ² of one degree is an error function, which is far quicker.
    """
    return -np.expm1(-erfc(np.sqrt(statistic / 2)) / share)


# Below this p-value a link is refitted, and its interval may leave out zero.
EVIDENT = 0.05
# One fit holds the terms of all a target's sensors. More would fit noise, at a cubic cost.
_ROWS_PER_MEASURED_TERM = 8
_MOST_MEASURED_TERMS = 600
# Entries of the moments that are solved at once, which bounds the memory.
_BATCH = 500_000
# Innovations that correlate like this are too alike for the search to tell which one acts.
_TWINS = 0.9
_MOST_SENSORS_NAMED = 3


def all_links(
    search: Search,
) -> tuple[dict[Pair, LinkEvidence], dict[str, Equation], dict[str, ProcessModel]]:
    evidence, equations, fits = dict[Pair, LinkEvidence](), {}, {}
    each = mapped(
        lambda target: links_into(search, target, *search.into(target)),
        search.processes,
        "testing links",
        unit="process",
    )
    for target, (into, equation, fit) in zip(search.processes, each, strict=True):
        equations[target], fits[target] = equation, fit
        evidence |= {(source, target): found for source, found in into.items()}
    return evidence, equations, fits


def links_into(
    search: Search, target: str, ranked: list[Term], sources: Mapping[str, SourceFindings]
) -> tuple[dict[str, LinkEvidence], Equation, ProcessModel]:
    labels, responses = search.labels, search.terms.responses
    room = min(search.terms.rows // _ROWS_PER_MEASURED_TERM, _MOST_MEASURED_TERMS)
    model = dict.fromkeys([*(x.carriers[0].term for x in sources.values()), *ranked[:room]])
    spare = (room - min(len(ranked), room)) // len(sources)
    stand_ins = {name: list(dict.fromkeys(x.stand_ins))[:spare] for name, x in sources.items()}
    chosen = list(dict.fromkeys([*model, *(term for own in stand_ins.values() for term in own)]))
    targets = labels.innovations_of(target)
    fit = search.sample.regression(chosen, targets)
    series, shapes = np.array(chosen).T
    owners, in_model = np.array(labels.process)[series], np.arange(len(chosen)) < len(model)
    places, masks = {term: i for i, term in enumerate(chosen)}, {}
    for source in sources:
        is_given = in_model & ~(is_own := owners == source)
        is_given[[places[term] for term in stand_ins[source]]] = True
        masks[source] = is_given, in_model & is_own
    onsets = {
        name: int(responses.onsets[x.carriers[0].term[1]])
        for name, x in sorted(sources.items(), key=lambda item: item[1].p_value)
        if x.p_value < EVIDENT
    }
    plain, names, step = dict[str, Gain](), list(sources), 1 + _BATCH // fit.moments.size
    for some in (names[i : i + step] for i in range(0, len(names), step)):
        given, own = np.array([masks[source] for source in some]).swapaxes(0, 1)
        plain |= zip(some, gains_of(fit, given, own, np.isin(some, list(onsets))), strict=True)
    # Most of what the means show is known from single rows, and is never asked for its strength.
    whole = cache(partial(whole_gains, labels, search.terms, target, chosen, masks, onsets))

    def gain(source: str) -> Gain:
        value = whole()[source] if source in onsets else plain[source].value
        return replace(plain[source], value=max(value, plain[source].value / 2))

    def strength(source: str) -> tuple[float, float, float]:
        return gain(source).strength(source in onsets)

    evidence, effects, useful = {}, {}, {labels.process[series] for series, _ in ranked}
    for source, found in sources.items():
        if labels.scale == 1 and (source in useful or source in onsets):
            effects[source] = *masks[source], gain(source).value
        tags, best = _tag_pairs(search, found.carriers), found.carriers[0]
        evidence[source] = LinkEvidence(
            p_value=found.p_value,
            strength=partial(strength, source),
            plain_strength=float(-np.expm1(-plain[source].value)),
            lag=tags[0].lag,
            tags=tags,
            source_sensors=_most_named([pair.source_sensor for pair in tags]),
            target_sensors=_most_named([pair.target_sensor for pair in tags]),
            leads=search.leads(best),
            together=abs(float(search.terms.products[0, best.target, best.term[0]])),
            method=search.sample.method,
            scale=labels.scale,
        )
    owners, series, shapes = owners[in_model].tolist(), series[in_model], shapes[in_model]
    place = labels.place[series]
    slopes = -fit.errors(in_model)[: len(model)] * responses.taps[shapes].max(axis=1, keepdims=True)
    equation = Equation(owners, place, responses.onsets[shapes], responses.poles[shapes], slopes)
    return evidence, equation, ProcessModel(targets, chosen, fit, effects)


def _tag_pairs(search: Search, carriers: list[Carrier]) -> list[TagPair]:
    labels, pairs = search.labels, dict[Pair, TagPair]()

    def named(series: int) -> str:
        """A controller's output repeats its input's innovation. The livelier twin counts."""
        own = labels.members[labels.process[series]]
        is_twin = (np.abs(search.terms.products[0, series, own]) > _TWINS) | (own == series)
        return labels.sensor[own[is_twin.argmax()]]

    for carrier in carriers:
        source, response = carrier.term
        ends = named(source), named(carrier.target)
        lag = labels.scale * int(search.terms.responses.onsets[response])
        is_linear = not labels.is_swing[source]
        pairs.setdefault(ends, TagPair(*ends, lag, carrier.explained, carrier.p_value, is_linear))
    return sorted(pairs.values(), key=lambda pair: -pair.strength)


def _most_named(sensors: list[str]) -> list[str]:
    return list(dict.fromkeys(filter(None, sensors)))[:_MOST_SENSORS_NAMED]


# Closer scales would mostly repeat each other, and fewer means show only the strongest links. These
# were tuned on records with known links.
_COARSER_SCALES, SCALE_RATIO, _FEWEST_MEANS = 3, 4, 300


def innovation_evidence(stack: Stack | None, tested: Tested, aligned: Aligned) -> Tested:
    """At the record's own scale, from what `innovation_stack` gives."""
    if stack is None:
        return tested
    stack = screened(stack)
    sample = RowSample(stack)
    evidence, equations, fits = all_links(Search(sample))
    time = None if aligned.time is None else aligned.time[stack.rows]
    model = InnovationModel(stack, sample.terms, fits, aligned.step[stack.rows], time)
    couplings = couplings_among(_errors(model))
    return replace(tested, evidence=evidence, equations=equations, model=model, couplings=couplings)


def innovation_stack(
    sent: Sequence[Message], aligned: Aligned, max_lag: int | None
) -> tuple[Stack | None, Tested]:
    """The series to test, if there are any, and what is known before the test."""
    messages = [as_innovations(message) for message in sent]
    obstacles: dict[str | Pair, str] = {
        message.process: only_a_cycle(message.process) for message in messages if not message.order
    }
    if len(messages := [message for message in messages if message.order]) < 2:
        return None, Tested(obstacles=obstacles)
    used, rows = {m.process: m.order for m in messages}, warm_rows(messages, aligned)
    if len(rows) < FEWEST_ROWS:
        obstacles |= dict.fromkeys(used, too_short(len(rows), FEWEST_ROWS))
        return None, Tested(obstacles=obstacles)
    stack = stacked(messages, aligned, rows, max_lag)
    removed = Removed(sinusoid_periods=remove_lines(stack), drift_terms=1)
    return stack, Tested({}, obstacles, used, rows=len(rows), lags=stack.lags, removed=removed)


def coarser_evidence(stack: Stack | None, max_lag: int | None) -> Iterator[TimeScale]:
    """The same test on means of ever more rows. Only the evident links are measured."""
    for _ in range(_COARSER_SCALES):
        if not (stack := stack and means_of(stack, SCALE_RATIO, _FEWEST_MEANS, max_lag)):
            return
        search = Search(RowSample(screened(stack)), EVIDENT)
        each = mapped(
            partial(_evident, search), search.processes, f"means of {stack.scale}", unit="process"
        )
        yield TimeScale(stack.scale, stack.scale * stack.lags, dict(chain.from_iterable(each)))


def _evident(search: Search, target: str) -> list[tuple[Pair, LinkEvidence]]:
    ranked, sources = search.into(target)
    evident = {name: x for name, x in sources.items() if x.p_value < EVIDENT}
    into = links_into(search, target, ranked, evident)[0] if evident else {}
    return [((source, target), found) for source, found in into.items()]


def _errors(model: InnovationModel) -> Iterator[Errors]:
    """What the past of all processes leaves of each one's innovations."""
    stack, stretches = model.stack, judged_stretches(len(model.stack.is_row))
    for process, own in model.processes.items():
        weights = own.fit.errors(np.ones(len(own.chosen), dtype=bool)).T.astype(np.float32)
        values = [
            np.vstack(
                [model.terms.values(own.chosen, x.start, x.stop), stack.series[own.innovations, x]]
            )[:, stack.is_row[x]]
            for x in stretches
        ]
        yield Errors(
            process, [stack.sensor[i] for i in own.innovations], weights @ np.hstack(values)
        )
