"""What a site tells the server of its rows, normal or later."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import nan
from typing import Any, Self

import numpy as np

from fedgc.core.arrays import Indices, Matrix, Vector
from fedgc.core.codec import require
from fedgc.core.time_axis import SegmentClock, clock_of
from fedgc.links.message import check_clock

# The steps that are tried on each tag, in its deviations.
STEP_SIZES = np.array([0.1, 0.4, 1.5, 4, 10, 100])
# This share of a steady process's held-out rows passes its limits.
STEADY_TAIL = 0.002
# Beyond any real score, yet its square still fits single precision.
_LARGEST = 1e15
# The tags whose scores are sent for each row. An event names no more, and each adds to the file.
LEADING = 3


@dataclass(frozen=True, kw_only=True)
class Notice:
    """A tag that has stayed at a new level.

    Attributes
    ----------
    start, end : stamps. There is no `end` while it stands.
    deviations : from the normal median to its latest level; NaN if the tag had never moved
    normal, level : those two in the tag's units, which a separate site keeps to itself
    is_back : whether its latest readings are normal again, though not yet for long
    """

    process: str
    sensor: str
    start: int
    end: int | None = None
    deviations: float = nan
    normal: float = nan
    level: float = nan
    is_back: bool = False
    is_accepted: bool = False


@dataclass(frozen=True)
class Episode:
    """Normal rows that were not learned from, by their stamps, and the tag that showed it."""

    sensor: str
    start: int
    end: int


@dataclass(frozen=True, kw_only=True)
class Watch:
    """How closely a process is watched.

    Attributes
    ----------
    reached : (tags, STEP_SIZES) the score that nine steps in ten reach; -1 for a constant
    unwatched : its other columns, and why
    """

    is_steady: bool
    reached: Matrix
    unwatched: dict[str, str]
    episodes: list[Episode]

    def __post_init__(self) -> None:
        require(self.reached.shape[1:] == STEP_SIZES.shape, "its sensitivity is not valid")


@dataclass(frozen=True, kw_only=True)
class SiteScores:
    """How unusual each row of one process is. It holds no reading, scale or coefficient.

    Attributes
    ----------
    sensors : the tags that are watched
    model : names the site's model, so that later rows meet the right normal ones
    held_out : whether these are the normal rows, each scored by a model that has not seen it
    known : (rows,) 1 where there is a score: on later rows with any reading, and on normal rows
        that were learned from
    score : (rows,) in proportion to the trouble, and 1 at the site's own limit
    news : (rows,) the highest score that is far above its tag's recent ones, or 0
    leading, leading_scores : (up to 3, rows) the most unusual tags' numbers, and their scores.
        A tag that has long been unusual counts for little.
    shared : the numbers of the tags whose innovations are sent
    innovations : (shared, rows) what the process's own past did not predict, of unit scale
    warnings : of readings that were missing
    times : the stamps, where they are less even than the `clock` can say
    dulled : the tags whose limits stand far raised on the last row
    watch : with normal rows. Format 2 has none, and no `news`.
    """

    process: str
    sensors: list[str]
    model: str
    held_out: bool
    clock: SegmentClock
    known: Indices
    score: Vector
    leading: Indices
    leading_scores: Matrix
    shared: Indices
    innovations: Matrix
    warnings: list[str]
    news: Vector | None = None
    times: Indices | None = None
    in_utc: bool = False
    notices: list[Notice] = field(default_factory=list)
    dulled: list[str] = field(default_factory=list)
    watch: Watch | None = None

    def __post_init__(self) -> None:
        """It may have come in a file from someone else."""
        clock, (rows,), tags = self.clock, self.score.shape, len(self.sensors)
        (segments,) = clock.rows.shape
        counts = [clock.rows, clock.first_step, *([] if clock.span is None else [clock.span])]
        expected = [(segments,), (segments,), (segments, 2)][: len(counts)]
        require([x.shape for x in counts] == expected, "its clock's parts do not fit")
        require(all(x.dtype == np.int64 for x in counts) and rows, "its clock is not valid")
        check_clock(clock, rows)
        require(
            self.known.shape == self.fresh.shape == self.stamps.shape == (rows,)
            and self.leading.shape == self.leading_scores.shape == (len(self.leading), rows)
            and len(self.leading) <= LEADING
            and self.innovations.shape == (*self.shared.shape, rows) == (len(self.shared), rows)
            and (self.watch is None or len(self.watch.reached) == tags),
            "the shapes of its arrays do not fit",
        )
        require(self.stamps.dtype == np.int64, "its clock is not valid")
        is_numbered = numbers_one_of(self.leading, tags) and numbers_one_of(self.shared, tags)
        require(is_numbered and bool(tags) == bool(len(self.leading)), "it names an unknown tag")
        for values in self.score, self.fresh, self.leading_scores, self.innovations:
            require(values.dtype.kind == "f", "it holds the wrong kind of number")
            require(
                max(values.max(initial=0), -values.min(initial=0)) < _LARGEST, "a value is huge"
            )

    @property
    def is_dated(self) -> bool:
        return self.clock.span is not None

    @property
    def stamps(self) -> Indices:
        if self.times is not None:
            return self.times
        return self.clock.step if (time := self.clock.time) is None else time

    @property
    def fresh(self) -> Vector:
        return np.zeros_like(self.score) if self.news is None else self.news

    def without_units(self) -> Self:
        return replace(self, notices=[replace(x, normal=nan, level=nan) for x in self.notices])


def timed(stamps: Indices, interval: float, is_dated: bool) -> dict[str, Any]:
    """The `clock` and the `times` of evidence on these rows."""
    clock = clock_of(stamps, interval, is_dated)
    is_even = clock.time is None or np.array_equal(clock.time, stamps)
    return {"clock": clock, "times": None if is_even else stamps}


def latest_of(notices: Sequence[Notice]) -> list[Notice]:
    """Each notice as it was last told, in order of time."""
    latest = {(x.start, x.process, x.sensor): x for x in notices}
    return [latest[key] for key in sorted(latest)]


def numbers_one_of(numbers: Indices, count: int) -> bool:
    return numbers.dtype.kind == "i" and bool(np.all((numbers >= 0) & (numbers < count)))
