"""The even instants at which the record has its rows."""

from dataclasses import dataclass

import numpy as np

from fedgc.core.arrays import Indices
from fedgc.core.time_axis import distinct_times, read_duration, spell_duration, usual_interval
from fedgc.reading import limits
from fedgc.reading.notes import DataSource

# A silence this many times longer than the usual ones is an outage, even if tags log on change.
_OUTAGE = 20
# Fewer equal gaps in succession could be holes that fell evenly by chance.
_GAPS_ON_END = 10


@dataclass(frozen=True)
class Pace:
    """How the rows were placed. Models store these fields by name.

    Attributes
    ----------
    rows_at : the instants of "all" tags, those of the "leader", or even ones at a "phase"
    phase : microseconds past the whole intervals since 1970
    silence : the most intervals without a reading that are no outage
    """

    interval: float
    rows_at: str
    phase: int
    silence: float


@dataclass(frozen=True)
class Grid:
    """Instants that are one `interval` apart, except across outages.

    Attributes
    ----------
    time : (rows,) the files' own instants where those are even enough
    step : (rows,) intervals since the first row
    native_interval : the files' own, which differs from `interval` after resampling
    """

    time: Indices
    step: Indices
    pace: Pace
    native_interval: float

    @property
    def interval(self) -> float:
        return self.pace.interval


def build_grid(logged: Indices, busiest: Indices, columns: int, source: DataSource) -> Grid:
    """`logged` has every instant in the files, and `busiest` those of the tag logged most often."""
    settings, notes = source.settings, source.notes
    resample = settings.resample and read_duration(settings.resample, "reading.resample")
    paced = thinned(busiest, usual_interval(busiest))
    if not resample and len(paced) < len(busiest) and is_steady(paced):
        logged, busiest = without_extras(logged, busiest, paced, source), paced
    native, base = _native_sampling(logged, busiest)
    interval = resample or native
    if not resample:
        _warn_of_another_interval(busiest, interval, source)
    if resample or base is None:
        if not resample:
            notes.warnings.append(
                f"The sampling is uneven, so each tag's latest value was taken every "
                f"{spell_duration(interval)}. Set reading.resample to choose the interval."
            )
        time = _covering(logged[:1], logged, interval)
    else:
        if len(time := base) < len(logged):
            notes.decisions.append(
                "The tags are logged at different instants. Each row has their latest values at "
                "an instant of the tag that is logged most often."
            )
    time, step = _rows(time, interval)
    jumps = np.diff(step, append=step[-1] + 1)
    silence = max(settings.max_hold + 1, _OUTAGE * float(np.quantile(jumps, 0.9)))
    rows_at = "phase" if resample or base is None else "all" if base is logged else "leader"
    pace = Pace(interval, rows_at, int(time[-1] % round(interval)), silence)
    return Grid(*_bridged(time, step, silence, columns), pace, native)


def continued_grid(anchors: Indices, logged: Indices, pace: Pace, columns: int) -> Grid:
    """Rows at the `anchors`, and at the same pace wherever else something is `logged`.

    A row depends on no instant after it.
    """
    if not len(anchors):
        anchors = logged[:1] + (pace.phase - logged[0]) % round(pace.interval)
    time = _covering(anchors, logged, pace.interval)
    time, step = _rows(time if len(time) else anchors, pace.interval)
    return Grid(*_bridged(time, step, pace.silence, columns), pace, pace.interval)


def thinned(time: Indices, interval: float, from_span: float = 0.6) -> Indices:
    """One instant an interval where they come faster, for over `from_span` intervals on end."""
    step = _steps(time, interval)
    if (np.diff(step) > 0).all():
        return time
    first, last = time[np.searchsorted(step, step)], time[np.searchsorted(step, step, "right") - 1]
    # A tenth of an interval allows for jitter.
    is_due = np.diff(step + (time - first + interval / 10) // interval, prepend=-1) != 0
    return time[is_due | (time == first) | (last - first <= from_span * interval)]


def without_extras(
    logged: Indices, all_own: Indices, paced: Indices, source: DataSource
) -> Indices:
    """`logged` without those of one tag's instants that are not among its `paced` ones."""
    if len(extras := np.setdiff1d(all_own, paced)):
        source.warn_of_loss(
            f"the interval changes. {len(extras):,} of {len(all_own):,} times lie between the rows "
            f"that are {spell_duration(usual_interval(paced))} apart, and were left out. To use "
            "them, export that stretch alone."
        )
    return np.setdiff1d(logged, extras) if len(extras) else logged


def is_steady(time: Indices) -> bool:
    """Whether the instants come at one interval, apart from holes."""
    is_usual = np.abs(np.diff(time) / usual_interval(time) - 1) < 0.4
    return len(is_usual) >= 10 and bool(is_usual.mean() > 0.8)


def _warn_of_another_interval(time: Indices, interval: float, source: DataSource) -> None:
    """Equal gaps on end are no holes and no jitter, but a logger that was set differently."""
    gaps = np.diff(time)[: (len(time) - 1) // _GAPS_ON_END * _GAPS_ON_END].reshape(-1, _GAPS_ON_END)
    usual = np.median(gaps, axis=1)
    others = usual[(np.ptp(gaps, axis=1) < usual / 5) & (np.abs(usual / interval - 1) > 0.15)]
    if len(others):
        short, long = map(spell_duration, sorted([interval, others.max()]))
        source.warn(
            f"the interval changes between {short} and {long}, and a lag of one row is not the "
            f"same time throughout. Set reading.resample to {long}, or choose one stretch."
        )


def _native_sampling(logged: Indices, busiest: Indices) -> tuple[float, Indices | None]:
    """The files' interval, and the instants that keep to it; None if the sampling is uneven."""
    if is_steady(busiest):
        interval = _refined(busiest, usual_interval(busiest))
        options = [(interval, logged), (interval, busiest)]
    else:
        gaps, counts = np.unique(np.diff(logged), return_counts=True)
        commonest = float(gaps[counts.argmax()]) if counts.max(initial=0) > len(logged) / 10 else 0
        options = [(_refined(logged, i), logged) for i in (usual_interval(busiest), commonest) if i]
    for interval, time in options:
        if _keeps_to(time, interval):
            return interval, time
    return float(f"{usual_interval(busiest):.2g}"), None


def _refined(time: Indices, interval: float) -> float:
    """Jitter averages out of the gaps near the interval, and leaves a round number."""
    gaps = np.diff(time)
    near = gaps[np.abs(gaps / interval - 1) < 0.4]
    if not len(near) or (interval % 1000 == 0 and (near == interval).mean() > 0.5):
        return interval
    return float(f"{near.mean():.3g}")


def _steps(time: Indices, interval: float) -> Indices:
    """Counting gap by gap, so that a clock may drift or restart out of phase."""
    return np.cumsum(np.rint(np.diff(time, prepend=time[0]) / interval), dtype=np.int64)


def _rows(time: Indices, interval: float) -> tuple[Indices, Indices]:
    """Each row's instant and step. Instants that lie close together share a row."""
    step = _steps(time, interval)
    is_last = np.diff(step, append=step[-1] + 1) > 0
    return time[is_last], step[is_last]


def _covering(anchors: Indices, logged: Indices, interval: float) -> Indices:
    """The anchors, and whole intervals after them for the instants that none follows closely."""
    place = np.searchsorted(anchors, logged)
    before = anchors[(place - 1).clip(min=0)]
    due = before - (before - logged) // round(interval) * round(interval)
    is_needed = np.append(anchors, np.iinfo(np.int64).max)[place] > due + round(interval / 2)
    time = distinct_times([anchors, due[is_needed]])
    return time[time <= logged[-1]]


def _keeps_to(time: Indices, interval: float) -> bool:
    if not len(ratios := np.diff(time) / interval):
        return True
    is_off = np.abs(ratios - np.rint(ratios)) > 0.4
    # Instants that share a row must be close together, not a run of short gaps.
    starts = np.flatnonzero(np.diff(_steps(time, interval), prepend=-1))
    spans = time[np.append(starts[1:], len(time)) - 1] - time[starts]
    is_close = (spans > 0.4 * interval).mean() < 0.02 and spans.max() < 2 * interval
    return bool(is_off.mean() < 0.02 and is_close)


def _bridged(time: Indices, step: Indices, silence: float, columns: int) -> tuple[Indices, Indices]:
    """With rows put into the silences that a held value might cover."""
    jumps = np.diff(step, append=step[-1] + 1)
    if (jumps == 1).all():
        return time, step
    counts = np.where(jumps <= silence, jumps, 1)
    cure = "Set reading.resample to a longer interval."
    limits.CELLS.check("The record", int(counts.sum()) * columns, cure)
    within = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    spacing = np.diff(time, append=time[-1]) // jumps
    time, step, spacing = np.repeat([time, step, spacing], counts, axis=1)
    return time + within * spacing, step + within
