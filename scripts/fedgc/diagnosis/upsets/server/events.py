"""From alarms to events, each with its root, its tags and its path."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from fedgc.core.arrays import Indices, Matrix, Vector
from fedgc.core.lagged_moments import Mask
from fedgc.diagnosis.upsets.evidence import Evidence
from fedgc.diagnosis.upsets.server.spread import Spread, pushes

_LONGEST_PAUSE = 8
_FEWEST_ALARM_ROWS = 3
# Later, control and feedback have spread the trouble so far that its origin no longer shows.
_OPENING_ROWS = 12
# Scores, where the threshold is 1.
_ORDINARY, _LINGERING, _BEYOND_CHANCE = 0.5, 0.7, 1.5
_FADE = 0.7
_CLEAR_LEAD = 2.0
_TELLING_SHARE = 0.25
_MOST_TAGS = 3


@dataclass(frozen=True)
class Event:
    """
    Attributes
    ----------
    first, last : its first and last row in alarm
    runner_up : the next most likely root; empty if no other process is unusual
    sensors : the root's tags that show it most
    path : (from, to) for each process that it reached, in order of time
    unexplained : the processes that alarmed as well, off the path
    peak : the highest score, where 1 is the threshold
    """

    first: int
    last: int
    root: str
    firm: bool
    runner_up: str
    sensors: list[str]
    path: list[tuple[str, str]]
    unexplained: list[str]
    peak: float


class EventFinder:
    """Works on evidence for the same rows, whose `scores` (processes, rows) alarm above 1."""

    def __init__(
        self,
        evidence: Sequence[Evidence],
        scores: Matrix,
        spread: Spread,
        links: Collection[tuple[str, str]],
    ):
        self.evidence, self.scores, self.spread, self.links = evidence, scores, spread, links
        self.names = [site.process for site in evidence]
        self.series = np.vstack([site.surprises for site in evidence])

    def events(self, step: Indices) -> list[Event]:
        highest = self.scores.max(axis=0)
        alarms = np.flatnonzero(highest > 1)
        # An event pauses only over rows that are missing or well below the threshold.
        pause = np.cumsum((highest < _LINGERING) + np.diff(step, prepend=step[:1] - 1) - 1)
        bursts = np.split(alarms, 1 + np.flatnonzero(np.diff(pause[alarms]) > _LONGEST_PAUSE))
        return [
            self._event(burst[0], burst[-1])
            for burst in bursts
            if len(burst) >= _FEWEST_ALARM_ROWS or np.any(highest[burst] >= _BEYOND_CHANCE)
        ]

    def _event(self, first: int, last: int) -> Event:
        span = self.scores[:, first : last + 1]
        opening = self._opening(first)
        excess = np.maximum(self.scores[:, opening] - _ORDINARY, 0).mean(axis=1)
        blame = np.array(
            [x and x * (1 - self._explained(m, opening)[0]) for m, x in enumerate(excess)]
        )
        root, second = np.argsort(-blame, kind="stable")[:2]
        is_clear = blame[root] >= _CLEAR_LEAD * blame[second]
        weights = self._tag_weights(root, opening)
        tags = np.argsort(-weights, kind="stable")[:_MOST_TAGS]
        path, unexplained = self._path(root, first, span > 1)
        return Event(
            first=int(first),
            last=int(last),
            root=self.names[root],
            firm=bool(is_clear and span[root].max() >= _BEYOND_CHANCE),
            runner_up=self.names[second] if blame[second] > 0 else "",
            sensors=[
                self.evidence[root].sensors[tag]
                for tag in tags
                if weights[tag] >= _TELLING_SHARE * weights.max()
            ],
            path=path,
            unexplained=unexplained,
            peak=float(span.max()),
        )

    def _opening(self, row: int) -> slice:
        return slice(row, min(row + _OPENING_ROWS, self.scores.shape[1]))

    def _tag_weights(self, process: int, rows: slice) -> Vector:
        site = self.evidence[process]
        # The earlier a tag shows it, the less likely that it only follows another.
        weights = site.leading_scores[:, rows] ** 2 * _FADE ** np.arange(rows.stop - rows.start)
        tags = site.leading[:, rows].ravel()
        return np.bincount(tags, weights.ravel(), len(site.sensors)).astype(float)

    def _explained(self, process: int, opening: slice) -> tuple[float, Vector]:
        """The share of a process's trouble that unusual processes predict, and each one's part."""
        site, weights = self.evidence[process], self._tag_weights(process, opening)
        # A window's alarm comes some rows after the surprises that raised it.
        rows = slice(max(opening.start - _OPENING_ROWS // 3, 0), opening.stop)
        is_unusual = self.scores[:, rows].max(axis=1) > _ORDINARY
        parts = pushes(self.spread, self.series, process, rows, len(self.names))
        parts *= is_unusual[:, None, None]
        seen = site.surprises[:, rows].astype(float)
        energy = np.sum(seen**2, axis=1) + 1e-9
        share = np.maximum(1 - np.sum((seen - parts.sum(axis=0)) ** 2, axis=1) / energy, 0)
        weights = weights[site.shared] / max(weights.sum(), 1e-9)
        # A push larger than what arrived still shows the way: a controller may have taken the rest.
        overlap = np.maximum(np.sum(parts * seen, axis=2), 0)
        aligned = overlap**2 / (energy * np.maximum(np.sum(parts**2, axis=2), overlap) + 1e-9)
        return float(weights @ share), aligned @ weights

    def _path(self, root: int, first: int, alarms: Mask) -> tuple[list[tuple[str, str]], list[str]]:
        onsets = alarms.argmax(axis=1)
        waiting = [
            int(m)
            for m in np.argsort(onsets, kind="stable")
            if m != root and alarms[m].sum() >= _FEWEST_ALARM_ROWS
        ]
        support = {}
        for target in waiting:
            parts = self._explained(target, self._opening(first + onsets[target]))[1]
            linked = [(source, self.names[target]) in self.links for source in self.names]
            support[target] = parts + _TELLING_SHARE * np.array(linked)
        # Prim's algorithm: the tree grows from the root along the best supported step.
        reached, parents = [int(root)], {}
        while steps := [
            (support[t][s], s, t) for t in waiting if t not in parents for s in reached
        ]:
            strength, source, target = max(steps, key=lambda step: step[0])
            if strength < _TELLING_SHARE:
                break
            parents[target] = source
            reached.append(target)
        path = [(self.names[source], self.names[target]) for target, source in parents.items()]
        return path, [self.names[m] for m in waiting if m not in parents]
