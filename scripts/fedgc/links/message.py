"""What a site sends to the server."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from fedgc.core.arrays import Indices, Matrix
from fedgc.core.messages import listing
from fedgc.core.time_axis import SegmentClock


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
