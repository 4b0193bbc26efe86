"""A site's model of its normal rows. It stays at the site."""

import hashlib
import json
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fedgc.core.arrays import Indices, Mask, Matrix, Vector
from fedgc.core.codec import require
from fedgc.monitor import format_2
from fedgc.monitor.detectors import Channel
from fedgc.monitor.limits import Limits
from fedgc.monitor.messages import numbers_one_of
from fedgc.monitor.residuals import Filters
from fedgc.settings import ReadingSettings

# Far above any fit's, so that it only stops a damaged file from asking for a huge past.
_LONGEST_LAG = 1000


@dataclass(frozen=True, kw_only=True)
class NormalTag:
    """
    Attributes
    ----------
    low, high : the range of 99% of the normal readings
    deviation : 0 if the tag never moved
    step : of its last decimal
    repeats : the usual run of repeated readings, with 0, 1, ... decimals, and last as they were
    """

    mean: float
    deviation: float
    low: float
    high: float
    step: float
    repeats: list[int]

    def __post_init__(self) -> None:
        require(
            self.repeats and self.deviation >= 0 and np.isfinite(self.mean), "a tag is not valid"
        )


@dataclass(frozen=True)
class TagFit:
    """Of the tags that vary. `shared` numbers those whose innovations are sent."""

    filters: Filters
    shared: Indices
    scales: format_2.ChannelScales | None = None


@dataclass(frozen=True, kw_only=True)
class Acceptance:
    """More rows that are normal, as the room that their like gets.

    Attributes
    ----------
    room : (channels, tags + 1) how many times each limit is raised
    leads : (tags,) the tags that showed those rows most
    bounds : (2, tags) the readings between which rows are like them
    levels : (2, tags) their lowest and highest reading
    """

    room: Matrix
    leads: Mask
    bounds: Matrix
    levels: Matrix


@dataclass(frozen=True, kw_only=True)
class SiteNormal:
    """What stays with a site.

    Attributes
    ----------
    tags : those that vary come first
    fit : None if none varies
    reading, decisions : the settings that its files were read with, and what reading decided
    limits : None in format 2, whose `fit` has scales instead
    """

    process: str
    tags: dict[str, NormalTag]
    inputs: dict[str, NormalTag]
    seconds_between_rows: float | None
    fit: TagFit | None
    reading: str = "{}"
    decisions: str = "{}"
    limits: Limits | None = None
    accepted: list[Acceptance] = field(default_factory=list)
    unwatched: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        """It may have come from a damaged file."""
        known = vars(ReadingSettings()).keys()
        require(self.conventions["settings"].keys() <= known, "it has an unknown setting")
        require(bool(self.varying) == (self.fit is not None), "its tags and its fit do not agree")
        shapes = _shapes_of_limits(self.limits, self.accepted, len(self.tags), self.varying)
        if self.fit:
            shapes += _shapes_of_fit(self.fit, self.varying, len(varying_ones(self.inputs)))
            require(bool(self.limits) != bool(self.fit.scales), "it has no limits")
        require(all(array.shape == shape for array, shape in shapes), "its arrays do not fit")
        if self.fit:
            _check_fit(self.fit, self.varying, self.unit)

    @property
    def name(self) -> str:
        """Tells this model from another, and nothing about it. Accepting rows keeps it."""
        arrays = [self.fit.filters.innovation, self.fit.shared] if self.fit else []
        arrays += [self.limits.weight, self.limits.median] if self.limits else []
        content = b"".join([repr(list(self.tags)).encode(), *(x.tobytes() for x in arrays)])
        return hashlib.sha256(content).hexdigest()[:16]

    @property
    def conventions(self) -> dict[str, Any]:
        return json.loads(self.decisions) | {"settings": json.loads(self.reading)}

    @property
    def varying(self) -> int:
        return len(varying_ones(self.tags))

    @property
    def unit(self) -> Matrix:
        """(2, varying) the robust deviation of each innovation and offset."""
        scales = self.limits or (self.fit and self.fit.scales)
        return scales.unit if scales else np.ones((2, 0))

    def each(self, attribute: str) -> Vector:
        """(tags, 1)"""
        return np.array([getattr(tag, attribute) for tag in self.tags.values()], float)[:, None]


def varying_ones(tags: dict[str, NormalTag]) -> dict[str, NormalTag]:
    return {name: tag for name, tag in tags.items() if tag.deviation}


Shapes = list[tuple[Any, tuple[int, ...]]]


def _shapes_of_limits(
    limits: Limits | None, accepted: list[Acceptance], tags: int, varying: int
) -> Shapes:
    by_channel, shapes = (len(Channel), tags + 1), Shapes()
    if limits:
        shapes += [(limits.centre, by_channel), (limits.weight, by_channel)]
        shapes += [(limits.extremes, (2, tags)), (limits.levels, (2, tags))]
        shapes += [(limits.unit, (2, varying)), (limits.median, (tags,))]
    for each in accepted:
        shapes += [(each.room, by_channel), (each.leads, (tags,))]
        shapes += [(each.bounds, (2, tags)), (each.levels, (2, tags))]
    return shapes


def _shapes_of_fit(fit: TagFit, tags: int, inputs: int) -> Shapes:
    filters, width, spans = fit.filters, tags + inputs, len(fit.filters.window_ends) + 1
    shapes: Shapes = [
        (filters.window_ends, (spans - 1,)),
        (filters.innovation, (tags, spans * width + 1)),
        (filters.offset, (tags, width + 1)),
        (filters.precision, (width, width)),
        (filters.leverage, (spans * inputs + 1,) * 2),
        (fit.shared, (len(fit.shared),)),
    ]
    if scales := fit.scales:
        shapes += [(x, (format_2.CHANNELS, tags + 1)) for x in (scales.centre, scales.spread)]
        shapes.append((scales.unit, (2, tags)))
    return shapes


def _check_fit(fit: TagFit, tags: int, unit: Matrix) -> None:
    require(numbers_one_of(fit.shared, tags), "it names an unknown tag")
    require(numbers_one_of(fit.filters.window_ends, _LONGEST_LAG), "its lags are too long")
    divisors = unit, np.diag(fit.filters.precision), fit.scales.spread if fit.scales else 1
    require(all(np.all(divisor > 0) for divisor in divisors), "a scale is not positive")
