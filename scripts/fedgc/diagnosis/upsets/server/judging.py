"""The server's model of the normal plant, and its verdict on later rows."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np

from fedgc.core.archives import require
from fedgc.core.arrays import Indices, Matrix
from fedgc.core.errors import FedGCError
from fedgc.diagnosis.upsets.evidence import Evidence, numbers_one_of
from fedgc.diagnosis.upsets.server.events import Event, EventFinder
from fedgc.diagnosis.upsets.server.spread import BOX_ENDS, Spread, fit_spread
from fedgc.diagnosis.upsets.server.threshold import (
    HIGHEST_RATE,
    NormalTail,
    normal_tail,
    rate_warnings,
    threshold,
)
from fedgc.links.message import SegmentClock
from fedgc.links.server.alignment import align
from fedgc.reading.notes import listing


@dataclass(frozen=True)
class ServerNormal:
    """`models` names each process's own model, in the order that `spread` numbers them."""

    models: dict[str, str]
    tail: NormalTail
    spread: Spread

    def __post_init__(self) -> None:
        tail, spread, series = self.tail, self.spread, len(self.spread.owner)
        require(
            len(self.models) > 1
            and tail.above.shape == tail.levels.shape == (len(tail.above),)
            and tail.above[0] == 0 <= tail.rows
            and spread.slopes.shape == (series, len(BOX_ENDS), *spread.sources.shape[1:])
            and len(spread.sources) == series
            and numbers_one_of(spread.sources, series)
            and numbers_one_of(spread.owner, len(self.models)),
            "its model of the normal rows is damaged",
        )


@dataclass(frozen=True)
class Verdict:
    """
    Attributes
    ----------
    scores : (processes, rows), which alarm above 1; 0 where a process has no reading
    known : (processes, rows) 1 where it has one
    """

    processes: list[str]
    clock: SegmentClock
    false_alarms: float
    scores: Matrix
    known: Indices
    events: list[Event]
    warnings: list[str]


def learn_server(evidence: Sequence[Evidence]) -> ServerNormal:
    """From every site's evidence on its normal rows."""
    sites, _ = _on_shared_rows(evidence)
    is_scored = np.any([site.known for site in sites], axis=0)
    return ServerNormal(
        models={site.process: site.model for site in sites},
        tail=normal_tail(np.max([site.score for site in sites], axis=0)[is_scored]),
        spread=fit_spread([site.surprises for site in sites]),
    )


def judge(
    model: ServerNormal,
    evidence: Sequence[Evidence],
    false_alarms: float,
    links: Collection[tuple[str, str]] = (),
) -> Verdict:
    """From every site's evidence on later rows. A path may also follow the known `links`."""
    if not (isinstance(false_alarms, Real) and 0 < false_alarms <= HIGHEST_RATE):
        raise FedGCError(
            f"false_alarms is {false_alarms!r}. Give the share of normal rows that may alarm, "
            f"above 0 and at most {HIGHEST_RATE}, such as 0.005."
        )
    sites, warnings = _on_shared_rows(_in_order(model, evidence))
    scores = np.array([site.score for site in sites], float) / threshold(model.tail, false_alarms)
    warnings += [warning for site in sites for warning in site.warnings]
    return Verdict(
        processes=list(model.models),
        clock=sites[0].clock,
        false_alarms=false_alarms,
        scores=scores,
        known=np.array([site.known for site in sites]),
        events=EventFinder(sites, scores, model.spread, links).events(sites[0].clock.step),
        warnings=warnings + rate_warnings(model.tail, false_alarms),
    )


def _in_order(model: ServerNormal, evidence: Sequence[Evidence]) -> list[Evidence]:
    by_process = {site.process: site for site in evidence}
    if sorted(site.process for site in evidence) != sorted(model.models):
        raise FedGCError(
            f"The model needs one message from each of {listing(model.models)}, and these are "
            f"from {listing(site.process for site in evidence)}."
        )
    sent = np.bincount(model.spread.owner, minlength=len(model.models))
    for (process, name), series in zip(model.models.items(), sent, strict=True):
        if (by_process[process].model, len(by_process[process].shared)) != (name, series):
            raise FedGCError(
                f"{process} checked its rows against another model than the one that this plant "
                "was combined from. Use that model, or combine the new normal messages first."
            )
    return [by_process[process] for process in model.models]


def _on_shared_rows(evidence: Sequence[Evidence]) -> tuple[list[Evidence], list[str]]:
    aligned = align({site.process: site.clock for site in evidence})
    time, rows = evidence[0].clock.time, aligned.rows
    clock = SegmentClock.of_rows(
        np.cumsum(aligned.depth == 0),
        aligned.step,
        None if time is None else time[rows[evidence[0].process]].astype("datetime64[us]"),
    )
    by_row = "known", "score", "leading", "leading_scores", "surprises"
    return [
        replace(
            site,
            clock=clock,
            **{name: getattr(site, name)[..., rows[site.process]] for name in by_row},
        )
        for site in evidence
    ], [*aligned.offsets, *aligned.warnings]
