"""The model behind a step response: ``A(q) y = B(q) u + (1 - c/q) e``, with orders from the data.

White noise on the target's sensor is a moving average in the equation's error. Least squares
(ARX, c = 0) takes it for faster dynamics, and so misjudges both the delay and the gain.

How one reading answers a step in another, with its 95% band.

Which of a source's sensors drives a target sensor, judged on the readings themselves.

A sensor's innovation also reaches its neighbours, so messages alone may name one of those.

Each link's pairs of tags, with what the record adds to the server's word.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fedgc.core.arrays import Indices, Matrix, Vector
from fedgc.core.codec import require
from fedgc.core.compiled import compiled
from fedgc.core.messages import mapped, progress
from fedgc.core.regression import (
    NEGLIGIBLE,
    LagWindow,
    affordable_lags,
    regress,
    residual_weights,
    rows_since_break,
    window_moments,
    windows_in,
)
from fedgc.links.findings import Findings
from fedgc.links.prewhiten import window_ends_up_to, without_glitches
from fedgc.reading.record import Record

SOURCE, TARGET = 0, 1
# What a regressor must gain, in χ² units. The delay must be sure; the shape may have one to spare.
_PRICE_OF_DELAY, _PRICE_OF_SHAPE = 8.0, 3.0
# Values of c, closer towards 1, where the fit is most sensitive. So few steps are then needed.
_FIRST_GUESSES = (0, 0.45, 0.75, 0.9, 0.97)
_NEWTON_STEPS = 2
# The orders are chosen on this many rows. The estimate takes all.
_ENOUGH_ROWS = 20_000


@dataclass(frozen=True)
class ArmaxModel:
    delay: int
    own: list[LagWindow]
    driving: list[LagWindow]
    c: float
    cost: float


@dataclass(frozen=True)
class Regression:
    """
    Attributes
    ----------
    sums : (columns, time + 1) the running sums of the source, the target and what is held still
    rows : those that have the past for every lag window
    ends : of the windows that cover a column's memory
    given : the windows that are in every model
    """

    sums: Matrix
    rows: Indices
    ends: Indices
    given: list[LagWindow]

    def chosen(self, delays: range) -> ArmaxModel:
        """The best delay, and then the best orders for it."""
        parts = np.array_split(self.rows, 20)
        part = np.concatenate([rows[: _ENOUGH_ROWS // len(parts)] for rows in parts])
        few = replace(self, rows=part)
        rough = few._refined(few._best(delays, _FIRST_GUESSES, _PRICE_OF_DELAY))
        delay = few._best(delays, [rough.c], _PRICE_OF_DELAY).delay if rough.c else rough.delay
        return few._refined(few._best([delay], sorted({0, rough.c}), _PRICE_OF_SHAPE))

    def estimate(self, model: ArmaxModel) -> tuple[Vector, Matrix]:
        """The own and driving slopes, and White's covariance of them."""
        slopes, inverse, design, errors = self._newton_step(model)
        wanted, (rows, terms) = len(model.own) + len(model.driving), design.shape
        influence = design @ inverse[:, :wanted] * errors[:, None]
        return slopes[:wanted], influence.T @ influence * rows / (rows - terms)

    def _newton_step(self, model: ArmaxModel) -> tuple[Vector, Matrix, Matrix, Vector]:
        """The slopes and last the step in c, their inverse Gram matrix, its design, the errors."""
        windows = [*model.own, *model.driving, *self.given, (TARGET, 0, 0)]
        values = self._filtered(self._values(windows), model.c)
        gram, target = values.T @ values, values[:, -1].copy()
        errors = values @ residual_weights(gram, len(gram) - 1)
        # The derivative of the prediction by c takes the target's place.
        before = np.roll(errors, 1) * self._follows[:, None] * bool(model.c)
        values[:, -1:] = -self._filtered(before, model.c)
        gram[-1] = gram[:, -1] = values[:, -1] @ values
        inverse = regress(gram + NEGLIGIBLE * np.diag(np.diag(gram)), np.eye(len(gram)))
        return inverse @ (target @ values), inverse, values, errors[:, 0]

    def _refined(self, model: ArmaxModel) -> ArmaxModel:
        for _ in range(_NEWTON_STEPS if model.c else 0):
            # At most half-way to 1, where a full step would overshoot.
            c = min(model.c + self._newton_step(model)[0][-1], (1 + model.c) / 2)
            model = replace(model, c=max(float(c), 0))
        return model

    def _best(self, delays: Sequence[int], guesses: Sequence[float], price: float) -> ArmaxModel:
        own, last = windows_in(TARGET, self.ends), delays[-1]
        driving = [(SOURCE, k, k) for k in delays[:-1]] + windows_in(SOURCE, self.ends, last - 1)
        values = self._values([*self.given, *own, *driving, (TARGET, 0, 0)])
        grams = []
        for c in guesses:
            gram = (filtered := self._filtered(values, c)).T @ filtered / len(self.rows)
            weights = residual_weights(gram, len(self.given))
            grams.append(
                weights.T @ gram @ weights
                + NEGLIGIBLE * np.diag(np.diag(gram)[len(self.given) :] + 1)
            )
        models, size = [], len(self.ends)
        for order in range(1, len(own) + 1):
            # One Cholesky factor holds the fits on the first one, two, ... of the source's windows.
            used = np.array(
                [[*range(order), *(len(own) + i + np.arange(size)), -1] for i in range(len(delays))]
            )
            lower = np.linalg.cholesky(np.array(grams)[:, used[:, :, None], used[:, None]])
            left = np.cumsum(lower[..., -1, :order:-1] ** 2, axis=-1)[..., ::-1]
            terms = order + np.arange(size) + np.sign(guesses)[:, None, None]
            costs = len(self.rows) * np.log(left) + price * terms
            guess, first, more = np.unravel_index(costs.argmin(), costs.shape)
            taken = driving[first : first + more + 1]
            models.append(
                ArmaxModel(delays[first], own[:order], taken, guesses[guess], costs.min())
            )
        return min(models, key=lambda model: model.cost)

    def _values(self, windows: Sequence[LagWindow]) -> Matrix:
        return _window_sums(self.sums, self.rows, np.array(windows))

    def _filtered(self, values: Matrix, c: float) -> Matrix:
        """Through ``1 / (1 - c/q)``, afresh after each break."""
        return _recursion(values, c * self._follows) if c else values

    @cached_property
    def _follows(self) -> Vector:
        return 1.0 * (np.diff(self.rows, prepend=-2) == 1)


@compiled
def _window_sums(sums: Matrix, rows: Indices, windows: Indices) -> Matrix:
    values = np.empty((len(rows), len(windows)))
    for t in range(len(rows)):
        for i in range(len(windows)):
            column, near, far = windows[i, 0], windows[i, 1], windows[i, 2]
            values[t, i] = sums[column, rows[t] + 1 - near] - sums[column, rows[t] - far]
    return values


@compiled
def _recursion(values: Matrix, poles: Vector) -> Matrix:
    filtered, state = np.empty(values.shape), np.zeros(values.shape[1])
    for t in range(len(values)):
        for i in range(len(state)):
            state[i] = values[t, i] + poles[t] * state[i]
            filtered[t, i] = state[i]
    return filtered


# A reading that is held still, and the first lag at which it may act.
Held = tuple[Vector, int]

# As in the site's own filter. A short record gets fewer lags and drivers, or it would fit noise.
_LONGEST_MEMORY = 48
_ROWS_PER_LAG = 24
_ROWS_PER_REGRESSOR = 8
# A narrow search is quick, and moves on if its best delay lies at an edge.
_DELAY_MARGIN, _MOST_MOVES = 4, 3
# A tag that integrates never settles, and far out its response is only extrapolation.
_LONGEST_RESPONSE = 500
# Ten of them lie beyond each edge of the 95% band.
_DRAWS = 400
# As a share of the peak, within the 2-5% that is customary for a settling time.
_SETTLED = 0.03
# The share of the band's width by which a gain may fall short of the peak.
_UNNOTICED = 0.02


@dataclass(frozen=True)
class StepResponse:
    """`band` is (3, samples): the estimate and its 95% interval, from the step's own sample on."""

    delay: int
    peak: int
    band: Matrix

    def __post_init__(self) -> None:
        is_band = self.band.ndim == 2 and len(self.band) == 3
        require(is_band and 0 <= self.peak < self.band.shape[1], "a step response is misshapen")

    @property
    def gain(self) -> Vector:
        return self.band[:, self.peak]


def step_response(
    source: Vector, target: Vector, others: Sequence[Held], depth: Indices, lag: int
) -> StepResponse | None:
    """The response, which starts near `lag`. There is none if too few rows reach that far back."""
    clock = np.ones(len(target)), np.arange(len(target)) / len(target)
    sums = np.cumsum(np.pad([source, target, *clock, *(x for x, _ in others)], [(0, 0), (1, 0)]), 1)
    model = None
    for _ in range(_MOST_MOVES):
        delays = range(max(lag - _DELAY_MARGIN, 1), lag + _DELAY_MARGIN + 1)
        if not (room := _regression(sums, [first for _, first in others], depth, delays[-1])):
            break
        regression, model = room, room.chosen(delays)
        if (lag := model.delay) == 1 or lag in delays[1:-1]:
            break
    if model is None:
        return None
    slopes, covariance = regression.estimate(model)
    variances, directions = np.linalg.eigh(covariance)
    # Of exactly unit covariance, or the one seed's luck would narrow every band alike.
    shocks = np.linalg.qr(np.random.default_rng(0).standard_normal((_DRAWS // 2, len(slopes)))).Q
    shocks = np.vstack([shocks, -shocks]) * np.sqrt(len(shocks))
    draws = np.vstack([slopes, slopes + shocks * np.sqrt(np.abs(variances)) @ directions.T])
    own, driving = np.hsplit(draws, [len(model.own)])
    length = min(_LONGEST_RESPONSE, len(regression.rows) // 10) + lag
    responses = _simulated(driving @ _taps(model.driving), own @ _taps(model.own), length)
    return _with_peak(lag, np.vstack([responses[0], np.quantile(responses[1:], [0.025, 0.975], 0)]))


def _regression(sums: Matrix, firsts: list[int], depth: Indices, longest: int) -> Regression | None:
    reach = max([longest, *firsts]) - 1
    if np.count_nonzero(depth > reach) < _ROWS_PER_LAG:
        return None
    memory = affordable_lags(np.maximum(depth - reach, 0), _LONGEST_MEMORY, _ROWS_PER_LAG)
    rows, ends = np.flatnonzero(depth >= reach + memory), window_ends_up_to(memory)
    firsts = firsts[: len(rows) // (4 * _ROWS_PER_REGRESSOR * len(ends))]
    given = [
        window for i, first in enumerate(firsts, 4) for window in windows_in(i, ends, first - 1)
    ]
    return Regression(sums, rows, ends, [*given, (2, 0, 0), (3, 0, 0)])


def _taps(windows: list[LagWindow]) -> Matrix:
    """(windows, lags): each lag window's weights on the lags from 1 on."""
    _, near, far = np.transpose(windows)[..., None]
    lags = np.arange(1, far.max() + 1)
    return 1.0 * ((near <= lags) & (lags <= far))


@compiled
def _simulated(of_source: Matrix, of_target: Matrix, length: int) -> Matrix:
    """(draws, samples). An unstable draw is capped, to stay finite."""
    responses = np.zeros((len(of_source), length + 1))
    for draw in range(len(responses)):
        drive = 0.0
        for t in range(1, length + 1):
            if t <= of_source.shape[1]:
                drive += of_source[draw, t - 1]
            total = drive
            for lag in range(min(t, of_target.shape[1])):
                total += of_target[draw, lag] * responses[draw, t - 1 - lag]
            responses[draw, t] = min(max(total, -1e12), 1e12)
    return responses


def _with_peak(delay: int, band: Matrix) -> StepResponse:
    """The peak of the surest swing: a controlled tag's tail is all noise, however large."""
    estimate, low, high = band
    at_least, swing = np.maximum(low, -high), np.cumsum(np.diff(np.sign(estimate), prepend=0) != 0)
    merit = np.abs(estimate) / (high - low + 1e-300)
    if at_least.max() > 0:
        merit = np.abs(estimate) * (at_least > 0) * (swing == swing[at_least.argmax()])
    peak = int(merit.argmax())
    size = abs(estimate[peak])
    moving = np.flatnonzero(np.abs(estimate - estimate[-1]) > _SETTLED * size)
    reached = int(np.argmax(np.abs(estimate) >= (1 - _SETTLED) * size))
    shown = int(1.3 * max(moving.max(initial=0), reached, delay)) + 5
    if peak >= shown:
        # A response that only creeps on has peaked once the rest is lost in the band.
        rest = np.abs(estimate[shown - 1 :] - estimate[peak])
        peak = shown - 1 + int(np.argmax(rest <= _UNNOTICED * (high - low)[peak]))
    return StepResponse(delay, peak, band[:, : max(shown, peak + 1)])


# Only the closest sensors can be mistaken for each other, and the fit is made for every pair.
_MOST_NEIGHBOURS = 12
_MOST_RIVALS = 8
# In lags. With much less, the target's own memory would be put down to a source.
_OWN_PAST = 16
# Fewer would let the given readings fit the target by chance.
_ROWS_PER_SOURCE_REGRESSOR = 8
# A χ² with a p-value of about 1e-4, since it is the best of many sensors and delays.
_ENOUGH_EVIDENCE = 15


def closest(values: Matrix, reading: Vector, most: int) -> Indices:
    """The columns whose changes from row to row go most with a reading's."""
    stride = 1 + len(values) // 20_000
    steps, own = (x[1::stride] - x[:-1:stride] for x in (values, reading))
    likeness = np.abs(own @ steps) / (np.linalg.norm(steps, axis=0) + 1e-12)
    return np.argsort(-likeness, kind="stable")[:most]


def true_source(
    sources: Matrix,
    named: int,
    delays: range,
    target: Vector,
    neighbours: Matrix,
    others: Sequence[Held],
    depth: Indices,
) -> tuple[int, int] | None:
    """The sensor like the `named` one, and the one of the `delays`, that best predict `target`.

    The target's own process, `neighbours`, and its `others` drivers are conditioned on. There is
    no answer if they leave nothing to explain.
    """
    # Each reading is moved up to its first lag, so that a long delay needs no long window.
    depth = np.maximum(depth + 1 - max([delays[0], *(first for _, first in others)]), 0)
    if np.count_nonzero(depth) < _ROWS_PER_SOURCE_REGRESSOR * len(delays):
        return None
    lags = affordable_lags(
        depth, max(len(delays), min(delays[-1], _OWN_PAST)), _ROWS_PER_SOURCE_REGRESSOR
    )
    ends, rows = window_ends_up_to(lags), int(np.count_nonzero(depth >= lags))
    room = min(max(rows // (_ROWS_PER_SOURCE_REGRESSOR * len(ends)), 1), _MOST_NEIGHBOURS)
    moved = [np.roll(reading, first - 1) for reading, first in others[:room]]
    known = np.column_stack([neighbours[:, closest(neighbours, target, room)], *moved])
    rivals, width = closest(sources, sources[:, named], _MOST_RIVALS), known.shape[1]
    tried = [(i, k) for i in range(len(rivals)) for k in range(1, min(len(delays), lags) + 1)]
    candidates = np.roll(sources[:, rivals], delays[0] - 1, axis=0)
    values = np.column_stack([known, candidates, np.ones(len(target)), target])
    given = [window for column in range(width) for window in windows_in(column, ends)]
    given.append((values.shape[1] - 2, 0, 0))
    windows = [*given, *((width + i, k, k) for i, k in tried), (values.shape[1] - 1, 0, 0)]
    moments = window_moments(values, depth, windows)
    weights = residual_weights(moments, len(given))
    left = weights.T @ moments @ weights + 1e-12 * np.eye(len(tried) + 1)
    evidence = rows * left[-1, :-1] ** 2 / (np.diag(left)[:-1] * left[-1, -1])
    rival, lag = tried[int(evidence.argmax())]
    return (int(rivals[rival]), delays[lag - 1]) if evidence.max() > _ENOUGH_EVIDENCE else None


# Each other driver adds a set of lag windows to the fit, and widens the gain's interval.
_MOST_HELD_STILL = 6
# The server's delay is rough, but a much wider search could settle on another path's.
_LAG_MARGIN, _WIDEST_MARGIN = 4, 16


@dataclass(frozen=True)
class TagEffect:
    """`response` is in the files' units. There is none without the record, or for a swing."""

    source: str
    source_sensor: str
    target: str
    target_sensor: str
    strength: float
    q_value: float
    delay: int
    is_linear: bool
    is_firm: bool
    response: StepResponse | None = None


def from_messages(findings: Findings) -> list[TagEffect]:
    """Those of the firm links first, with Benjamini and Bogomolov's q-values for a second stage."""
    found = [link for link in findings.links if link.detected]
    tested = sum(link.status != "untestable" for link in findings.links)
    return [
        TagEffect(
            link.source,
            pair.source_sensor,
            link.target,
            pair.target_sensor,
            pair.strength,
            q_value,
            pair.lag,
            pair.is_linear,
            link.grade == "firm",
        )
        for link in sorted(found, key=lambda link: (link.grade != "firm", -link.strength))
        for pair in link.tags
        if (q_value := max(link.q_value, pair.p_value * tested / len(found))) < findings.fdr
        and pair.source_sensor
        and pair.target_sensor
    ]


def from_record(findings: Findings, record: Record) -> list[TagEffect]:
    readings, sent, effects = _Readings(record), from_messages(findings), list[TagEffect]()
    scales = {(link.source, link.target): link.scale for link in findings.links}
    for i, effect in enumerate(progress(sent, "naming tags", unit="pair")):
        later = [x for x in sent[i:] if x.source != effect.source]
        scale = scales[effect.source, effect.target]
        if refined := readings.with_true_source(effect, effects, later, scale):
            effects.append(refined)
    return mapped(lambda x: readings.with_response(x, effects), effects, "gains", unit="pair")


class _Readings:
    def __init__(self, record: Record) -> None:
        self.record = replace(record, values=without_glitches(record.values)[0])
        self.depth = rows_since_break(record.segment)
        inputs = (without_glitches(x[:, None])[0][:, 0] for x in record.inputs.values())
        self.inputs = [((x - x.mean()) / x.std(), 0) for x in inputs if np.ptp(x)]

    def with_true_source(
        self, effect: TagEffect, earlier: list[TagEffect], later: list[TagEffect], scale: int
    ) -> TagEffect | None:
        """None if the link's stronger pairs account for this one."""
        same_link = [x for x in earlier if (x.source, x.target) == (effect.source, effect.target)]
        taken = [x for x in same_link if x.target_sensor == effect.target_sensor]
        rivals = [x for x in earlier + later if x.source != effect.source]
        names, sources = self.record.processes[effect.source], self.record.of_process(effect.source)
        named = names.index(effect.source_sensor)
        if not effect.is_linear:
            # A switch's square, or a skewed flow's, may only be standing in for the reading.
            sources, names, named = sources[:, [named]] ** [1, 2], [effect.source_sensor], 0
        # The server tries long delays more sparsely, and sees them in whole means.
        margin = max(_LAG_MARGIN, scale, min(effect.delay // 4, _WIDEST_MARGIN))
        found = true_source(
            sources,
            named,
            range(max(effect.delay - margin, 1), effect.delay + margin + 1),
            self.record.column(effect.target, effect.target_sensor)[0],
            self.record.of_process(effect.target),
            self._held(taken + _other_drivers(effect, rivals)),
            self.depth,
        )
        if not effect.is_linear and (found is None or found[0]):
            return effect
        if found is None or names[found[0]] in (x.source_sensor for x in taken):
            return None if same_link else effect
        return replace(effect, source_sensor=names[found[0]], delay=found[1], is_linear=True)

    def with_response(self, effect: TagEffect, effects: list[TagEffect]) -> TagEffect:
        """The inputs and the process's other firm drivers are held still."""
        ends = (effect.source, effect.source_sensor), (effect.target, effect.target_sensor)
        others = [*self._held(_other_drivers(effect, effects)), *self.inputs]
        (source, source_unit), (target, target_unit) = (self.record.column(*tag) for tag in ends)
        response = effect.is_linear and step_response(
            source, target, others, self.depth, effect.delay
        )
        if not response:
            return effect
        band = response.band * target_unit / source_unit
        # A response that may be none has no start to speak of.
        delay = response.delay if response.gain[1] * response.gain[2] > 0 else effect.delay
        return replace(effect, delay=delay, response=replace(response, band=band))

    def _held(self, drivers: list[TagEffect]) -> list[Held]:
        """From a little before each one's delay, which may be late by that much."""
        return [
            (self.record.column(x.source, x.source_sensor)[0], max(x.delay - 2, 1)) for x in drivers
        ]


def _other_drivers(effect: TagEffect, effects: list[TagEffect]) -> list[TagEffect]:
    """One firm pair for each other sensor that drives the process, those of its sensor first."""
    firm = [x for x in effects if x.is_firm and x.target == effect.target]
    drivers = {(effect.source, effect.source_sensor): effect}
    for x in sorted(firm, key=lambda x: x.target_sensor != effect.target_sensor):
        drivers.setdefault((x.source, x.source_sensor), x)
    return list(drivers.values())[1 : 1 + _MOST_HELD_STILL]
