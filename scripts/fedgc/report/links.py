"""The changes and oscillations in words, and each link's course over time and frequency.

Each firm link's step response, and its two tags' trends where the link shows best.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedgc.core.arrays import Matrix, Vector
from fedgc.core.messages import duration, listed, percent
from fedgc.core.regression import rows_since_break
from fedgc.links.changes import Change, Dynamics, Spectrum
from fedgc.links.findings import Findings
from fedgc.links.gains import TagEffect
from fedgc.links.oscillations import Oscillation
from fedgc.reading.record import Record

# These keep a large plant's page light. The tables have every link.
_MOST_SHOWN = 24
_POINTS = 200
_VERBS = {"stronger": "grew stronger", "weaker": "grew weaker", "reversed": "changed its sign"}
# Round periods for the axis: in seconds where there is a clock, and else in samples.
_ROUND_TIMES = {1: "1 s", 10: "10 s", 60: "1 min", 600: "10 min", 3600: "1 h", 21_600: "6 h"}
_ROUND_TIMES |= {86_400: "1 day", 604_800: "1 week", 2_592_000: "30 days"}


@dataclass(frozen=True)
class StrengthChart:
    """
    Attributes
    ----------
    over_time : (3, points), the strength and its band
    change_at : where the change lies, as a share of the width
    by_period : (points,) the strength, from the shortest period to the longest, on a log scale
    ticks : round periods by their share of the width
    """

    name: str
    over_time: Matrix
    change_at: float | None
    by_period: Vector | None
    ticks: dict[float, str]


@dataclass(frozen=True)
class DynamicsSection:
    changes: list[str]
    no_change: str
    oscillations: list[str]
    courses: list[StrengthChart]
    ends: list[str]


def dynamics_section(
    dynamics: Dynamics, findings: Findings, seconds_each: float | None
) -> DynamicsSection:
    timeline, spectra = dynamics.timeline, {(x.source, x.target): x for x in dynamics.spectra}
    firm = {(x.source, x.target): x.strength for x in findings.links if x.grade == "firm"}
    shown = [
        x
        for x in timeline.changes
        if x.course is not None and (x.changed or (x.source, x.target) in firm)
    ]
    found = {(x.source, x.target) for x in findings.links if x.detected}
    shown.sort(key=lambda x: (not x.changed, -firm.get((x.source, x.target), 0)))
    no_change = (
        "No link differs between the two periods."
        if timeline.is_named
        else "No link changed during the record."
    )
    if any(x.grade == "firm" and (x.lag or 0) > findings.max_lag for x in findings.links):
        no_change += f" Delays beyond {duration(findings.max_lag, seconds_each)} were not checked."
    return DynamicsSection(
        [_change(x, dynamics, (x.source, x.target) in found) for x in shown if x.changed],
        no_change if len(timeline.bounds) else "The record is too short to look for changes.",
        [_oscillation(cycle, seconds_each) for cycle in dynamics.cycles],
        [
            _course(x, spectra.get((x.source, x.target)), dynamics, seconds_each)
            for x in shown[:_MOST_SHOWN]
        ],
        [_moment(dynamics, row) for row in timeline.bounds.ravel()[[0, -1]]] if shown else [],
    )


def _moment(dynamics: Dynamics, row: int | None) -> str:
    (label,) = dynamics.labels([row])
    return str(label.floor("s")) if dynamics.timeline.has_clock else f"row {label:,}"


def _change(change: Change, dynamics: Dynamics, is_found: bool) -> str:
    when = (
        "between the two periods"
        if dynamics.timeline.is_named
        else f"around {_moment(dynamics, change.when)}"
    )
    name = f"{change.source} → {change.target}"
    went = f"went from {percent(change.strength_before)} to {percent(change.strength_after)}"
    if is_found:
        return f"{name} {_VERBS.get(change.kind, change.kind)} {when}: its strength {went}."
    return (
        f"{name} is no link over the whole record, but may be one in a part: its strength {went} "
        f"{when}. A fit of each part alone would settle it."
    )


def _oscillation(cycle: Oscillation, seconds_each: float | None) -> str:
    period = duration(float(f"{cycle.period:.3g}"), seconds_each)
    tags = f" ({', '.join(cycle.sensors)})" * bool(cycle.sensors)
    where = f"Every {period}, in {listed(cycle.processes)}{tags}"
    if cycle.grade == "firm":
        return f"{where}. It starts in {cycle.source}."
    return (
        f"{where}. It may start in {cycle.source}: {cycle.note}."
        if cycle.source
        else f"{where}: {cycle.note}."
    )


def _course(
    change: Change, spectrum: Spectrum | None, dynamics: Dynamics, seconds_each: float | None
) -> StrengthChart:
    assert change.course is not None
    bounds, name = dynamics.timeline.bounds, f"{change.source} → {change.target}"
    moments = np.linspace(bounds[0, 0], bounds[-1, 1], _POINTS)
    over_time = change.course[np.searchsorted(bounds[1:, 0], moments, side="right")].T
    change_at = None if change.when is None else float((change.when - moments[0]) / np.ptp(moments))
    if spectrum is None:
        return StrengthChart(name, over_time, change_at, None, {})
    periods = 2 / (spectrum.frequencies[:-1] + spectrum.frequencies[1:])[::-1]
    scale = np.log(periods)
    measure = np.interp(np.linspace(scale[0], scale[-1], _POINTS), scale, spectrum.measure[::-1])
    round_periods = {10.0**power: f"{10**power:,}" for power in range(1, 8)}
    if seconds_each:
        round_periods = {seconds / seconds_each: label for seconds, label in _ROUND_TIMES.items()}
    ticks = {
        float((np.log(period) - scale[0]) / np.ptp(scale)): label
        for period, label in round_periods.items()
        if periods[0] <= period <= periods[-1]
    }
    return StrengthChart(name, over_time, change_at, -np.expm1(-measure), ticks)


# It keeps a large plant's page light. tags.csv has every link.
_MOST_PANELS = 24
# In rows. Fewer show too few movements to compare, and in more the delay cannot be seen.
_SHORTEST, _LONGEST = 80, 500


@dataclass(frozen=True)
class Trends:
    """`source` and `target` are in the files' units, from their lowest value in the stretch."""

    source: Vector
    target: Vector
    start: str


def panels(effects: Sequence[TagEffect], record: Record) -> list[tuple[TagEffect, Trends]]:
    strongest: dict[tuple[str, str], TagEffect] = {}
    for effect in (effect for effect in effects if effect.is_firm):
        strongest.setdefault((effect.source, effect.target), effect)
    return [(effect, _trends(effect, record)) for effect in list(strongest.values())[:_MOST_PANELS]]


def _trends(effect: TagEffect, record: Record) -> Trends:
    """The stretch in which the target follows most closely what the source makes of it."""
    source, source_unit = record.column(effect.source, effect.source_sensor)
    target, target_unit = record.column(effect.target, effect.target_sensor)
    steps = (
        np.abs(effect.response.band[0])
        if effect.response
        else np.arange(effect.delay + 1) // effect.delay
    )
    rise = int(np.argmax(steps >= steps.max() / 2))
    impulse = np.diff(effect.response.band[0] if effect.response else steps, prepend=0)[
        : 2 * rise + 1
    ]
    expected = np.convolve(source if effect.is_linear else source**2, impulse)[: len(source)]
    depth = rows_since_break(record.segment)
    length = min(int(np.clip(10 * rise, _SHORTEST, _LONGEST)), int(depth.max()) + 1)
    margin = length // 4

    def spread(one: Vector, other: Vector) -> Vector:
        """The covariance over the middle of each stretch."""
        sums = np.pad(np.cumsum([one, other, one * other], axis=1), [(0, 0), (1, 0)])
        sums, middle = sums[:, margin : sums.shape[1] - margin], length - 2 * margin
        means = (sums[:, middle:] - sums[:, :-middle]) / middle
        return means[2] - means[0] * means[1]

    shared = np.abs(spread(expected, target)) / np.sqrt(np.maximum(spread(target, target), 1e-6))
    shared *= spread(source, source) > 1e-6
    start = int(np.where(depth[length - 1 :] >= length - 1, shared, -1).argmax())
    source, target = source[start : start + length], target[start : start + length]
    moment = (
        f"row {start + 1:,}" if record.time is None else str(record.time[start].astype("M8[s]"))
    )
    return Trends(
        source_unit * (source - source.min()),
        target_unit * (target - target.min()),
        moment.replace("T", " "),
    )
