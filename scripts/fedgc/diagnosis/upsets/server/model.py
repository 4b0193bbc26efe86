"""The server's model of the normal plant."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from fedgc.core.arrays import Matrix, Vector
from fedgc.core.codec import require
from fedgc.core.time_axis import align
from fedgc.diagnosis.upsets.evidence import STEP_SIZES, SiteScores, Watch, numbers_one_of
from fedgc.diagnosis.upsets.server.spread import WINDOW_ENDS, Spread, fit_spread
from fedgc.diagnosis.upsets.server.threshold import (
    NormalTail,
    nominal_threshold,
    normal_tail,
    steady_threshold,
    threshold,
)


@dataclass(frozen=True, kw_only=True)
class Watched:
    """One process: its tags, how closely they are watched, and the rows that it learned from."""

    sensors: list[str]
    watch: Watch
    rows: int

    def __post_init__(self) -> None:
        require(len(self.sensors) == len(self.watch.reached), "its sensitivity is not valid")

    def smallest_steps(self, score: float) -> Vector:
        """In each tag's deviations, the step that reaches a `score`; NaN for a constant."""
        steps = np.full(len(self.sensors), np.inf)
        for tag, reached in enumerate(self.watch.reached):
            if reached[0] < 0:
                steps[tag] = np.nan
            elif reached[-1] > score:
                pair = slice(max((above := int(np.argmax(reached > score))) - 1, 0), above + 1)
                steps[tag] = np.interp(score, reached[pair], STEP_SIZES[pair])
        return steps


@dataclass(frozen=True, kw_only=True)
class ServerNormal:
    """
    Attributes
    ----------
    models : names each process's own model, in the order that the arrays number them
    watched : the processes whose models are newer than format 2
    steady_tail, tail : of the highest score among the steady ones, and among those of format 2
    together : (processes, processes) the correlation of their normal scores
    interval : between the rows' stamps, if it is known
    """

    models: dict[str, str]
    spread: Spread
    watched: dict[str, Watched] = field(default_factory=dict)
    steady_tail: NormalTail | None = None
    tail: NormalTail | None = None
    together: Matrix | None = None
    interval: float | None = None
    is_dated: bool = False
    zone: str | None = None

    def __post_init__(self) -> None:
        spread, series, count = self.spread, len(self.spread.owner), len(self.models)
        require(
            count > 1
            and self.watched.keys() <= self.models.keys()
            and bool(self.tail) == (len(self.watched) < count)
            and all(x.above.shape == x.levels.shape == (len(x.above),) for x in self.tails)
            and all(x.above[0] == 0 <= x.rows for x in self.tails)
            and (self.together is None or self.together.shape == (count, count))
            and spread.slopes.shape == (series, len(WINDOW_ENDS), *spread.sources.shape[1:])
            and len(spread.sources) == series
            and numbers_one_of(spread.sources, series)
            and numbers_one_of(spread.owner, count),
            "its model of the normal rows is damaged",
        )

    @property
    def tails(self) -> list[NormalTail]:
        return [tail for tail in (self.steady_tail, self.tail) if tail]

    def thresholds(self, rate: float) -> dict[str, float]:
        found = dict.fromkeys(self.models, threshold(self.tail, rate) if self.tail else 1.0)
        steady = sum(own.watch.is_steady for own in self.watched.values())
        for name, own in self.watched.items():
            tail = self.steady_tail if own.watch.is_steady else None
            found[name] = steady_threshold(tail, rate, steady) if tail else nominal_threshold(rate)
        return found


def learn_server(evidence: Sequence[SiteScores]) -> ServerNormal:
    """From every site's evidence on its normal rows."""
    aligned = align({site.process: site.clock for site in evidence})
    scores = np.array([site.score[aligned.rows[site.process]] for site in evidence])
    known = np.array([site.known[aligned.rows[site.process]] for site in evidence]) > 0

    def tail_of(chosen: list[bool]) -> NormalTail | None:
        is_scored = known[chosen].any(axis=0)
        return normal_tail(scores[chosen].max(axis=0)[is_scored]) if any(chosen) else None

    # Capped, so that one gross spike does not make a correlation.
    centred = np.minimum(scores[:, known.all(axis=0)], 2, dtype=float)
    centred -= centred.sum(axis=1, keepdims=True) / max(centred.shape[1], 1)
    centred /= np.linalg.norm(centred, axis=1, keepdims=True) + 1e-9
    return ServerNormal(
        models={site.process: site.model for site in evidence},
        spread=fit_spread([site.innovations[:, aligned.rows[site.process]] for site in evidence]),
        watched={
            site.process: Watched(
                sensors=site.sensors, watch=site.watch, rows=int(site.known.sum())
            )
            for site in evidence
            if site.watch
        },
        steady_tail=tail_of([bool(site.watch and site.watch.is_steady) for site in evidence]),
        tail=tail_of([site.watch is None for site in evidence]),
        together=centred @ centred.T,
        interval=aligned.interval and aligned.interval * 1e6,
        is_dated=evidence[0].is_dated,
        zone="UTC" if any(site.in_utc for site in evidence) else None,
    )
