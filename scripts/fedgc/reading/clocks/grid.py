"""The even instants at which the record has its rows."""

from dataclasses import dataclass

import numpy as np

from fedgc.core.arrays import Indices
from fedgc.reading import limits
from fedgc.reading.clocks.units import read_duration, spell_duration, usual_interval
from fedgc.reading.notes import Source

# A silence this many times longer than the usual ones is an outage, even if tags log on change.
_OUTAGE = 20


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
    interval: float
    native_interval: float


def build_grid(logged: Indices, busiest: Indices, columns: int, source: Source) -> Grid:
    """`logged` has every instant in the files, and `busiest` those of the tag logged most often."""
    settings, notes = source.settings, source.notes
    resample = settings.resample and read_duration(settings.resample, "reading.resample")
    native, base = _native_sampling(logged, busiest)
    interval = resample or native
    if resample or base is None:
        if not resample:
            notes.warnings.append(
                f"The sampling is uneven, so each tag's latest value was taken every "
                f"{spell_duration(interval)}. Set reading.resample to choose the interval."
            )
        step = np.unique(-((logged[0] - logged) // round(interval)))
        time = logged[0] + step * round(interval)
        step, time = step[time <= logged[-1]], time[time <= logged[-1]]
    else:
        if len(base) < len(logged):
            notes.decisions.append(
                "The tags are logged at different instants. Each row has their latest values at "
                "an instant of the tag that is logged most often."
            )
        step = _steps(base, interval)
        is_last = np.diff(step, append=step[-1] + 1) > 0
        step, time = step[is_last], base[is_last]
    return Grid(*_bridged(time, step, settings.max_hold, columns), interval, native)


def is_steady(time: Indices) -> bool:
    """Whether the instants come at one interval, apart from holes."""
    is_usual = np.abs(np.diff(time) / usual_interval(time) - 1) < 0.4
    return len(is_usual) >= 10 and bool(is_usual.mean() > 0.8)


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


def _keeps_to(time: Indices, interval: float) -> bool:
    if not len(ratios := np.diff(time) / interval):
        return True
    is_off = np.abs(ratios - np.rint(ratios)) > 0.4
    # Instants that share a row must be close together, not a run of short gaps.
    starts = np.flatnonzero(np.diff(_steps(time, interval), prepend=-1))
    spans = time[np.append(starts[1:], len(time)) - 1] - time[starts]
    return bool(is_off.mean() < 0.02 and (spans > 0.4 * interval).mean() < 0.02)


def _bridged(time: Indices, step: Indices, max_hold: int, columns: int) -> tuple[Indices, Indices]:
    """With rows put into the silences that a held value might cover."""
    jumps = np.diff(step, append=step[-1] + 1)
    if (jumps == 1).all():
        return time, step
    counts = np.where(jumps <= max(max_hold + 1, _OUTAGE * np.quantile(jumps, 0.9)), jumps, 1)
    cure = "Set reading.resample to a longer interval."
    limits.CELLS.check("The record", int(counts.sum()) * columns, cure)
    within = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    spacing = np.diff(time, append=time[-1]) // jumps
    time, step, spacing = np.repeat([time, step, spacing], counts, axis=1)
    return time + within * spacing, step + within
