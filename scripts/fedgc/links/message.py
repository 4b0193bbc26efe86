"""What a site sends to the server.

The message file. It comes from other people, so nothing in it is taken on trust.
"""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedgc.core.arrays import Indices, Matrix
from fedgc.core.codec import decoded, opened_archive, require, write_archive
from fedgc.core.messages import listing
from fedgc.core.time_axis import SegmentClock
from fedgc.settings import MOST_SENT, MOST_SERIES


@dataclass(frozen=True)
class Peak:
    """A period, in samples, at which a sensor or an input swings.

    Attributes
    ----------
    width : how far the period is uncertain, as a share of it
    height : the spectrum there, over that of the periods around
    share : of the column's variance at periods up to four times as long
    """

    column: str
    is_input: bool
    period: float
    width: float
    height: float
    share: float


@dataclass(frozen=True)
class Unsent:
    """What a message lacks: columns with too many holes, a count beyond its cap, and glitches.

    The last are rows of the message, by column.
    """

    incomplete: list[str] = field(default_factory=list)
    beyond_cap: int = 0
    glitches: dict[str, list[int]] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class InnovationMessage:
    """What one process's own past could not predict of its sensors.

    Attributes
    ----------
    sensors : the names of the columns that vary
    series : (order, rows) of unit variance: first innovations, the livelier ones first, then swings
    sensor_of : (order,) which sensor each series comes from
    swings : how many of the series are swings, which can drive but are never driven
    warm_up : the rows at the start of each segment that have no innovation, for want of a past
    input_share : of the sensors' variance, that the inputs alone explain
    reconstruction : sensor → its correlation with the best filter of the series, if measured
    file_bytes : the size of the file that it came in, if any
    """

    process: str
    sensors: list[str]
    series: NDArray[np.float16]
    clock: SegmentClock
    sensor_of: Indices
    swings: int
    warm_up: int
    input_share: float = 0.0
    file_bytes: int | None = None
    peaks: list[Peak] | None = None
    unsent: Unsent = field(default_factory=Unsent)
    in_utc: bool = False
    reconstruction: dict[str, float] | None = None

    @property
    def order(self) -> int:
        return len(self.series)


@dataclass(frozen=True, kw_only=True)
class StateMessage:
    """One process's states ``z = h + e``, and what is known of their noise e.

    Attributes
    ----------
    sensors : the names of the columns that vary
    states : (rows, order), with unit covariance before any noise is added for privacy
    noise : (lags, order, order), the autocovariances of e from lag 0
    noise_errors : (terms, lags, order, order); the error of `noise` is a sum of these, each times
        a standard normal. There are none if the sensors' noise could not be told from the states.
    loadings : (sensors, order), the correlations of sensors and states; zero if private
    added_variance : of the noise added for privacy, which `noise` includes
    charges_holds : whether that noise allows for held readings, as earlier releases' did not
    reconstruction : sensor → its correlation with the best filter of the series, if measured
    file_bytes : the size of the file that it came in, if any
    """

    process: str
    sensors: list[str]
    states: Matrix
    clock: SegmentClock
    noise: Matrix
    noise_errors: Matrix
    loadings: Matrix
    added_variance: float = 0.0
    epsilon: float | None = None
    delta: float | None = None
    file_bytes: int | None = None
    peaks: list[Peak] | None = None
    unsent: Unsent = field(default_factory=Unsent)
    in_utc: bool = False
    charges_holds: bool = False
    reconstruction: dict[str, float] | None = None

    @property
    def order(self) -> int:
        return self.states.shape[1]

    @property
    def knows_its_noise(self) -> bool:
        return len(self.noise_errors) > 0


Message = StateMessage | InnovationMessage


def glitch_notes(message: Message) -> Iterator[str]:
    """Every site has the inputs, so theirs is the same sentence at each."""
    step, time = message.clock.step, message.clock.time

    def place(row: int) -> str:
        if time is None:
            return f"row {step[row]:,} from 0"
        return f"{np.datetime64(int(time[row]), 'us').item()}{' UTC' * message.in_utc}"

    places: dict[str, list[str]] = {}
    for column, rows in message.unsent.glitches.items():
        more = f" and {len(rows) - 1} more" * (len(rows) > 1)
        owner = message.process if column in message.sensors else "Inputs"
        places.setdefault(owner, []).append(f"{column} at {place(rows[0])}{more}")
    for owner, own in places.items():
        yield (
            f"{owner}: lone readings far from their neighbours were left out of the links as "
            f"glitches: {listing(own)}. If they are real, a link that only they show is not seen."
        )


def blind_spots(message: Message) -> list[str]:
    """Why a link of this process could go unseen, each with its cure."""
    unsent, lines = message.unsent, []
    if unsent.incomplete:
        lines.append(
            f"{message.process}: {listing(unsent.incomplete)} had too few usable readings, so a "
            "link through that column cannot be seen. Fit on a period in which it has them."
        )
    if unsent.beyond_cap:
        total = len(message.sensors)
        lines.append(
            f"{message.process}: only {total - unsent.beyond_cap} of {total} sensors were sent, so "
            "links through the others may be missed. Raise max_states (fedgc site --max-states)."
        )
    return lines


KIND = "site message"
# Beyond any real message, and low enough that products of numbers and sums of counts stay in range.
_LARGEST_NUMBER = 1e30
_LARGEST_COUNT = 2**61
# Each array's kind of number, and its axes by name. Equal names must have equal lengths.
_CLOCK = {"segment_rows": ("i", "segments"), "segment_first_step": ("i", "segments")}
_TIMES = {"segment_times": ("i", "segments", "ends")}
_INNOVATIONS = {"series": ("f", "order", "rows"), "sensor_of": ("i", "order")}
_STATES = {
    "states": ("f", "rows", "order"),
    "noise": ("f", "lags", "order", "order"),
    "noise_errors": ("f", "terms", "lags", "order", "order"),
    "loadings": ("f", "sensors", "order"),
}
_PRIVACY = ("added_variance", "epsilon", "delta")
_COUNTS = ("swings", "warm_up")


def save_message(path: Path, message: Message) -> None:
    has_states = isinstance(message, StateMessage)
    keys = ("process", "sensors", *(_PRIVACY if has_states else _COUNTS))
    about = {"kind": f"fedgc {KIND}", **{key: getattr(message, key) for key in keys}}
    if message.peaks is not None:
        about["peaks"] = list(map(asdict, message.peaks))
    if message.in_utc:
        about["in_utc"] = True
    if isinstance(message, InnovationMessage) and message.input_share:
        about["input_share"] = message.input_share
    if isinstance(message, StateMessage) and message.charges_holds:
        about["charges_holds"] = True
    if message.reconstruction:
        about["reconstruction"] = message.reconstruction
    if message.unsent != Unsent():
        about["unsent"] = asdict(message.unsent)
    arrays = {name: getattr(message, name) for name in (_STATES if has_states else _INNOVATIONS)}
    arrays |= {"segment_rows": message.clock.rows, "segment_first_step": message.clock.first_step}
    if message.clock.span is not None:
        arrays["segment_times"] = message.clock.span
    write_archive(path, about, arrays)


def load_message(path: Path) -> Message:
    cure = "Ask its owner to make it again with fedgc site, and to send it unchanged."
    with opened_archive(path, KIND, cure) as (about, arrays):
        peaks = decoded(about.get("peaks"), list[Peak] | None, {})
        sizes = [
            x for peak in peaks or () for x in (peak.period, peak.width, peak.height, peak.share)
        ]
        require(
            all(1 / _LARGEST_NUMBER < x < _LARGEST_NUMBER for x in sizes), "a peak is not valid"
        )
        message, unsent = _message_of(about, arrays), decoded(about.get("unsent", {}), Unsent, {})
        rows = range(message.clock.rows.sum())
        are_rows = all(own and all(x in rows for x in own) for own in unsent.glitches.values())
        require(are_rows, "its glitches lie outside its rows")
        return replace(
            message,
            file_bytes=path.stat().st_size,
            peaks=peaks,
            unsent=unsent,
            in_utc=decoded(about.get("in_utc", False), bool, {}),
            reconstruction=checked_reconstruction(about),
        )


def checked_reconstruction(about: Any) -> dict[str, float] | None:
    found = decoded(about.get("reconstruction"), dict[str, float] | None, {})
    require(all(0 <= x <= 1 for x in (found or {}).values()), "a correlation is not valid")
    return found


def _message_of(about: Any, arrays: dict[str, Any]) -> Message:
    process, sensors = about["process"], about["sensors"]
    names = [process, *sensors]
    are_text = isinstance(sensors, list) and all(isinstance(name, str) for name in names)
    require(are_text and process and "".join(names).encode(), "its names are not text")
    layout = (_INNOVATIONS if "series" in arrays else _STATES) | _CLOCK
    rows = _check_arrays(arrays, layout | (_TIMES if "segment_times" in arrays else {}), sensors)
    clock = SegmentClock(
        arrays["segment_rows"], arrays["segment_first_step"], arrays.get("segment_times")
    )
    check_clock(clock, rows)
    return (_innovations if "series" in arrays else _states)(about, arrays, clock)


def _check_arrays(arrays: dict[str, Any], layout: dict[str, Any], sensors: list[str]) -> int:
    """The number of rows."""
    lengths = {"sensors": len(sensors), "ends": 2}
    for name, (kind, *axes) in layout.items():
        array = np.asarray(arrays[name])
        require(array.dtype.kind == kind, f"{name} holds the wrong kind of number")
        fits = array.ndim == len(axes) and all(
            lengths.setdefault(axis, length) == length
            for axis, length in zip(axes, array.shape, strict=True)
        )
        require(fits, f"the shape of {name}, {array.shape}, does not fit the rest")
        limit = _LARGEST_NUMBER if kind == "f" else _LARGEST_COUNT
        in_range = not array.size or -limit < float(array.min()) <= float(array.max()) < limit
        require(in_range, f"{name} holds a missing or huge value")
        if name != "series":
            arrays[name] = array.astype(float if kind == "f" else np.int64, copy=False)
    require(lengths.get("lags", 1) and lengths["rows"], "it is empty")
    require(
        lengths["order"] <= (MOST_SERIES if "states" in arrays else MOST_SENT),
        "it has too many series",
    )
    return lengths["rows"]


def check_clock(clock: SegmentClock, rows: int) -> None:
    require(
        np.all(clock.rows > 0) and sum(clock.rows.tolist()) == rows,
        "its segments do not add up to its rows",
    )
    if clock.span is not None:
        runs_forwards = np.diff(clock.span)[:, 0] >= clock.rows - 1
        require(runs_forwards.all(), "its clock stands still or runs backwards")


def _innovations(about: Any, arrays: dict[str, Any], clock: SegmentClock) -> InnovationMessage:
    series, sensor_of, sensors = arrays["series"], arrays["sensor_of"], about["sensors"]
    swings, warm_up = counts = [about[key] for key in _COUNTS]
    require(all(type(x) is int and 0 <= x < _LARGEST_COUNT for x in counts), "a count is not valid")
    require(series.dtype == np.float16, "series holds the wrong kind of number")
    innovations = sensor_of[: max(len(series) - swings, 0)].tolist()
    require(
        set(innovations) == set(sensor_of.tolist()) <= set(range(len(sensors)))
        and len(set(innovations)) + swings == len(series),
        "its series do not belong to its sensors",
    )
    sizes = [np.mean(np.square(each, dtype=np.float32)) for each in series]
    require(all(0 < size < 100 for size in sizes), "its series are not scaled to a variance of 1")
    input_share = decoded(about.get("input_share", 0), float, {})
    require(0 <= input_share <= 1, "input_share is no share")
    return InnovationMessage(
        process=about["process"],
        sensors=sensors,
        series=series,
        clock=clock,
        sensor_of=sensor_of,
        swings=swings,
        warm_up=warm_up,
        input_share=input_share,
    )


def _states(about: Any, arrays: dict[str, Any], clock: SegmentClock) -> StateMessage:
    privacy = {key: about[key] for key in _PRIVACY}
    for key, value in privacy.items():
        is_number = isinstance(value, int | float) and 0 <= value < _LARGEST_NUMBER
        require(is_number or (value is None and key != "added_variance"), f"{key} is not valid")
    numbers = {name: arrays[name] for name in _STATES}
    privacy["charges_holds"] = decoded(about.get("charges_holds", False), bool, {})
    message = StateMessage(
        process=about["process"], sensors=about["sensors"], clock=clock, **numbers, **privacy
    )
    require(message.order <= len(message.sensors), "it has too many states")
    if message.order:
        variance, noise = 1 + message.added_variance, message.noise
        size = math.sqrt(np.mean(message.states**2) / variance)
        require(size < 10, "its states are not scaled to a variance of 1")
        require(
            np.allclose(noise, noise.swapaxes(1, 2), atol=1e-6 * variance)
            and np.linalg.eigvalsh(noise[0])[0] > -1e-6 * variance,
            "its noise is not a covariance",
        )
    return message
