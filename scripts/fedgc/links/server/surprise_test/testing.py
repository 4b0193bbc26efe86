"""From the sites' surprises to the evidence for every ordered pair."""

from collections.abc import Sequence

import numpy as np

from fedgc.core.lagged_moments import block_edges
from fedgc.core.progress import progress
from fedgc.links.findings import Equation, Removed, TagPair
from fedgc.links.message import Message
from fedgc.links.server.alignment import Aligned
from fedgc.links.server.evidence import FEWEST_ROWS, Evidence, Pair, Tested, only_a_cycle, too_short
from fedgc.links.server.surprise_test.model import ProcessModel, SurpriseModel
from fedgc.links.server.surprise_test.search import Carrier, Search
from fedgc.links.server.surprise_test.spectral_lines import remove_lines
from fedgc.links.server.surprise_test.stacking import as_surprises, stacked, warm_rows
from fedgc.links.server.surprise_test.strength import BLOCKS, block_fit, strength_of

_ROWS_PER_TERM = 8
_MOST_TERMS = 600
_INTERVAL_LEVEL = 0.05
_TWINS = 0.9
_MOST_SENSORS_NAMED = 3


def surprise_evidence(sent: Sequence[Message], aligned: Aligned, max_lag: int | None) -> Tested:
    messages = [as_surprises(message) for message in sent]
    obstacles: dict[str | Pair, str] = {
        message.process: only_a_cycle(message.process) for message in messages if not message.order
    }
    if len(messages := [message for message in messages if message.order]) < 2:
        return Tested(obstacles=obstacles)
    names, rows = [message.process for message in messages], warm_rows(messages, aligned)
    if len(rows) < FEWEST_ROWS:
        return Tested(obstacles=obstacles | dict.fromkeys(names, too_short(len(rows), FEWEST_ROWS)))
    stack = stacked(messages, aligned, rows, max_lag)
    removed = Removed(sinusoid_periods=remove_lines(stack), drift_terms=1)
    search, evidence, equations = Search(stack), dict[Pair, Evidence](), {}
    fits = {}
    for target in progress(names, "testing links", unit="process"):
        into, equations[target], fits[target] = _links_into(search, target)
        evidence |= {(source, target): found for source, found in into.items()}
    used = {message.process: message.order for message in messages}
    time = None if aligned.time is None else aligned.time[rows]
    model = SurpriseModel(stack, search.terms, fits, aligned.step[rows], time)
    return Tested(
        evidence, obstacles, used, [], {}, equations, len(rows), stack.lags, removed, model
    )


def _links_into(search: Search, target: str) -> tuple[dict[str, Evidence], Equation, ProcessModel]:
    stack, responses = search.stack, search.terms.responses
    ranked, sources = search.into(target)
    room = min(len(stack.rows) // _ROWS_PER_TERM, _MOST_TERMS)
    model = dict.fromkeys([*(x.carriers[0].term for x in sources.values()), *ranked[:room]])
    spare = (room - min(len(ranked), room)) // len(sources)
    stand_ins = {name: list(dict.fromkeys(x.stand_ins))[:spare] for name, x in sources.items()}
    chosen = list(dict.fromkeys([*model, *(term for own in stand_ins.values() for term in own)]))
    targets, edges = stack.surprises_of(target), block_edges(len(stack.rows), BLOCKS)
    fit = block_fit(search.terms, chosen, targets, stack.is_row, edges)
    series, shapes = np.array(chosen).T
    owners, in_model = np.array(stack.process)[series], np.arange(len(chosen)) < len(model)
    evidence, masks, useful = {}, {}, {stack.process[series] for series, _ in ranked}
    for source, found in ((name, x.carriers) for name, x in sources.items()):
        p_value = min(carrier.p_value for carrier in found)
        is_given = (in_model & (owners != source)) | [term in stand_ins[source] for term in chosen]
        is_source = in_model & (owners == source)
        strength = strength_of(fit, is_given, is_source, p_value < _INTERVAL_LEVEL)
        if source in useful or p_value < _INTERVAL_LEVEL:
            masks[source] = is_given, is_source
        tags, best = _tag_pairs(search, found), found[0]
        evidence[source] = Evidence(
            p_value,
            tuple(strength.tolist()),
            tags[0].lag,
            tags,
            _most_named([pair.source_sensor for pair in tags]),
            _most_named([pair.target_sensor for pair in tags]),
            search.leads(best),
            abs(float(search.terms.products[0, best.target, best.term[0]])),
        )
    owners, series, shapes = owners[in_model].tolist(), series[in_model], shapes[in_model]
    place = series - [stack.process.index(owner) for owner in owners]
    slopes = -fit.errors(in_model)[: len(model)] * responses.taps[shapes].max(axis=1, keepdims=True)
    equation = Equation(owners, place, responses.onsets[shapes], responses.poles[shapes], slopes)
    return evidence, equation, ProcessModel(targets, chosen, fit, masks)


def _tag_pairs(search: Search, carriers: list[Carrier]) -> list[TagPair]:
    stack, pairs = search.stack, dict[Pair, TagPair]()

    def named(series: int) -> str:
        """A controller's output repeats its input's surprise. The livelier of such twins counts."""
        own = stack.of(stack.process[series])
        is_twin = (np.abs(search.terms.products[0, series, own]) > _TWINS) | (own == series)
        return stack.sensor[own[is_twin.argmax()]]

    for carrier in carriers:
        source, response = carrier.term
        ends = named(source), named(carrier.target)
        lag, is_linear = int(search.terms.responses.onsets[response]), not stack.is_swing[source]
        pairs.setdefault(ends, TagPair(*ends, lag, carrier.explained, carrier.p_value, is_linear))
    return sorted(pairs.values(), key=lambda pair: -pair.strength)


def _most_named(sensors: list[str]) -> list[str]:
    return list(dict.fromkeys(filter(None, sensors)))[:_MOST_SENSORS_NAMED]
