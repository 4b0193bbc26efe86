"""The sites' evidence on later rows, side by side on every time that any of them has."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from fedgc.core.arrays import Indices, Mask, Matrix, usual_gap
from fedgc.core.messages import FedGCError, listing
from fedgc.core.time_axis import united
from fedgc.diagnosis.upsets.evidence import LEADING, Notice, SiteScores, latest_of
from fedgc.diagnosis.upsets.server.model import ServerNormal

_BY_ROW = ("known", "score", "news", "leading", "leading_scores", "innovations")


@dataclass(frozen=True, kw_only=True)
class Gathered:
    """The sites' scores with the processes along their first axis, and zeros where one has none.

    `innovations` is (series, rows), and `owner` and `shared` give each series's process and tag.
    """

    stamps: Indices
    is_dated: bool
    sensors: dict[str, list[str]]
    owner: Indices
    shared: Indices
    known: Mask
    score: Matrix
    news: Matrix
    leading: Indices
    leading_scores: Matrix
    innovations: Matrix
    notices: list[Notice]
    dulled: list[str]
    left_out: list[str]
    zone: str | None = None

    def take(self, rows: slice | Mask) -> Self:
        arrays = {name: getattr(self, name)[..., rows].copy() for name in _BY_ROW}
        return replace(self, stamps=self.stamps[rows], **arrays)

    def count_readings(self) -> int:
        return int(self.known.sum())

    def shifted(self, by: int) -> Self:
        notices = [
            replace(x, start=x.start + by, end=None if x.end is None else x.end + by)
            for x in self.notices
        ]
        return replace(self, stamps=self.stamps + by, notices=notices)

    def contents(self) -> list[Matrix]:
        return [self.score]

    def after(self, earlier: Sequence[Self], interval: float) -> Self:
        """With the `earlier` rows too. Where both have a process's score, the earlier one stays."""
        parts = [*earlier, self]
        stamps, places = united([part.stamps for part in parts], interval)
        whole = _blank(len(self.known), len(self.owner), len(stamps))
        for part, place in zip(parts, places, strict=True):
            is_free = ~whole["known"][:, place]
            for name, values in whole.items():
                free = is_free[self.owner] if name == "innovations" else is_free
                free = free[:, None] if values.ndim == 3 else free
                values[..., place] = np.where(free, getattr(part, name), values[..., place])
        return replace(
            self,
            stamps=stamps,
            shared=np.max([part.shared for part in parts], axis=0),
            sensors={name: own for part in parts for name, own in part.sensors.items()},
            notices=latest_of([notice for part in parts for notice in part.notices]),
            **whole,
        )


def gather(model: ServerNormal, evidence: Sequence[SiteScores]) -> Gathered:
    """A process that sent nothing is told of, and keeps nobody else waiting."""
    _check_senders(model, evidence)
    own_stamps, names = [site.stamps for site in evidence], list(model.models)
    is_dated = evidence[0].is_dated
    stamps, places = united(own_stamps, interval_between(model, max(own_stamps, key=len), is_dated))
    owner, shared = model.spread.owner, np.zeros_like(model.spread.owner)
    arrays = _blank(len(names), len(owner), len(stamps))
    left_out = [warning for site in evidence for warning in site.warnings]
    for site, place in zip(evidence, places, strict=True):
        number = names.index(site.process)
        for name, values in ("known", site.known), ("score", site.score), ("news", site.fresh):
            arrays[name][number, place] = values
        for name in "leading", "leading_scores":
            arrays[name][number, : len(site.leading)][:, place] = getattr(site, name)
        arrays["innovations"][np.ix_(owner == number, place)] = site.innovations
        shared[owner == number] = site.shared
        if lacking := len(stamps) - len(place):
            left_out.append(
                f"{site.process}: its message lacks {lacking:,} of the {len(stamps):,} later rows. "
                "Trouble there goes unseen meanwhile."
            )
    if absent := [name for name in names if name not in {site.process for site in evidence}]:
        left_out.append(
            f"There is no message from {listing(absent)}. Trouble there goes unseen, or is put "
            "down to a process that it reaches. Combine again once the message has come."
        )
    return Gathered(
        stamps=stamps,
        is_dated=is_dated,
        sensors={site.process: site.sensors for site in evidence},
        owner=owner,
        shared=shared,
        notices=[notice for site in evidence for notice in site.notices],
        dulled=[f"{tag} ({site.process})" for site in evidence for tag in site.dulled],
        left_out=left_out,
        zone="UTC" if any(site.in_utc for site in evidence) else None,
        **arrays,
    )


def interval_between(model: ServerNormal, stamps: Indices, is_dated: bool) -> float:
    return (model.interval or usual_gap(stamps)) if is_dated else 1.0


def _blank(processes: int, series: int, rows: int) -> dict[str, Any]:
    return {
        "known": np.zeros((processes, rows), bool),
        "score": np.zeros((processes, rows), np.float32),
        "news": np.zeros((processes, rows), np.float32),
        "leading": np.zeros((processes, LEADING, rows), np.int16),
        "leading_scores": np.zeros((processes, LEADING, rows), np.float32),
        "innovations": np.zeros((series, rows), np.float32),
    }


def _check_senders(model: ServerNormal, evidence: Sequence[SiteScores]) -> None:
    senders = [site.process for site in evidence]
    if len(set(senders)) < len(senders) or not set(senders) <= model.models.keys():
        raise FedGCError(
            f"The model takes one message from each of {listing(model.models)}, and these are "
            f"from {listing(senders)}."
        )
    counts = np.bincount(model.spread.owner, minlength=len(model.models))
    sent = dict(zip(model.models, counts, strict=True))
    for site in evidence:
        if (site.model, len(site.shared)) != (model.models[site.process], sent[site.process]):
            raise FedGCError(
                f"{site.process} checked its rows against another model than the one that this "
                "plant was combined from. Use that model, or combine the new normal messages first."
            )
    undated = [site for site in evidence if not site.is_dated]
    if undated and not all(np.array_equal(x.stamps, undated[0].stamps) for x in evidence):
        rows = ", ".join(f"{site.process} has {len(site.score):,}" for site in evidence)
        raise FedGCError(
            f"{listing(site.process for site in undated)} has no clock, and the sites' rows or "
            f"gaps differ ({rows}), so they cannot be lined up. Give each site's files a time "
            "column, or exactly the same rows."
        )
