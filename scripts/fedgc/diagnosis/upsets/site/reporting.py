"""From a site's scores to the evidence that it sends."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedgc.core.arrays import Indices, Matrix, Vector
from fedgc.diagnosis.upsets.boxes import chunks
from fedgc.diagnosis.upsets.evidence import HIGHEST_USUAL_SCORE, Evidence
from fedgc.diagnosis.upsets.site.doubt import rounding_steps
from fedgc.diagnosis.upsets.site.model import SiteNormal, TagFit
from fedgc.diagnosis.upsets.site.rows import SiteRows

_LEADING = 3
_MOVED_SCORE = HIGHEST_USUAL_SCORE + 2


class Scored(NamedTuple):
    """`scores` has a row for each tag that varies, and one that pools them."""

    known: Indices
    scores: Matrix
    surprises: Matrix


def unscored(rows: SiteRows, tags: int, shared: int) -> Scored:
    count = int(rows.clock.rows.sum())
    scores, surprises = (np.zeros((size, count), np.float32) for size in (tags + 1, shared))
    return Scored(np.zeros(count, np.int8), scores, surprises)


def shared_surprises(fit: TagFit, found: Matrix) -> Matrix:
    return found[0, fit.shared] / fit.scales.unit[0, fit.shared, None]


def evidence_of(
    model: SiteNormal, rows: SiteRows, scored: Scored, held_out: bool, warnings: list[str]
) -> Evidence:
    scores, count = scored.scores.clip(0, HIGHEST_USUAL_SCORE), len(scored.known)
    moved = [
        _MOVED_SCORE * _has_moved(rows.tags[name], tag.mean)
        if name in rows.tags
        else np.zeros(count)
        for name, tag in model.tags.items()
        if not tag.deviation
    ]
    by_tag = np.vstack([scores[:-1], *moved], dtype=np.float32)
    score = np.maximum(by_tag.max(axis=0, initial=0), scores[-1])
    leading: NDArray[Any] = np.empty((min(_LEADING, len(by_tag)), count), dtype=np.int16)
    for chunk in chunks(0, count):
        leading[:, chunk] = np.argsort(-by_tag[:, chunk], axis=0, kind="stable")[:_LEADING]
    return Evidence(
        process=model.process,
        sensors=list(model.tags),
        model=model.name,
        held_out=held_out,
        clock=rows.clock,
        known=scored.known,
        score=score * scored.known,
        leading=leading,
        leading_scores=np.take_along_axis(by_tag, leading, axis=0),
        shared=model.fit.shared if model.fit else np.zeros(0, dtype=np.int64),
        surprises=scored.surprises,
        warnings=warnings,
    )


def _has_moved(readings: Vector, value: float) -> Vector:
    """A constant may come back with fewer decimals, or in single precision."""
    step = rounding_steps(readings, 0.0)
    return np.abs(readings - value) > np.where(step < 1, step / 2, 0) + 1e-6 * abs(value)
