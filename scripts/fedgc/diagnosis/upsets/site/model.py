"""A site's model of its normal rows. It stays at the site."""

import hashlib
import json
from dataclasses import dataclass

import numpy as np

from fedgc.core.archives import require
from fedgc.core.arrays import Indices
from fedgc.diagnosis.upsets.evidence import numbers_one_of
from fedgc.diagnosis.upsets.site import channels
from fedgc.diagnosis.upsets.site.filters import (
    Filters,
)
from fedgc.reading.settings import ReadingSettings

_LONGEST_LAG = 1000


@dataclass(frozen=True)
class NormalTag:
    """
    Attributes
    ----------
    low, high : the range of 99% of the normal readings
    deviation : 0 if the tag never moved
    step : of its last decimal
    repeats : the longest run of repeated readings, with 0, 1, ... decimals, and last as they were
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
    """Of the tags that vary. `shared` numbers those whose surprises are sent."""

    filters: Filters
    scales: channels.ChannelScales
    shared: Indices


@dataclass(frozen=True)
class SiteNormal:
    """What stays with a site.

    Attributes
    ----------
    tags : those that vary come first
    fit : None if none varies
    reading : the settings that its files were read with, as JSON
    """

    process: str
    tags: dict[str, NormalTag]
    inputs: dict[str, NormalTag]
    seconds_between_rows: float | None
    fit: TagFit | None
    reading: str = "{}"

    def __post_init__(self) -> None:
        """It may have come from a damaged file."""
        tags, known = len(varying_ones(self.tags)), vars(ReadingSettings()).keys()
        require(json.loads(self.reading).keys() <= known, "it has an unknown setting")
        require(bool(tags) == (self.fit is not None), "its tags and its fit do not agree")
        if self.fit:
            _check_fit(self.fit, tags, len(varying_ones(self.inputs)))

    @property
    def name(self) -> str:
        """Tells this model from another, and nothing about it."""
        arrays = [self.fit.filters.surprise, self.fit.shared] if self.fit else []
        content = b"".join([repr(list(self.tags)).encode(), *(x.tobytes() for x in arrays)])
        return hashlib.sha256(content).hexdigest()[:16]


def varying_ones(tags: dict[str, NormalTag]) -> dict[str, NormalTag]:
    return {name: tag for name, tag in tags.items() if tag.deviation}


def _check_fit(fit: TagFit, tags: int, inputs: int) -> None:
    filters, scales, width = fit.filters, fit.scales, tags + inputs
    spans = len(filters.box_ends) + 1
    shapes = [
        (filters.box_ends, (spans - 1,)),
        (filters.surprise, (tags, spans * width + 1)),
        (filters.offset, (tags, width + 1)),
        (filters.precision, (width, width)),
        (filters.leverage, (spans * inputs + 1,) * 2),
        (scales.unit, (2, tags)),
        (scales.centre, (channels.COUNT, tags + 1)),
        (scales.spread, (channels.COUNT, tags + 1)),
        (fit.shared, (len(fit.shared),)),
    ]
    require(all(array.shape == shape for array, shape in shapes), "its arrays do not fit")
    require(numbers_one_of(fit.shared, tags), "it names an unknown tag")
    require(numbers_one_of(filters.box_ends, _LONGEST_LAG), "its lags are too long")
    divisors = scales.unit, scales.spread, np.diag(filters.precision)
    require(all(np.all(divisor > 0) for divisor in divisors), "a scale is not positive")
