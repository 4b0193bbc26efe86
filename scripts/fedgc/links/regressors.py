"""The shapes in which one series may act on another, and their moments.

A *response* starts at some lag and then fades geometrically, as behind a dead time and a
first-order lag. A *term* is one series seen through one response.

All sites' series side by side, on the rows where each has an innovation.

Taking fixed cycles out of the innovations. A shared daily cycle would look like a link.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from itertools import chain, pairwise
from typing import Protocol, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import fft
from scipy.special import gammainccinv

from fedgc.core.arrays import Indices, Mask, Matrix, Vector
from fedgc.core.compiled import compiled
from fedgc.core.messages import side_by_side
from fedgc.core.regression import lagged_products, rows_since_break
from fedgc.core.time_axis import Aligned, SegmentClock
from fedgc.links.message import InnovationMessage, Message, StateMessage
from fedgc.links.prewhiten import innovation_message

# A series and a response.
Term = tuple[int, int]

# Time constants of about 0, 2, 6 and 25 rows. One between them is much like its neighbours, and
# each further shape takes a share of the level.
_POLES = (0.0, 0.6, 0.85, 0.96)
# A fading response is tried at every lag up to here, and then at lags about a tenth apart.
_DENSE_ONSETS, _ONSET_RATIO = 12, 1.12
# For each cache. The search asks for the same terms often, but all of them may not fit in memory.
_KEPT_BYTES = 100_000_000
# So many rows of terms stay in the processor's cache.
STRETCH = 8192


@dataclass(frozen=True)
class Responses:
    """
    Attributes
    ----------
    taps : (responses, lags), of unit norm, on lags from 1
    onsets, poles : (responses,) the first lag of each, and the factor by which it fades
    shares : (responses,) of a test's level; early onsets get more
    """

    taps: Matrix
    onsets: Indices
    poles: Vector
    shares: Vector

    def from_onset(self, onset: int) -> list[int]:
        """For each pole, the last response that has begun by this lag."""
        has_begun = (self.poles == np.unique(self.poles)[:, None]) & (self.onsets <= onset)
        return [int(np.flatnonzero(each)[-1]) for each in has_begun]


@lru_cache(8)
def responses_up_to(lags: int) -> Responses:
    every = np.arange(1, lags + 1)
    later = (_DENSE_ONSETS * _ONSET_RATIO ** np.arange(60)).round()
    sparse = every[((every <= _DENSE_ONSETS) | np.isin(every, later)) & (every < lags)]
    onsets = np.concatenate([sparse if pole else every for pole in _POLES])
    poles = np.repeat(_POLES, [len(sparse if pole else every) for pole in _POLES])
    age = every - onsets[:, None]
    taps = np.where(age >= 0, poles[:, None] ** np.abs(age), 0)
    taps /= np.linalg.norm(taps, axis=1, keepdims=True)
    shares = 1 / (onsets + 2.0)
    return Responses(taps.astype(np.float32), onsets, poles, shares / shares.sum())


class Terms:
    """The moments of all terms, from the series' mean lagged `products`, (lags + 1, now, past)."""

    def __init__(self, products: Matrix, rows: int) -> None:
        self.products, self.rows, lags = products, rows, len(products) - 1
        self.lags, self.responses = lags, responses_up_to(lags)
        taps, apart = self.responses.taps, np.abs(np.subtract.outer(*[np.arange(lags)] * 2))
        own = np.einsum("kii->ik", self.products)
        self.variances = np.array([np.sum(taps @ each[apart] * taps, axis=1) for each in own])
        self._two_sided = _remembered(partial(_two_sided, self.products), 8 * lags * len(own))
        self._overlap = _remembered(partial(_overlap, taps), 2 * taps.nbytes)

    def column(self, term: Term) -> Matrix:
        """The covariance of one term with every term, as (series, responses)."""
        return self._two_sided(term[0]) @ self._overlap(term[1])

    def with_present(self, series: int, sources: int | slice = slice(None)) -> Matrix:
        """The covariance of one series with the terms of some, as (sources, responses)."""
        return self.products[1:, series, sources].T @ self.responses.taps.T

    def moments(self, terms: Sequence[Term], present: Indices) -> Matrix:
        """The covariance matrix of some terms, and after them of some series' present values."""
        series, responses = np.array(terms).T
        (some, place), (shapes, shape) = (
            np.unique(x, return_inverse=True) for x in (series, responses)
        )
        two_sided = np.array([self._two_sided(i)[some] for i in some.tolist()])
        among = np.empty((len(terms), len(terms)))
        for i, response in enumerate(shapes.tolist()):
            with_each = two_sided[place[shape == i]] @ self._overlap(response)[:, shapes]
            among[shape == i] = with_each[:, place, shape]
        products = self.products[:, present]
        cross = np.einsum("kpt,tk->pt", products[1:, :, series], self.responses.taps[responses])
        return np.block([[among, cross.T], [cross, products[0][:, present]]])


class SeriesTerms(Terms):
    """The terms of `series` whose rows are at hand."""

    def __init__(self, series: Matrix, rows: int, lags: int) -> None:
        products = lagged_products(series, lags)
        products /= rows
        super().__init__(products, rows)
        self.series = series

    def values(self, terms: Sequence[Term], start: int, stop: int) -> Matrix:
        """(terms, time) over one stretch."""
        series, responses = np.array(terms, dtype=np.int64).reshape(-1, 2).T
        shapes = self.responses.onsets[responses], self.responses.poles[responses]
        return _faded(self.series, series, *shapes, self.lags, start, stop)

    def weighted(self, terms: Sequence[Term], weights: Matrix) -> Matrix:
        """``weights @ values``, over all time."""
        length, weights = self.series.shape[1], weights.astype(np.float32)
        stretches = pairwise([*range(0, length, STRETCH), length])
        return np.hstack([weights @ self.values(terms, *stretch) for stretch in stretches])


def _remembered(function: Callable[[int], Matrix], bytes_each: int) -> Callable[[int], Matrix]:
    return lru_cache(_KEPT_BYTES // bytes_each + 1)(function)


def _two_sided(products: Matrix, series: int) -> Matrix:
    """Its covariance with every series at the lags from ``1 - lags`` to ``lags - 1``."""
    return np.vstack([products[-2:0:-1, :, series], products[:-1, series]]).T


def _overlap(taps: Matrix, response: int) -> Matrix:
    """Its cross-correlation with every response."""
    lags = taps.shape[1]
    return sliding_window_view(np.pad(taps[response], lags - 1), lags)[::-1] @ taps.T


@compiled
def _faded(
    series: Matrix,
    chosen: Indices,
    onsets: Indices,
    poles: Vector,
    lags: int,
    start: int,
    stop: int,
) -> Matrix:
    """Each response as a recursion, which takes in one value and lets go of one at every step."""
    values = np.empty((len(chosen), stop - start), dtype=np.float32)
    past = np.zeros(stop - start + 2 * lags + 1, dtype=np.float32)
    first = start - 2 * lags - 1
    for i in range(len(chosen)):
        # Assigning to a slice would take numba seconds to compile.
        known, place = series[chosen[i], max(first, 0) : stop], past[max(-first, 0) :]
        for t in range(len(known)):
            place[t] = known[t]
        pole, taps = poles[i], lags - onsets[i] + 1
        entering, leaving, into = past[2 * lags + 1 - onsets[i] :], past[lags:], values[i]
        if pole == 0:
            for t in range(len(into)):
                into[t] = entering[t]
            continue
        last, norm = pole**taps, np.sqrt((1 - pole**2) / (1 - pole ** (2 * taps)))
        total = 0.0
        for t in range(taps):
            total = pole * total + leaving[t]
        for t in range(len(into)):
            total = pole * total + (entering[t] - last * leaving[t])
            into[t] = norm * total
    return values


# Each lag widens the search and costs power, and the means reach longer delays anyway. A lag that
# the user asks for is cut only where the record is far too short for it.
_USUAL_LAGS, _ROWS_PER_USUAL_LAG, _ROWS_PER_ASKED_LAG = 48, 24, 4
# Zeros between short segments may make the series this many times as long.
_MOST_PADDING = 4
# Every float16 by its bits, as compiled code has no such type.
_HALVES = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)


@dataclass(frozen=True, kw_only=True)
class Labels:
    """
    Attributes
    ----------
    process, sensor, is_swing, place : (series,) where each comes from, the last within its message
    scale : how many of the record's rows each row is the mean of
    unsearched : by process, how many more series were screened out
    """

    process: list[str]
    sensor: list[str]
    is_swing: Mask
    place: Indices
    scale: int = 1
    unsearched: Mapping[str, int] = field(default_factory=dict)

    def only(self, kept: Indices) -> Self:
        """With the labels of some series. The caller gives their values."""
        process, sensor = ([labels[i] for i in kept] for labels in (self.process, self.sensor))
        is_swing, place = self.is_swing[kept], self.place[kept]
        return replace(self, process=process, sensor=sensor, is_swing=is_swing, place=place)

    @cached_property
    def members(self) -> dict[str, Indices]:
        owners = np.array(self.process)
        return {name: np.flatnonzero(owners == name) for name in dict.fromkeys(self.process)}

    def innovations_of(self, process: str) -> Indices:
        own = self.members[process]
        return own[~self.is_swing[own]]


@dataclass(frozen=True, kw_only=True)
class Stack(Labels):
    """
    Attributes
    ----------
    series : (series, time), with `lags` zeros after each segment. Zero is what an innovation is
        expected to be, so no row is lost to the lags and none looks across a break.
    is_row : (time,) false on those zeros
    rows : (rows,) which of the aligned rows the others are
    """

    series: Matrix
    is_row: Mask
    rows: Indices
    lags: int


def as_innovations(message: Message) -> InnovationMessage:
    """States are turned into innovations too. Each is named after its closest sensor."""
    if not isinstance(message, StateMessage):
        return message
    closest = np.abs(message.loadings).argmax(axis=0)
    names = [message.sensors[i] if message.loadings.any() else "" for i in closest]
    states = np.array(message.states, order="F")
    states -= states.mean(axis=0)
    states /= np.maximum(states.std(axis=0), 1e-12)
    return innovation_message(
        message.process, names, states, states[:, :0], message.clock, len(names)
    )


class Timed(Protocol):
    """A message of innovations, or the offer of a sealed one."""

    @property
    def process(self) -> str: ...

    @property
    def clock(self) -> SegmentClock: ...

    @property
    def warm_up(self) -> int: ...


def warm_rows(messages: Sequence[Timed], aligned: Aligned) -> Indices:
    depths = [rows_since_break(m.clock.segment)[aligned.rows[m.process]] for m in messages]
    is_warm = [depth >= m.warm_up for m, depth in zip(messages, depths, strict=True)]
    return np.flatnonzero(np.all(is_warm, axis=0))


def stacked(
    messages: Sequence[InnovationMessage], aligned: Aligned, rows: Indices, max_lag: int | None
) -> Stack:
    is_row, lags = padded_rows(aligned, rows, max_lag)
    places = np.flatnonzero(is_row)
    series = np.zeros((sum(m.order for m in messages), len(is_row)), dtype=np.float32)
    process, sensor, is_swing = list[str](), [], []
    for message in messages:
        own_rows = np.arange(message.series.shape[1])[aligned.rows[message.process]][rows]
        for i, each in enumerate(message.series):
            _place_standardised(
                each.view(np.uint16), own_rows, series[len(process)], places, _HALVES
            )
            process.append(message.process)
            sensor.append(message.sensors[message.sensor_of[i]])
            is_swing.append(i >= message.order - message.swings)
    place = np.concatenate([np.arange(message.order) for message in messages])
    return Stack(
        series=series,
        is_row=is_row,
        rows=rows,
        lags=lags,
        process=process,
        sensor=sensor,
        is_swing=np.array(is_swing),
        place=place,
    )


def means_of(stack: Stack, size: int, fewest: int, max_lag: int | None) -> Stack | None:
    """The innovations' means over `size` rows each, if `fewest` such means are unbroken.

    Unlike means of readings, these cannot make an effect seem to come before its cause.
    """
    places = np.flatnonzero(stack.is_row)
    depth = rows_since_break(places - np.arange(len(places)))
    last = np.flatnonzero(depth % size == size - 1)
    is_first, scale = depth[last] < size, size * stack.scale
    if np.count_nonzero(~is_first) < fewest or (max_lag and max_lag < scale):
        return None
    is_row, lags = _padded(is_first, max_lag and max_lag // scale)
    kept, members = np.flatnonzero(~stack.is_swing), places[last] - np.arange(size)[:, None]
    series = np.zeros((len(kept), len(is_row)), dtype=np.float32)
    for into, each in zip(series, kept, strict=True):
        sums = stack.series[each].take(members).sum(axis=0)
        sums -= sums.mean()
        into[is_row] = sums / np.sqrt(max(sums @ sums / len(sums), 1e-6))
    return replace(
        stack.only(kept),
        series=series,
        is_row=is_row,
        rows=stack.rows[last],
        lags=lags,
        scale=scale,
    )


def padded_rows(aligned: Aligned, rows: Indices, max_lag: int | None) -> tuple[Mask, int]:
    return _padded((np.diff(rows, prepend=-2) > 1) | (aligned.depth[rows] == 0), max_lag)


def _padded(is_first: Mask, max_lag: int | None) -> tuple[Mask, int]:
    """Where the rows lie once each segment has its zeros, and how many lags that allows."""
    segment, rows = np.cumsum(is_first) - 1, len(is_first)
    lengths = np.bincount(segment)
    wanted = max_lag or min(_USUAL_LAGS, rows // _ROWS_PER_USUAL_LAG)
    room = min(rows // _ROWS_PER_ASKED_LAG, _MOST_PADDING * rows // len(lengths))
    lags = max(min(wanted, room, int(lengths.max()) - 1), 1)
    is_row = np.zeros(rows + lags * len(lengths), dtype=bool)
    is_row[np.arange(rows) + lags * segment] = True
    return is_row, lags


@compiled
def _place_standardised(
    bits: NDArray[np.uint16], rows: Indices, into: Vector, places: Indices, halves: Vector
) -> None:
    total = squares = 0.0
    for row in rows:
        value = halves[bits[row]]
        total += value
        squares += value * value
    mean = total / len(rows)
    scale = 1 / np.sqrt(max(squares / len(rows) - mean**2, 1e-6))
    for t in range(len(rows)):
        into[places[t]] = (halves[bits[rows[t]]] - mean) * scale


# A false line takes a little signal from every series, and so lowers every strength.
_FALSE_LINE_RATE = 0.01
# Wide, since series that correlate make their sum scatter more than independent ones would.
_POOLED_DEVIATIONS = 8
# Of all frequencies. Notching more would take out the links along with the cycles.
_MOST_SHARE = 0.1
# The strongest few tell the user what was removed.
_MOST_NAMED = 5
# Beyond so many lines the FFT is quicker. Below, stretches keep the table of waves small.
_FEW_LINES, _STRETCH = 50, 4096
# The FFT takes this many series in one go. All spectra at once would double the memory.
_AT_ONCE = 4


def remove_lines(stack: Stack) -> list[float]:
    """Notch from all series each frequency that stands out in one, or in their mean.

    It changes the stack's series in place, and returns the periods of the strongest lines.
    """
    length = len(stack.is_row)
    size = fft.next_fast_len(length, real=True)

    def powers(some: Indices) -> Matrix:
        return np.abs(fft.rfft(stack.series[some], size)) ** 2 / np.float32(len(stack.rows))

    peak, pooled = np.zeros((2, size // 2 + 1), dtype=np.float32)
    for power in chain.from_iterable(
        side_by_side(powers, _batches(np.flatnonzero(~stack.is_swing)))
    ):
        np.maximum(peak, power, out=peak)
        pooled += power
    # A white series' periodogram is exponential, so this bounds the chance of any false line.
    count = np.count_nonzero(~stack.is_swing)
    height = peak / np.log(count * len(peak) / _FALSE_LINE_RATE)
    # The sum of only a few has a long tail, which no count of deviations allows for.
    beyond_chance = pooled / gammainccinv(count, _FALSE_LINE_RATE / len(peak))
    pooled -= np.median(pooled)
    deviation = 1.4826 * np.median(np.abs(pooled)) + 1e-9
    height = np.maximum(
        height, np.minimum(pooled / (_POOLED_DEVIATIONS * deviation), beyond_chance)
    )
    lines = np.flatnonzero(height > 1)
    lines = lines[np.argsort(-height[lines])][: int(_MOST_SHARE * len(peak))]
    if len(lines) <= _FEW_LINES:
        _subtract(stack, lines, size)
    else:
        for some in _batches(np.arange(len(stack.series))):
            spectra = fft.rfft(stack.series[some], size)
            spectra[:, lines] = 0
            stack.series[some] = fft.irfft(spectra, size)[:, :length]
    stack.series[:, ~stack.is_row] = 0
    peaks = [line for i, line in enumerate(lines[:50]) if line and all(abs(lines[:i] - line) > 2)]
    return [size / int(line) for line in peaks[:_MOST_NAMED]]


def _batches(series: Indices) -> list[Indices]:
    return np.split(series, range(_AT_ONCE, len(series), _AT_ONCE))


def _subtract(stack: Stack, lines: Indices, size: int) -> None:
    """The transform at a few lines and its inverse, which are quicker as sums of sinusoids."""
    waves = np.exp(2j * np.pi * np.outer(np.arange(_STRETCH), lines) / size)
    waves = waves.astype(np.complex64).view(np.float32)
    starts = range(0, len(stack.is_row) if len(lines) else 0, _STRETCH)
    pieces = [stack.series[:, start : start + _STRETCH] for start in starts]
    turns = np.exp(2j * np.pi * np.outer(starts, lines) / size)
    heights = np.zeros((len(stack.series), len(lines)), dtype=complex)
    for piece, turn in zip(pieces, turns, strict=True):
        heights += (piece @ waves[: piece.shape[1]]).view(np.complex64) * turn
    heights *= np.where(2 * lines % size, 2, 1) / size
    for piece, turn in zip(pieces, turns, strict=True):
        piece -= (heights / turn).astype(np.complex64).view(np.float32) @ waves[: piece.shape[1]].T
