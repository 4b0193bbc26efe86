"""The score above which a row alarms, from the held-out normal rows alone.

How innovations pass from one process to another in normal operation.

The server's model of the normal plant.

The sites' evidence on later rows, side by side on every time that any of them has.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy.special import chdtri, ndtri

from fedgc.core.arrays import Indices, Mask, Matrix, Vector, usual_gap
from fedgc.core.codec import require
from fedgc.core.messages import FedGCError, listing
from fedgc.core.regression import chunks, past_windows, window_widths
from fedgc.core.time_axis import align, united
from fedgc.monitor.messages import (
    LEADING,
    STEADY_TAIL,
    STEP_SIZES,
    Notice,
    SiteScores,
    Watch,
    latest_of,
    numbers_one_of,
)
from fedgc.settings import HIGHEST_RATE

# The model keeps ranks even on a log axis: all of the far tail, in a size that does not grow.
_MOST_KEPT = 2000
# The rate of false alarms for which the sites' limits are made.
_USUAL_RATE = 0.005
# However wild the steady processes' normal rows were, their threshold rises no further than this.
_MOST_RAISED = 1.5
# Up to this many steady processes, their held-out rows alone kept the rate in simulations.
_FEW_PROCESSES = 5
# Alarms come in bursts, and a rate should rest on a few of those.
_FEWEST_ALARM_ROWS = 5


@dataclass(frozen=True)
class NormalTail:
    """The upper tail of a score: `levels[i]` was passed by `above[i]` of `rows` rows."""

    rows: int
    above: Indices
    levels: Vector


def normal_tail(score: Vector) -> NormalTail:
    ranks = np.geomspace(1, HIGHEST_RATE * len(score) + 1, _MOST_KEPT).astype(np.int64)
    above = np.unique(ranks) - 1
    return NormalTail(len(score), above, np.append(np.sort(score)[::-1], 0.0)[above])


def threshold(tail: NormalTail, rate: float) -> float:
    """The conformal quantile: a further normal row passes it with a chance of at most `rate`."""
    allowed = max(int(rate * (tail.rows + 1)) - 1, 0)
    return max(float(tail.levels[np.searchsorted(tail.above, allowed, side="right") - 1]), 0.1)


def nominal_threshold(rate: float) -> float:
    """An unsteady process's rows promise no rate, so this moves as a normal variable's quantile."""
    return float(ndtri(rate / 2) / ndtri(_USUAL_RATE / 2))


def steady_threshold(tail: NormalTail, rate: float, processes: int) -> float:
    """Each site has scaled its limits to its own highest rows, so those understate its far tail.

    Among many processes, each one's share of the rate lies out there. A normal tail stands in.
    """
    least = ndtri(rate / processes / 2) / ndtri(STEADY_TAIL / 2) * (processes > _FEW_PROCESSES)
    return min(max(threshold(tail, rate), float(least)), _MOST_RAISED * nominal_threshold(rate))


def rate_warnings(rows: int, rate: float) -> list[str]:
    if rows * rate >= _FEWEST_ALARM_ROWS:
        return []
    return [
        f"{rows:,} usable normal rows are too few to promise false alarms on only "
        f"{100 * rate:.3g}% of rows, so expect more. That rate needs about "
        f"{_FEWEST_ALARM_ROWS / rate:,.0f} rows: fit on more, or raise false_alarms."
    ]


# Innovations are white, so they need narrower lag windows than readings do.
WINDOW_ENDS = np.array([1, 2, 3, 4, 6, 8, 10, 13, 17, 24, 36])
# Few sources and a strict level, since one that entered by chance would shift blame to itself.
_MOST_SOURCES = 4
_ENTRY_LEVEL = 1e-4
# Plenty for so few slopes. More would only cost time.
_MOST_ROWS = 30_000
# Or one event that several processes log would set the slopes alone.
_CLIP = 6.0


@dataclass(frozen=True)
class Spread:
    """A regression of each shared series on the past of a few series of other processes.

    Attributes
    ----------
    owner : (series,) the number of each one's process
    sources : (series, most sources) which series predict it
    slopes : (series, windows, most sources), with zeros where it has fewer sources
    """

    owner: Indices
    sources: Indices
    slopes: Matrix


def fit_spread(innovations: Sequence[Matrix]) -> Spread:
    """From each process's (shared, rows) normal innovations."""
    owner = np.repeat(np.arange(len(innovations)), [len(own) for own in innovations])
    series = np.vstack([own[:, -_MOST_ROWS:] for own in innovations]).clip(-_CLIP, _CLIP)
    series -= series.mean(axis=1, keepdims=True)
    (count, rows), windows = series.shape, len(WINDOW_ENDS)
    cross = np.zeros((windows * count, count))
    for chunk in chunks(0, rows if count else 0):
        past = np.empty((len(cross), chunk.stop - chunk.start), np.float32)
        cross += past_windows(series, WINDOW_ENDS, chunk, past) @ series[:, chunk].T
    variance = series.var(axis=1) + 1e-6
    # Lag windows of a white series are orthogonal, so a pair's χ² is a plain sum.
    scaled = cross.reshape(windows, count, count) ** 2 / window_widths(WINDOW_ENDS)[:, None, None]
    evidence = scaled.sum(axis=0).T / (rows * np.outer(variance, variance))
    evidence[owner[:, None] == owner] = 0
    sources = np.argsort(-evidence, axis=1, kind="stable")[:, :_MOST_SOURCES]
    slopes = np.zeros((count, windows, sources.shape[1]))
    for target, best in enumerate(sources):
        if used := np.count_nonzero(evidence[target, best] > chdtri(windows, _ENTRY_LEVEL)):
            past = past_windows(series[best[:used]], WINDOW_ENDS, slice(0, rows))
            fitted = np.linalg.solve(past @ past.T + np.eye(len(past)), past @ series[target])
            slopes[target, :, :used] = fitted.reshape(windows, used)
    return Spread(owner, sources, slopes)


def pushes(spread: Spread, series: Matrix, target: int, rows: slice, processes: int) -> Matrix:
    """(processes, the target's series, rows): what each process's past predicts of them."""
    own = np.flatnonzero(spread.owner == target)
    result = np.zeros((processes, len(own), rows.stop - rows.start))
    first = max(rows.start - WINDOW_ENDS[-1], 0)
    recent, within = series[:, first : rows.stop], slice(rows.start - first, rows.stop - first)
    for place, number in enumerate(own):
        sources, slopes = spread.sources[number], spread.slopes[number]
        past = past_windows(recent[sources], WINDOW_ENDS, within).reshape(*slopes.shape, -1)
        np.add.at(result[:, place], spread.owner[sources], np.einsum("bs,bst->st", slopes, past))
    return result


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


_BY_ROW = ("known", "score", "news", "leading", "leading_scores", "innovations")


@dataclass(frozen=True, kw_only=True)
class Gathered:
    """The sites' scores with the processes along their first axis, and zeros where one has none.

    `innovations` is (series, rows), and `owner` and `shared` give each series's process and tag.
    """

    stamps: Indices
    is_dated: bool
    sensors: dict[str, list[str]]
    owner: Indices
    shared: Indices
    known: Mask
    score: Matrix
    news: Matrix
    leading: Indices
    leading_scores: Matrix
    innovations: Matrix
    notices: list[Notice]
    dulled: list[str]
    left_out: list[str]
    zone: str | None = None

    def take(self, rows: slice | Mask) -> Self:
        arrays = {name: getattr(self, name)[..., rows].copy() for name in _BY_ROW}
        return replace(self, stamps=self.stamps[rows], **arrays)

    def count_readings(self) -> int:
        return int(self.known.sum())

    def shifted(self, by: int) -> Self:
        notices = [
            replace(x, start=x.start + by, end=None if x.end is None else x.end + by)
            for x in self.notices
        ]
        return replace(self, stamps=self.stamps + by, notices=notices)

    def contents(self) -> list[Matrix]:
        return [self.score]

    def after(self, earlier: Sequence[Self], interval: float) -> Self:
        """With the `earlier` rows too. Where both have a process's score, the earlier one stays."""
        parts = [*earlier, self]
        stamps, places = united([part.stamps for part in parts], interval)
        whole = _blank(len(self.known), len(self.owner), len(stamps))
        for part, place in zip(parts, places, strict=True):
            is_free = ~whole["known"][:, place]
            for name, values in whole.items():
                free = is_free[self.owner] if name == "innovations" else is_free
                free = free[:, None] if values.ndim == 3 else free
                values[..., place] = np.where(free, getattr(part, name), values[..., place])
        return replace(
            self,
            stamps=stamps,
            shared=np.max([part.shared for part in parts], axis=0),
            sensors={name: own for part in parts for name, own in part.sensors.items()},
            notices=latest_of([notice for part in parts for notice in part.notices]),
            **whole,
        )


def gather(model: ServerNormal, evidence: Sequence[SiteScores]) -> Gathered:
    """A process that sent nothing is told of, and keeps nobody else waiting."""
    _check_senders(model, evidence)
    own_stamps, names = [site.stamps for site in evidence], list(model.models)
    is_dated = evidence[0].is_dated
    stamps, places = united(own_stamps, interval_between(model, max(own_stamps, key=len), is_dated))
    owner, shared = model.spread.owner, np.zeros_like(model.spread.owner)
    arrays = _blank(len(names), len(owner), len(stamps))
    left_out = [warning for site in evidence for warning in site.warnings]
    for site, place in zip(evidence, places, strict=True):
        number = names.index(site.process)
        for name, values in ("known", site.known), ("score", site.score), ("news", site.fresh):
            arrays[name][number, place] = values
        for name in "leading", "leading_scores":
            arrays[name][number, : len(site.leading)][:, place] = getattr(site, name)
        arrays["innovations"][np.ix_(owner == number, place)] = site.innovations
        shared[owner == number] = site.shared
        if lacking := len(stamps) - len(place):
            left_out.append(
                f"{site.process}: its message lacks {lacking:,} of the {len(stamps):,} later rows. "
                "Trouble there goes unseen meanwhile."
            )
    if absent := [name for name in names if name not in {site.process for site in evidence}]:
        left_out.append(
            f"There is no message from {listing(absent)}. Trouble there goes unseen, or is put "
            "down to a process that it reaches. Combine again once the message has come."
        )
    return Gathered(
        stamps=stamps,
        is_dated=is_dated,
        sensors={site.process: site.sensors for site in evidence},
        owner=owner,
        shared=shared,
        notices=[notice for site in evidence for notice in site.notices],
        dulled=[f"{tag} ({site.process})" for site in evidence for tag in site.dulled],
        left_out=left_out,
        zone="UTC" if any(site.in_utc for site in evidence) else None,
        **arrays,
    )


def interval_between(model: ServerNormal, stamps: Indices, is_dated: bool) -> float:
    return (model.interval or usual_gap(stamps)) if is_dated else 1.0


def _blank(processes: int, series: int, rows: int) -> dict[str, Any]:
    return {
        "known": np.zeros((processes, rows), bool),
        "score": np.zeros((processes, rows), np.float32),
        "news": np.zeros((processes, rows), np.float32),
        "leading": np.zeros((processes, LEADING, rows), np.int16),
        "leading_scores": np.zeros((processes, LEADING, rows), np.float32),
        "innovations": np.zeros((series, rows), np.float32),
    }


def _check_senders(model: ServerNormal, evidence: Sequence[SiteScores]) -> None:
    senders = [site.process for site in evidence]
    if len(set(senders)) < len(senders) or not set(senders) <= model.models.keys():
        raise FedGCError(
            f"The model takes one message from each of {listing(model.models)}, and these are "
            f"from {listing(senders)}."
        )
    counts = np.bincount(model.spread.owner, minlength=len(model.models))
    sent = dict(zip(model.models, counts, strict=True))
    for site in evidence:
        if (site.model, len(site.shared)) != (model.models[site.process], sent[site.process]):
            raise FedGCError(
                f"{site.process} checked its rows against another model than the one that this "
                "plant was combined from. Use that model, or combine the new normal messages first."
            )
    undated = [site for site in evidence if not site.is_dated]
    if undated and not all(np.array_equal(x.stamps, undated[0].stamps) for x in evidence):
        rows = ", ".join(f"{site.process} has {len(site.score):,}" for site in evidence)
        raise FedGCError(
            f"{listing(site.process for site in undated)} has no clock, and the sites' rows or "
            f"gaps differ ({rows}), so they cannot be lined up. Give each site's files a time "
            "column, or exactly the same rows."
        )
