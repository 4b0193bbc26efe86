"""Whose trouble it is: what the others' innovations predict of it, and which tags show it.

An event, as far as its rows have come.

From alarms to events, row by row: which alarms have one cause, and where that lies.
"""

from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np
from scipy.sparse.csgraph import connected_components

from fedgc.core.arrays import Matrix, Vector
from fedgc.monitor.server_model import Gathered, ServerNormal, pushes

# A score, where the threshold is 1.
ORDINARY = 0.5
# A smaller share of a trouble is no sign of a path or a tag. Tuned on the benchmarks.
TELLING_SHARE = 0.25
# A channel that averages over rows alarms some rows after the innovations that raised it.
LEAD_IN = 4
# A tag's weight from row to row. Near 1, its larger followers would outweigh it. Also tuned.
_FADE = 0.7
_MOST_TAGS = 3


class Blame:
    """Works on the `rows` of evidence, whose `scores` (processes, rows) alarm above 1."""

    def __init__(self, model: ServerNormal, rows: Gathered, scores: Matrix):
        self.model, self.rows, self.scores, self.names = model, rows, scores, list(model.models)

    def sensors(self, process: int, opening: slice) -> list[str]:
        weights = self._tag_weights(process, opening)
        tags = np.argsort(-weights, kind="stable")[:_MOST_TAGS]
        names = self.rows.sensors[self.names[process]]
        return [names[tag] for tag in tags if weights[tag] >= TELLING_SHARE * weights.max()]

    def explained(self, process: int, opening: slice) -> tuple[float, Vector]:
        """The share of a process's trouble that unusual processes predict, and each one's part."""
        weights = self._tag_weights(process, opening)
        rows = slice(max(opening.start - LEAD_IN, 0), opening.stop)
        is_unusual = self.scores[:, rows].max(axis=1) > ORDINARY
        parts = pushes(self.model.spread, self.rows.innovations, process, rows, len(self.names))
        parts *= is_unusual[:, None, None]
        seen = self.rows.innovations[self.rows.owner == process, rows].astype(float)
        energy = np.sum(seen**2, axis=1) + 1e-9
        share = np.maximum(1 - np.sum((seen - parts.sum(axis=0)) ** 2, axis=1) / energy, 0)
        shared = self.rows.shared[self.rows.owner == process]
        weights = weights[shared] / max(weights.sum(), 1e-9)
        # A push larger than what arrived still shows the way: a controller may have taken the rest.
        overlap = np.maximum(np.sum(parts * seen, axis=2), 0)
        aligned = overlap**2 / (energy * np.maximum(np.sum(parts**2, axis=2), overlap) + 1e-9)
        return float(weights @ share), aligned @ weights

    def _tag_weights(self, process: int, rows: slice) -> Vector:
        scores = self.rows.leading_scores[process, :, rows].astype(float)
        # The earlier a tag shows it, the less likely that it only follows another.
        weights = scores**2 * _FADE ** np.arange(rows.stop - rows.start)
        tags = self.rows.leading[process, :, rows].ravel()
        count = len(self.rows.sensors[self.names[process]])
        return np.bincount(tags, weights.ravel(), count).astype(float)


# Chance gives a row or two just over the threshold, and those should make no event.
_FEWEST_ALARM_ROWS = 3
# Scores, where the threshold is 1.
_BEYOND_CHANCE, LARGE = 1.5, 2.0


@dataclass(kw_only=True)
class Member:
    """One process in an event.

    Attributes
    ----------
    joined : the stamp at which its part was last judged
    support : how well each other process accounts for its trouble
    """

    joined: int
    support: dict[str, float]
    alarm_rows: int = 0
    peak: float = 0.0


@dataclass(kw_only=True)
class Event:
    """
    Attributes
    ----------
    id : from 1; 0 for as long as it may be chance
    first, last : the stamps of its first and last row in alarm
    is_clear : whether the root has far more blame than any other process
    runner_up : the next most likely root; empty if no other process is unusual
    sensors : the root's tags that show it most
    members : in the order in which they joined
    is_open : whether further alarms could still belong to it
    """

    id: int = 0
    first: int
    last: int
    root: str
    is_clear: bool
    runner_up: str
    sensors: list[str]
    members: dict[str, Member] = field(default_factory=dict)
    is_open: bool = True

    @property
    def peak(self) -> float:
        return max(member.peak for member in self.members.values())

    @property
    def firm(self) -> bool:
        return self.is_clear and self.members[self.root].peak >= LARGE

    @property
    def is_beyond_chance(self) -> bool:
        rows = max(member.alarm_rows for member in self.members.values())
        return rows >= _FEWEST_ALARM_ROWS or self.peak >= _BEYOND_CHANCE

    @property
    def path(self) -> list[tuple[str, str]]:
        """(from, to) for each process that it reached."""
        # Prim's algorithm: the tree grows from the root along the best supported step.
        reached, waiting, path = [self.root], self._others(), []
        while steps := [
            (self.members[target].support.get(source, 0), source, target)
            for target in waiting
            for source in reached
        ]:
            strength, source, target = max(steps, key=lambda step: step[0])
            if strength < TELLING_SHARE:
                break
            path.append((source, target))
            reached.append(target)
            waiting.remove(target)
        return path

    @property
    def unexplained(self) -> list[str]:
        """The processes that alarmed as well, off the path."""
        reached = {target for _, target in self.path}
        return [name for name in self._others() if name not in reached]

    def _others(self) -> list[str]:
        return [
            name
            for name, member in self.members.items()
            if name != self.root and member.alarm_rows >= _FEWEST_ALARM_ROWS
        ]


# A shorter one splits a flickering upset, and a longer one joins two. Tuned on the benchmarks.
_LONGEST_PAUSE = 24
# Later, control and feedback have spread the trouble so far that its origin no longer shows.
OPENING_ROWS = 12
# For this long after it began, trouble in a neighbour is taken as its spread, unless far larger.
_SPREADING_ROWS, _FAR_LARGER = 48, 3.0
# From one row to the next.
_SUDDEN = 1.5
# Blame is rough, so a narrow lead over the runner-up makes no firm root. Also tuned.
_CLEAR_LEAD = 2.0
# Processes whose normal scores correlate like this share their upsets.
_TOGETHER = 0.15
# Trouble that others explain for the most part has no cause of its own, so it opens no event.
_MOSTLY = 0.5


@dataclass
class EventTally:
    """The events so far, and how many have an id.

    `provisional` is what the `open` ones and any later ones were, with the unsettled rows too.
    """

    ended: list[Event] = field(default_factory=list)
    open: list[Event] = field(default_factory=list)
    count: int = 0
    provisional: list[Event] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class _Trouble:
    """Each process's part in the rows after an onset.

    Attributes
    ----------
    shares : of its trouble, that the others explain
    onsets : its first row in alarm, if it has one
    support : (sources, targets) how well one accounts for another
    """

    blame: Vector
    shares: Vector
    peaks: Vector
    onsets: dict[int, int]
    support: Matrix


class EventGrouping:
    """Works on the `rows` of evidence, whose `thresholds` are (processes, 1)."""

    def __init__(
        self,
        model: ServerNormal,
        rows: Gathered,
        thresholds: Matrix,
        links: Collection[tuple[str, str]],
        interval: float,
    ):
        self.names, self.stamps, self.interval = list(model.models), rows.stamps, interval
        self.scores, self.news = rows.score / thresholds, rows.news / thresholds
        self.blame = Blame(model, rows, self.scores)
        self.linked = np.array([[(s, t) in links for t in self.names] for s in self.names])
        together = np.ones(self.linked.shape) if model.together is None else model.together
        self.related = self.linked | self.linked.T | (together > _TOGETHER)

    def advance(self, tally: EventTally, start: int, stop: int) -> None:
        """Take these rows into the tally. An onset looks up to 2 OPENING_ROWS further."""
        for row in (start + np.flatnonzero(self.scores[:, start:stop].max(axis=0) > 1)).tolist():
            self._close(tally, row)
            alarming = np.flatnonzero(self.scores[:, row] > 1).tolist()
            if any(self._sets_in(tally, m, row, slice(row, row + 1)) for m in alarming):
                self._onset(tally, row)
            for process in alarming:
                event = self._event_of(tally, process)
                assert event is not None
                member = event.members[self.names[process]]
                member.alarm_rows += 1
                member.peak = max(member.peak, float(self.scores[process, row]))
                event.last = max(event.last, int(self.stamps[row]))
                if not event.id and event.is_beyond_chance:
                    event.id = tally.count = tally.count + 1
        if stop > start:
            self._close(tally, stop - 1)

    def _close(self, tally: EventTally, row: int) -> None:
        for event in tally.open:
            event.is_open = self._rows_since(event.last, row) <= _LONGEST_PAUSE
        tally.ended += [event for event in tally.open if event.id and not event.is_open]
        tally.open = [event for event in tally.open if event.is_open]

    def _rows_since(self, stamp: int, row: int) -> int:
        return round((int(self.stamps[row]) - stamp) / self.interval)

    def _event_of(self, tally: EventTally, process: int) -> Event | None:
        name = self.names[process]
        own = (event for event in tally.open if name in event.members)
        return max(own, key=lambda event: event.members[name].joined, default=None)

    def _sets_in(self, tally: EventTally, process: int, row: int, rows: slice) -> bool:
        """Whether the process alarms in these rows outside any event, or has news within one."""
        if not (event := self._event_of(tally, process)):
            return bool(self.scores[process, rows].max() > 1)
        age = self._rows_since(event.members[self.names[process]].joined, row)
        return age >= OPENING_ROWS and bool(self.news[process, rows].max() > 1)

    def _opening(self, row: int) -> slice:
        reach = self.stamps[row] + (OPENING_ROWS - 0.5) * self.interval
        return slice(row, min(int(np.searchsorted(self.stamps, int(reach))), row + OPENING_ROWS))

    def _onset(self, tally: EventTally, row: int) -> None:
        opening, everyone = self._opening(row), range(len(self.names))
        active = [m for m in everyone if self._sets_in(tally, m, row, opening)]
        trouble, earlier = self._trouble(tally, active, opening), list(tally.open)
        for number, cause in enumerate(self._causes(active, trouble)):
            if not (event := self._host(earlier, cause, opening, trouble)):
                # A process that stays below its threshold can be the root all the same.
                suspects = cause + [m for m in everyone if not (number or m in active)]
                tally.open.append(event := self._new_event(suspects, cause, row, trouble))
            for process in sorted(cause, key=trouble.onsets.__getitem__):
                given = trouble.support[:, process]
                sources = {self.names[m]: float(given[m]) for m in np.flatnonzero(given)}
                member = Member(joined=0, support=sources)
                event.members.setdefault(self.names[process], member).joined = int(self.stamps[row])

    def _trouble(self, tally: EventTally, active: list[int], opening: slice) -> _Trouble:
        # Of a process that is in an event already, only what is new counts.
        is_taken = np.array([bool(self._event_of(tally, m)) for m in range(len(self.names))])
        scores = np.where(is_taken[:, None], self.news[:, opening], self.scores[:, opening])
        # In logarithms, or a large effect would outweigh its cause however well it is explained.
        excess = np.log1p(np.maximum(scores - ORDINARY, 0)).mean(axis=1)
        shares = np.array([x and self.blame.explained(m, opening)[0] for m, x in enumerate(excess)])
        onsets = {m: opening.start + int(np.argmax(scores[m] > 1)) for m in active}
        support = TELLING_SHARE * self.linked
        for process, onset in onsets.items():
            support[:, process] += self.blame.explained(process, self._opening(onset))[1]
        return _Trouble(
            blame=excess * (1 - shares),
            shares=shares,
            peaks=scores.max(axis=1),
            onsets=onsets,
            support=support,
        )

    def _new_event(
        self, suspects: list[int], cause: list[int], row: int, trouble: _Trouble
    ) -> Event:
        blame, first = trouble.blame, min(trouble.onsets[m] for m in cause)
        root, *rivals = sorted(suspects, key=lambda m: -blame[m])
        rival = next((m for m in rivals if blame[m] > 0), None)
        leads = rival is None or bool(blame[root] >= _CLEAR_LEAD * blame[rival])
        return Event(
            first=int(self.stamps[first]),
            last=int(self.stamps[first]),
            root=self.names[root],
            is_clear=leads and not self._is_overshadowed(root, row, trouble.peaks[root]),
            runner_up="" if rival is None else self.names[rival],
            sensors=self.blame.sensors(root, self._opening(trouble.onsets.get(root, first))),
            members={self.names[root]: Member(joined=int(self.stamps[row]), support={})},
        )

    def _is_overshadowed(self, process: int, row: int, peak: float) -> bool:
        """Amid an upset of its neighbours, further trouble may well be another consequence."""
        before = self.scores[:, max(row - OPENING_ROWS, 0) : row].max(axis=1, initial=0)
        around = before[self.related[process]]
        return bool(np.sum(around >= LARGE) > 1 and peak <= _FAR_LARGER * around.max())

    def _causes(self, active: list[int], trouble: _Trouble) -> list[list[int]]:
        """Groups of related processes. One without large trouble of its own goes with the first."""
        ranked = sorted(active, key=lambda m: -trouble.blame[m])
        is_own = (trouble.peaks >= LARGE) & (trouble.shares < TELLING_SHARE)
        related = (self.related | (trouble.support >= TELLING_SHARE))[np.ix_(ranked, ranked)]
        groups = connected_components(related, directed=False)[1]
        causes: list[list[int]] = []
        for group in dict.fromkeys(groups):
            members = [m for m, own in zip(ranked, groups, strict=True) if own == group]
            if causes and not is_own[members[0]]:
                causes[0] += members
            else:
                causes.append(members)
        return causes

    def _host(
        self, events: list[Event], cause: list[int], opening: slice, trouble: _Trouble
    ) -> Event | None:
        """The open event that this trouble is a part of, if any."""
        is_news, peak = self.news[cause, opening].max() > 1, trouble.peaks[cause].max()
        root = cause[0]
        for event in reversed(events):
            members = [self.names.index(name) for name in event.members]
            is_young = self._rows_since(event.first, opening.start) <= _SPREADING_ROWS
            is_reached = (
                root not in members and trouble.support[members, root].max() >= TELLING_SHARE
            )
            is_spread = is_young and is_reached and peak <= _FAR_LARGER * event.peak
            is_minor = peak < LARGE and (is_young or self.related[np.ix_(members, cause)].any())
            if trouble.shares[root] > _MOSTLY or is_spread or (is_minor and not is_news):
                return event
            if is_young and self._is_growing(event, cause, opening):
                return event
        return None

    def _is_growing(self, event: Event, cause: list[int], opening: slice) -> bool:
        """The channels' windows fill and upsets build up, so the root's steady rise is no news."""
        root = self.names.index(event.root)
        scores = self.scores[root, max(opening.start - 1, 0) : opening.stop]
        is_gradual = scores[0] > 1 and np.all(scores[1:] < _SUDDEN * scores[:-1])
        return bool(
            root == cause[0]
            and is_gradual
            and self.blame.sensors(root, opening)[0] in event.sensors
        )
