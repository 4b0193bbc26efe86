"""The sites' offers, and the plan that follows from them: which rows, series and lags are summed.

With more sums than rows, the rows can be solved for. The plan therefore keeps to a rule: a site's
series × (2 lags + 1) ≤ rows / 10, and all series × lags ≤ rows / 4.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from fedgc.core.arrays import Indices, Mask
from fedgc.core.codec import require
from fedgc.core.messages import FedGCError, listing
from fedgc.core.time_axis import Aligned, SegmentClock, align, without_clocks
from fedgc.exchange.protocol import check_public_key, digest
from fedgc.links.message import InnovationMessage, check_clock
from fedgc.links.regressors import padded_rows, warm_rows
from fedgc.settings import MOST_SERIES, EdgeSettings

# The rule's two ratios. They rest on attempts to rebuild rows from sums, and on no proof.
_ROWS_PER_SITE_SUM, _ROWS_PER_SUM = 10, 4
# Most links begin within this many samples, so from here on series are cut, and not lags.
_FEWEST_LAGS = 12
# What one series needs at those lags. With fewer rows, each is too large a part of any sum.
_FEWEST_ROWS = 250
# Bartlett's variance wants long memory, but a short record must not send its whole spectrum.
_MEMORY_LAGS, _ROWS_PER_MEMORY_LAG = 400, 20
# Beyond any record that can be read, so that a damaged offer cannot exhaust the memory.
_MOST_ROWS = 100_000_000
# The cipher takes under 2 GiB at once.
_MOST_BYTES = 2_000_000_000


@dataclass(frozen=True, kw_only=True)
class Offer:
    """What the analyst and every other site learn of a site. The three lists are its clock.

    Of its `series`, the last `swings` are swings. See `InnovationMessage`.
    """

    process: str
    public_key: str
    series: int
    swings: int
    warm_up: int
    segment_rows: list[int]
    segment_first_step: list[int]
    segment_times: list[list[int]] | None

    def __post_init__(self) -> None:
        require(self.process.strip(), "its process has no name")
        check_public_key(self.public_key)
        require(0 <= self.swings < self.series <= MOST_SERIES, "its series are not valid")
        clock, rows = self.clock, sum(self.segment_rows)
        is_whole = len(clock.first_step) == len(clock.rows) and (
            clock.span is None or clock.span.shape == (len(clock.rows), 2)
        )
        require(is_whole and 0 < rows <= _MOST_ROWS, "its clock is not valid")
        check_clock(clock, rows)

    @classmethod
    def of_message(cls, message: InnovationMessage, public_key: str) -> Self:
        clock = message.clock
        return cls(
            process=message.process,
            public_key=public_key,
            series=message.order,
            swings=message.swings,
            warm_up=message.warm_up,
            segment_rows=clock.rows.tolist(),
            segment_first_step=clock.first_step.tolist(),
            segment_times=None if clock.span is None else clock.span.tolist(),
        )

    @property
    def clock(self) -> SegmentClock:
        parts = (self.segment_rows, self.segment_first_step, self.segment_times)
        return SegmentClock(*(np.array(part, dtype=np.int64) for part in parts if part is not None))


@dataclass(frozen=True, kw_only=True)
class Plan:
    """
    Attributes
    ----------
    rows, lags, series : what is summed; the last by process, counted from its first series
    max_lag, wanted_lags : what the analyst asked for, and what the record allows without the rule
    offers : in the order of their names, which decides who is first in a pair
    """

    rows: int
    lags: int
    series: dict[str, int]
    max_lag: int | None
    wanted_lags: int
    analyst_key: str
    offers: list[Offer]

    def __post_init__(self) -> None:
        require([*self.series] == [x.process for x in self.offers], "its sites do not match")
        check_public_key(self.analyst_key)

    @cached_property
    def digest(self) -> str:
        """Of the content, so that a mail program may change the file's line ends."""
        return digest(json.dumps(asdict(self), sort_keys=True).encode())

    @cached_property
    def shared(self) -> tuple[Aligned, Indices]:
        return _shared(self.offers)

    @property
    def memory(self) -> int:
        """The longest lag of each series' own autocovariance."""
        return min(_MEMORY_LAGS, self.rows // _ROWS_PER_MEMORY_LAG)

    def offer_of(self, process: str) -> Offer:
        return self.offers[[*self.series].index(process)]

    def innovations(self, process: str) -> int:
        offer = self.offer_of(process)
        return min(offer.series - offer.swings, self.series[process])

    def costs(self, process: str) -> Iterator[str]:
        """What the rule keeps this process's links from showing."""
        cure = "A longer record, or fewer series (fedgc site --max-states), would allow more."
        if self.lags < self.wanted_lags:
            yield (
                f"To keep the rows hidden, delays were searched up to {self.lags} samples and not "
                f"{self.wanted_lags}, so a longer one may be missed. {cure}"
            )
        if (kept := self.series[process]) < (offer := self.offer_of(process)).series:
            lost = offer.series - offer.swings - self.innovations(process)
            missed = f"through {lost} of its sensors" if lost else "that are not linear"
            yield (
                f"{process}: to keep the rows hidden, only {kept} of {offer.series} series were "
                f"used, so links {missed} may be missed. A longer record would allow more."
            )

    @property
    def warnings(self) -> list[str]:
        costs = (line for process in self.series for line in self.costs(process))
        aligned = self.shared[0]
        return [*aligned.offsets, *aligned.warnings, *dict.fromkeys(costs)]


def planned(offers: Sequence[Offer], analyst_key: str, max_lag: int | None = None) -> Plan:
    """The same offers give the same plan, so each site can check the one that it gets."""
    EdgeSettings(max_lag=max_lag)
    offers = sorted(offers, key=lambda offer: offer.process)
    names = [offer.process for offer in offers]
    if len(names) < 2 or len(set(names)) < len(names):
        raise FedGCError(f"A plan needs one offer each of two or more sites, not {listing(names)}.")
    if len({analyst_key, *(offer.public_key for offer in offers)}) <= len(offers):
        raise FedGCError("Two parties have the same key. Each site must make its own offer.")
    aligned, rows = _shared(offers)
    if not len(rows):
        raise FedGCError("The sites share no row that has enough of a past. Use a longer record.")
    is_row, wanted = padded_rows(aligned, rows, max_lag)
    lags, series = wanted, {offer.process: offer.series for offer in offers}
    while (needed := _rows_needed([*series.values()], lags)) > (summed := _summed(is_row, lags)):
        if lags > _FEWEST_LAGS:
            lags -= 1
        elif series[widest := max(series, key=series.__getitem__)] > 1:
            series[widest] -= 1
        else:
            raise FedGCError(
                f"The record is too short to seal: its sums would give the rows away. The sites "
                f"share {summed:,} rows with an unbroken past of {lags}, and even one series each "
                f"needs {needed:,}. Use a longer record, or between many gaps a lower --max-lag."
            )
    # Four bytes for each value and for its square, once for each other site.
    if 8 * len(is_row) * max(series.values()) * (len(offers) - 1) > _MOST_BYTES:
        raise FedGCError(
            "A sealed file would exceed 2 GB. Offer fewer series (fedgc site --max-states), or "
            "fewer rows (--set resample=...)."
        )
    return Plan(
        rows=len(rows),
        lags=lags,
        series=series,
        max_lag=max_lag,
        wanted_lags=wanted,
        analyst_key=analyst_key,
        offers=offers,
    )


def _shared(offers: Sequence[Offer]) -> tuple[Aligned, Indices]:
    clocks = [(offer.process, offer.clock) for offer in offers]
    notes, aligned = without_clocks(clocks), align(dict(clocks))
    return replace(aligned, warnings=[*notes, *aligned.warnings]), warm_rows(offers, aligned)


def _rows_needed(series: Sequence[int], lags: int) -> int:
    per_site = _ROWS_PER_SITE_SUM * max(series) * (2 * lags + 1)
    return max(per_site, _ROWS_PER_SUM * sum(series) * lags, _FEWEST_ROWS)


def _summed(is_row: Mask, lags: int) -> int:
    """The rows in a sum at the longest lag. Between many gaps, they are far fewer than all."""
    return int(np.count_nonzero(is_row[lags:] & is_row[:-lags]))
