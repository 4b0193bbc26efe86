"""From the sites' innovations to the evidence for every ordered pair."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np

from fedgc.core.messages import mapped
from fedgc.core.time_axis import Aligned
from fedgc.links.findings import Removed
from fedgc.links.message import Message
from fedgc.links.server.couplings import Errors, couplings_among, judged_stretches
from fedgc.links.server.evidence import (
    FEWEST_ROWS,
    LinkEvidence,
    Pair,
    Tested,
    TimeScale,
    only_a_cycle,
    too_short,
)
from fedgc.links.server.innovation_test.measuring import EVIDENT, all_links, links_into
from fedgc.links.server.innovation_test.model import InnovationModel
from fedgc.links.server.innovation_test.sample import RowSample
from fedgc.links.server.innovation_test.screening import screened
from fedgc.links.server.innovation_test.search import Search
from fedgc.links.server.innovation_test.spectral_lines import remove_lines
from fedgc.links.server.innovation_test.stacking import (
    Stack,
    as_innovations,
    means_of,
    stacked,
    warm_rows,
)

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
