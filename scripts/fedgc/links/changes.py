"""One link's effect under the shared model, block by block.

With u the target's errors without the source, and c what the source's terms predict of them, a
period's *factor* is the regression of u on c. It is 1 over the whole record, 0 where the link is
cut, and the same however lively the source is.

Whether a link's factor differs between two periods, named or sought.

Two periods that a user names, as blocks of the model's rows.

Every link's course over the record, and the verdict on whether it changed.

Each link's strength by frequency: Geweke's conditional spectral measure.

With u₀ the target's errors without the source and u₁ those with it, the measure is
``-log det`` of their coherence. Its mean over frequency is ``log det Q₀ / det Q``.

The links over time and by frequency, and the oscillations: all from the links' own messages.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from math import nan
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy import fft
from scipy.special import ndtr, ndtri, stdtr

from fedgc.core.arrays import Indices, Mask, Matrix, Vector
from fedgc.core.codec import require
from fedgc.core.messages import FedGCError
from fedgc.core.regression import BLOCKS_T, TIME_BLOCKS, block_edges
from fedgc.links.findings import Findings, Link
from fedgc.links.grades import q_values
from fedgc.links.message import Message
from fedgc.links.oscillations import Oscillation, trace
from fedgc.links.server import conclude, innovation_model
from fedgc.links.strength import BlockFit, InnovationModel, block_fit, log_spread
from fedgc.reading.frames import zone_name
from fedgc.settings import EdgeSettings

_TINY = 1e-12


@dataclass(frozen=True)
class Directions:
    """
    Attributes
    ----------
    errors, effect : (terms + innovations, directions), the weights that give u and c. In these
        directions the errors with the source have unit variance, and c is largest in the first.
    sizes : (directions,) the variance of c
    shrink : the link's whole gain beyond chance, over that of these terms
    """

    errors: Matrix
    effect: Matrix
    sizes: Vector
    shrink: float


def directions_of(fit: BlockFit, is_given: Mask, is_source: Mask, gain: float) -> Directions:
    reduced, errors = fit.errors(is_given), fit.errors(is_given | is_source)
    white = np.linalg.cholesky(fit.precision(errors))
    effect = (reduced - errors) @ white
    sizes, rotation = np.linalg.eigh(effect.T @ fit.moments @ effect)
    kept = np.argsort(-sizes)[: np.count_nonzero(is_source)]
    sizes, rotation = np.maximum(sizes[kept], 0), rotation[:, kept]
    shrink = gain / (np.log1p(sizes).sum() + _TINY)
    return Directions(reduced @ white @ rotation, effect @ rotation, sizes, float(shrink))


class BlockEffect:
    """The sums of u uᵀ, u cᵀ and c cᵀ in each block of time."""

    def __init__(self, fit: BlockFit, directions: Directions) -> None:
        u, c = (x.astype(np.float32) for x in (directions.errors, directions.effect))
        with_u, with_c = fit.sums @ u, fit.sums @ c
        self._uu, self._uc, self._cc = (
            x.astype(float) for x in (u.T @ with_u, u.T @ with_c, c.T @ with_c)
        )
        self.rows: Indices = fit.rows
        self._shrink = directions.shrink
        self.scores = np.trace(self._uc, axis1=1, axis2=2)
        self.sizes = np.trace(self._cc, axis1=1, axis2=2) + _TINY
        # Each block's own errors, so that a target that gets noisier is no change either.
        left = self._left(slice(None), (self.scores / self.sizes)[:, None, None])
        # Where the source explains all, rounding can take them below zero.
        self.variances = np.abs(np.einsum("bij,bij->b", left, self._cc)) / self.rows + _TINY

    def factor(self, blocks: slice) -> tuple[float, float]:
        """The estimate, and its variance if the blocks' rows are independent."""
        size = self.sizes[blocks].sum()
        return self.scores[blocks].sum() / size, self.variances[blocks].sum() / size**2

    def strengths(self, blocks: slice, factors: Vector) -> Vector:
        """The strength that the link has in these blocks, at each of some factors."""
        rows = self.rows[blocks].sum()
        left = self._left(blocks, self.factor(blocks)[0]).sum(axis=0) / rows
        gained = np.multiply.outer(factors**2, self._cc[blocks].sum(axis=0) / rows)
        gains = log_spread(left + gained) - log_spread(left)
        return -np.expm1(-self._shrink * gains)

    def _left(self, blocks: slice, factor: Matrix | float) -> Matrix:
        cross = self._uc[blocks] + self._uc[blocks].mT
        return self._uu[blocks] - factor * cross + factor**2 * self._cc[blocks]


# No plant holds still. A factor must move by more than this share of its larger value.
_MARGIN = 0.15
# Splits nearer an end rest on too few blocks, and trying them would raise every p-value.
_SHORTEST_SHARE = 0.08
# A cut link's factor is never exactly 0. This share only picks the word for a change.
_GONE = 0.25
# A change itself looks like memory in the misfits, and uncapped it would hide behind that.
_MOST_MEMORY = 0.6


@dataclass(frozen=True)
class Comparison:
    """`inflation` is by how much the blocks scatter more than independent rows would."""

    before: slice
    after: slice
    kind: str
    p_value: float
    strengths: tuple[float, float]
    inflation: float


def compare(effect: BlockEffect, before: slice, after: slice, searched: bool = False) -> Comparison:
    (first, first_variance), (second, second_variance) = map(effect.factor, (before, after))
    inflation, freedom = _inflation(effect, before, after)
    excess = abs(second - first) - _MARGIN * max(abs(first), abs(second))
    # The margin takes its share of the larger factor's error too.
    variances = sorted([(abs(first), first_variance), (abs(second), second_variance)])
    error = np.sqrt(inflation * (variances[0][1] + (1 - _MARGIN) ** 2 * variances[1][1]))
    z = float(-ndtri(max(stdtr(freedom, -max(excess, 0) / error), 1e-300)))
    p_value = 2 * ndtr(-z)
    if searched:
        # Miller and Siegmund's tail of the largest such statistic over all splits.
        span = 2 * np.log((1 - _SHORTEST_SHARE) / _SHORTEST_SHARE)
        density = np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
        p_value = density * ((z - 1 / z) * span + 4 / z) if z > 1 else 1
    kind = "stronger" if abs(second) > abs(first) else "weaker"
    if min(abs(first), abs(second)) < _GONE * max(abs(first), abs(second)):
        kind = "appeared" if kind == "stronger" else "vanished"
    elif first * second < 0:
        kind = "reversed"
    one, other = (
        float(effect.strengths(x, np.array([effect.factor(x)[0]]))[0]) for x in (before, after)
    )
    return Comparison(before, after, kind, float(min(p_value, 1)), (one, other), inflation)


def likeliest_change(effect: BlockEffect) -> Comparison:
    """The split of the record at which the two factors differ most surely."""
    blocks = len(effect.rows)
    shortest = max(round(_SHORTEST_SHARE * blocks), 1)
    splits = [(slice(0, k), slice(k, blocks)) for k in range(shortest, blocks - shortest + 1)]
    sums = np.cumsum([effect.scores, effect.variances, effect.sizes], axis=1)
    before = sums[:, [first.stop - 1 for first, _ in splits]]
    score, variance, size = np.stack([before, sums[:, -1:] - before], axis=1)
    size = np.maximum(size, effect.sizes.min())
    scores = np.diff(score / size, axis=0)[0] ** 2 / np.sum(variance / size**2, axis=0)
    surest = compare(effect, *splits[int(scores.argmax())], searched=True)
    # A faint change is placed better by the middle of its likelihood than by the very top.
    likelihood = np.exp((scores - scores.max()) / (2 * surest.inflation))
    middle = splits[round(np.average(range(len(splits)), weights=likelihood))]
    return replace(compare(effect, *middle), p_value=surest.p_value)


def strength_by_period(effect: BlockEffect, edges: list[int], inflation: float) -> Matrix:
    """(periods, 3): the strength and its 95% band, between the blocks at `edges`."""
    rows = []
    for blocks in (slice(*ends) for ends in pairwise(edges)):
        factor, variance = effect.factor(blocks)
        factors = abs(factor) + BLOCKS_T * np.sqrt(inflation * variance) * np.array([0, -1, 1])
        rows.append(effect.strengths(blocks, np.maximum(factors, 0)))
    return np.array(rows)


def _inflation(effect: BlockEffect, *periods: slice) -> tuple[float, float]:
    """The long-run variance of the blocks' standardised misfits, and its degrees of freedom."""
    misfits = np.concatenate(
        [
            (effect.scores[blocks] - effect.factor(blocks)[0] * effect.sizes[blocks])
            / np.sqrt(effect.variances[blocks])
            for blocks in periods
        ]
    )
    freedom, squares = max(len(misfits) - len(periods), 1), misfits @ misfits
    memory = np.clip(misfits[1:] @ misfits[:-1] / (squares + 1e-12), 0, _MOST_MEMORY)
    return float(max(squares / freedom * (1 + memory) / (1 - memory), 1)), freedom


Periods = tuple[Sequence[Any], Sequence[Any]]

# As many blocks in all, and as few rows in each, as when a change is sought in the whole record.
_BLOCKS_EACH = TIME_BLOCKS // 2
_FEWEST_PERIOD_ROWS = 100


def named_periods(before: Any, after: Any) -> Periods | None:
    if before is None and after is None:
        return None
    for name, period in {"before": before, "after": after}.items():
        if not (isinstance(period, list | tuple) and len(period) == 2):
            raise FedGCError(
                f"{name} is {period!r}. To compare two periods, give both before and after, each "
                'as a start and an end, such as ["2024-03-01", "2024-03-14"].'
            )
    return before, after


def blocks_of(periods: Periods, model: InnovationModel) -> tuple[Indices, slice, slice]:
    """The blocks' edges, and which of them make each period. One block lies between the two."""
    (start, stop), (later_start, later_stop) = (_rows(period, model) for period in periods)
    if later_start < stop:
        raise FedGCError(
            "The period after starts before the period before has ended. Keep them apart."
        )
    first = start + block_edges(stop - start, _BLOCKS_EACH)
    second = later_start + block_edges(later_stop - later_start, _BLOCKS_EACH)
    edges = np.union1d(first, second)
    return edges, slice(0, _BLOCKS_EACH), slice(len(edges) - 1 - _BLOCKS_EACH, len(edges) - 1)


def _rows(period: Sequence[Any], model: InnovationModel) -> tuple[int, int]:
    """Both ends count, and a date means its whole day, as in pandas."""
    index = pd.Index(model.step)
    if not all(end is None or isinstance(end, Integral) for end in period):
        if model.time is None:
            raise FedGCError(
                f"The record has no dates, so give {list(period)} as rows, counted from 0."
            )
        index = pd.DatetimeIndex(model.time.astype("M8[us]"))
    try:
        ends = [_in_utc(end) for end in period]
        start, stop = index.slice_locs(*ends)
    except (ValueError, TypeError, KeyError):
        raise FedGCError(
            f"The period {list(period)} is not two times or two rows. Write a time as "
            '"2024-03-01 14:00".'
        ) from None
    if stop - start < _FEWEST_PERIOD_ROWS:
        raise FedGCError(
            f"The period {list(period)} has {max(stop - start, 0)} usable rows, and a comparison "
            f"needs {_FEWEST_PERIOD_ROWS}. The record's run from {index[0]} to {index[-1]}."
        )
    return int(start), int(stop)


def _in_utc(end: Any) -> Any:
    if end is None or isinstance(end, Integral):
        return end
    moment = pd.Timestamp(end)
    return moment.tz_convert(None) if moment.tz else str(end)


# A period takes two of the fit's 50 blocks or more, and a short one's band would say nothing.
_MOST_PERIODS, _ROWS_PER_PERIOD = 25, 400
# With fewer, those blocks have under four rows each to give their own variance.
_FEWEST_ROWS = 200
# Lenient, as a link that came or went is faint overall. Testing all pairs would cost power.
_EVIDENT, _NOTICEABLE = 0.05, 0.005


@dataclass(frozen=True)
class Change:
    """One ordered pair. Where no link shows at any time, there is nothing to test, and q is 1.

    Attributes
    ----------
    when : the first row after the change, in steps or in microseconds like `PeriodBounds.bounds`
    course : (periods, 3) the strength and its 95% band, if there is a link
    """

    source: str
    target: str
    changed: bool = False
    kind: str = ""
    when: int | None = None
    q_value: float = 1.0
    strength_before: float = nan
    strength_after: float = nan
    course: Matrix | None = None


@dataclass(frozen=True)
class PeriodBounds:
    """Every pair's change, and the periods of its course.

    `bounds` is (periods, 2): each one's first and last row, as a time if `has_clock`.
    """

    changes: list[Change]
    bounds: Indices
    has_clock: bool
    is_named: bool

    def __post_init__(self) -> None:
        """It may have come from a damaged file."""
        courses = [x.course for x in self.changes if x.course is not None]
        require(all(x.shape == (len(self.bounds), 3) for x in courses), "its periods do not fit")


def timeline_of(
    findings: Findings, model: InnovationModel | None, periods: Periods | None
) -> PeriodBounds:
    links = {(link.source, link.target): link for link in findings.links}
    if model is None or len(model.step) < _FEWEST_ROWS:
        untested = [Change(*pair, q_value=nan) for pair in links]
        return PeriodBounds(untested, np.zeros((0, 2), dtype=int), False, bool(periods))
    labels = model.step if model.time is None else model.time
    named = periods and blocks_of(periods, model)
    starts = np.cumsum([0, *next(iter(model.processes.values())).fit.rows])
    count = int(np.clip(len(labels) // _ROWS_PER_PERIOD, 2, _MOST_PERIODS))
    edges, found = block_edges(len(starts) - 1, count).tolist(), {}
    for target, process in model.processes.items():
        if named and process.sources:
            is_row = model.stack.is_row
            in_periods = block_fit(
                model.terms, process.chosen, process.innovations, is_row, named[0]
            )
        for source, masks in process.sources.items():
            directions = directions_of(process.fit, *masks)
            effect = BlockEffect(process.fit, directions)
            outcome = likeliest_change(effect)
            course, row = (
                strength_by_period(effect, edges, outcome.inflation),
                starts[outcome.after.start],
            )
            if named:
                outcome = compare(BlockEffect(in_periods, directions), *named[1:])
                row = named[0][outcome.after.start]
            values = outcome.kind, int(labels[row]), outcome.p_value, *outcome.strengths, course
            found[source, target] = Change(source, target, False, *values)
    tested = [pair for pair, change in found.items() if _could_matter(change, links[pair])]
    adjusted = q_values(np.array([found[pair].q_value for pair in tested])).tolist()
    q_of, changes = dict(zip(tested, adjusted, strict=True)), []
    for pair, link in links.items():
        q_value = nan if link.status == "untestable" else q_of.get(pair, 1.0)
        change = replace(
            found.get(pair, Change(*pair)), q_value=q_value, changed=q_value < findings.fdr
        )
        if not change.changed:
            shown = change.course if link.detected else None
            change = replace(change, kind="", when=None, course=shown)
            if not named:  # The two sides of a split that was sought always differ somewhat.
                change = replace(change, strength_before=nan, strength_after=nan)
        changes.append(change)
    bounds = labels[np.column_stack([starts[edges[:-1]], starts[edges[1:]] - 1])]
    return PeriodBounds(changes, bounds, model.time is not None, bool(named))


def _could_matter(change: Change, link: Link) -> bool:
    """A mirror image changes with its original, which says it better."""
    is_strong = max(change.strength_before, change.strength_after) > _NOTICEABLE
    return (is_strong or link.p_value < _EVIDENT) and not link.why_weak.startswith("mirror")


# Narrower bands would show mostly the periodogram's scatter, and wider ones would blur a peak.
_MOST_BANDS, _BINS_PER_BAND = 28, 24
# Faint directions add little to the measure, but each adds to the noise of its determinants.
_MOST_DIRECTIONS, _KEPT_SHARE = 6, 0.97


@dataclass(frozen=True)
class Spectrum:
    """`measure` is (bands,), between the (bands + 1,) `frequencies` in cycles a sample."""

    source: str
    target: str
    frequencies: Vector
    measure: Vector


def spectra_of(model: InnovationModel, pairs: Collection[tuple[str, str]]) -> Iterator[Spectrum]:
    size = fft.next_fast_len(len(model.stack.is_row), real=True)
    edges = _band_edges(size // 2)
    for target, process in model.processes.items():
        links = {
            source: directions_of(process.fit, *masks)
            for source, masks in process.sources.items()
            if (source, target) in pairs and len(edges) > 2
        }
        if not links:
            continue
        weights = []
        for each in links.values():
            gains = np.cumsum(np.log1p(each.sizes))
            kept = min(1 + np.searchsorted(gains, _KEPT_SHARE * gains[-1]), _MOST_DIRECTIONS)
            weights.append(np.hstack([each.errors[:, :kept], each.effect[:, :kept]]).T)
        on_terms, on_innovations = np.hsplit(np.vstack(weights), [len(process.chosen)])
        series = model.terms.weighted(process.chosen, on_terms)
        series += on_innovations.astype(np.float32) @ model.stack.series[process.innovations]
        series *= model.stack.is_row
        parts = np.split(series, np.cumsum([len(each) for each in weights])[:-1])
        for (source, each), part in zip(links.items(), parts, strict=True):
            without, effect = np.split(part, 2)
            measure = each.shrink * incoherence(without, without - effect, size, edges)
            yield Spectrum(source, target, edges / size, measure)


def incoherence(one: Matrix, other: Matrix, size: int, edges: Indices) -> Vector:
    """``-log det`` of the coherence of two (directions, time) series, in bands of Fourier bins."""
    count, transforms = len(one), fft.rfft(np.vstack([one, other]), size)[:, 1:]
    measure = []
    for first, stop in pairwise(edges):
        band = transforms[:, first:stop].astype(complex)
        cross = band @ band.conj().T
        cross += 1e-9 * (np.trace(cross).real + 1) * np.eye(2 * count)
        blocks = cross[:count, :count], cross[count:, count:], cross[:count, count:]
        sizes = [np.linalg.slogdet(block)[1] for block in blocks]
        # Each band spends `count` of its bins on the regression of one series on the other.
        measure.append(max(sizes[0] + sizes[1] - 2 * sizes[2], 0) / (1 - count / (stop - first)))
    return np.array(measure)


def _band_edges(bins: int) -> Indices:
    """Bands that widen with frequency, none too narrow to estimate."""
    edges = [0]
    for edge in np.geomspace(_BINS_PER_BAND, max(bins, _BINS_PER_BAND), _MOST_BANDS).round():
        if edge - edges[-1] >= _BINS_PER_BAND:
            edges.append(int(edge))
    return np.array([*edges[:-1], bins])


TABLES = ("changes", "oscillations", "strength_over_time", "strength_by_frequency")


@dataclass(frozen=True)
class Dynamics:
    """Each of `TABLES` is a method, and a file of that name.

    Times are in `zone`, if one is set. `row_labels` has the user's own for the steps that it names.
    """

    timeline: PeriodBounds
    spectra: list[Spectrum]
    cycles: list[Oscillation]
    interval_seconds: float | None
    zone: str | None = None
    row_labels: dict[str, Any] | None = None

    def labelled_by(self, index: pd.Index) -> "Dynamics":
        if isinstance(index, pd.DatetimeIndex):
            return replace(self, zone=zone_name(index))
        rows = [*self.timeline.bounds.ravel(), *(change.when for change in self.timeline.changes)]
        return replace(self, row_labels={str(row): index[row] for row in rows if row is not None})

    def changes(self) -> pd.DataFrame:
        changes = self.timeline.changes
        names = ["source", "target", "changed", "when", "q_value"]
        table = _table(changes, [*names, "strength_before", "strength_after", "kind"])
        return table.assign(when=self.labels([change.when for change in changes]))

    def strength_over_time(self) -> pd.DataFrame:
        rows = [
            (change.source, change.target, *bounds, *strengths)
            for change in self.timeline.changes
            if change.course is not None
            for bounds, strengths in zip(self.timeline.bounds, change.course, strict=True)
        ]
        names = ["source", "target", "start", "end", "strength", "strength_low", "strength_high"]
        table = pd.DataFrame(rows, columns=names)
        return table.assign(start=self.labels(table["start"]), end=self.labels(table["end"]))

    def strength_by_frequency(self) -> pd.DataFrame:
        rows = [
            (each.source, each.target, 2 / (low + high), -np.expm1(-measure), measure, low, high)
            for each in self.spectra
            for low, high, measure in zip(
                each.frequencies, each.frequencies[1:], each.measure, strict=False
            )
        ]
        names = [
            "source",
            "target",
            "period",
            "strength",
            "geweke",
            "frequency_low",
            "frequency_high",
        ]
        return self._with_seconds(pd.DataFrame(rows, columns=names))

    def oscillations(self) -> pd.DataFrame:
        names = ["period", "source", "grade", "processes", "sensors", "share", "harmonics", "note"]
        table = _table(self.cycles, names)
        for name in ("processes", "sensors", "harmonics"):
            table[name] = [", ".join(map(str, listed)) for listed in table[name]]
        return self._with_seconds(table)

    def labels(self, rows: Any) -> Any:
        numbers = pd.array(list(rows), dtype="Int64")
        if self.row_labels is not None:
            return pd.array([self.row_labels.get(str(number)) for number in numbers])
        if not self.timeline.has_clock:
            return numbers
        times = pd.DatetimeIndex(
            numbers.to_numpy(np.int64, na_value=np.iinfo(np.int64).min).view("M8[us]")
        )
        return times.tz_localize("UTC").tz_convert(self.zone) if self.zone else times

    def _with_seconds(self, table: pd.DataFrame) -> pd.DataFrame:
        return table.assign(period_seconds=table["period"] * (self.interval_seconds or np.nan))


def _table(items: Sequence[object], names: list[str]) -> pd.DataFrame:
    return pd.DataFrame([[getattr(item, name) for name in names] for item in items], columns=names)


def examine(
    messages: Sequence[Message],
    settings: EdgeSettings,
    periods: Periods | None = None,
    offsets: Sequence[str] = (),
) -> tuple[Findings, Dynamics]:
    """All that the server can say."""
    findings, model = conclude(messages, settings, offsets)
    if model is None and findings.rows_used:
        model = innovation_model(messages, findings.max_lag)
    timeline = timeline_of(findings, model, periods)
    shown = {(x.source, x.target) for x in timeline.changes if x.course is not None}
    spectra = list(spectra_of(model, shown)) if model else []
    return findings, Dynamics(
        timeline=timeline,
        spectra=spectra,
        cycles=trace(messages, findings),
        interval_seconds=findings.interval_seconds,
        zone="UTC" if any(message.in_utc for message in messages) else None,
    )
