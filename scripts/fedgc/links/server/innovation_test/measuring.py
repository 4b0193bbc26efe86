"""From what the search found to each link's evidence: its strength, its lag and its tags."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial

import numpy as np

from fedgc.core.messages import mapped
from fedgc.links.findings import Equation, TagPair
from fedgc.links.server.evidence import (
    LinkEvidence,
    Pair,
)
from fedgc.links.server.innovation_test.model import ProcessModel
from fedgc.links.server.innovation_test.refit import whole_gains
from fedgc.links.server.innovation_test.responses import Term
from fedgc.links.server.innovation_test.search import Carrier, Search, SourceFindings
from fedgc.links.server.innovation_test.strength import Gain, gains_of

# Below this p-value a link is refitted, and its interval may leave out zero.
EVIDENT = 0.05
# One fit holds the terms of all a target's sensors. More would fit noise, at a cubic cost.
_ROWS_PER_TERM = 8
_MOST_TERMS = 600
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
    room = min(search.terms.rows // _ROWS_PER_TERM, _MOST_TERMS)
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
