"""From a site's scores to the evidence that it sends."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fedgc.core.arrays import Indices, Mask, Matrix
from fedgc.diagnosis.upsets.boxes import chunks
from fedgc.diagnosis.upsets.evidence import LEADING, Evidence, timed
from fedgc.diagnosis.upsets.site.model import SiteNormal

# Beside a tag with news, one whose trouble is old counts for this share.
_OLD_TROUBLE = 0.1


class Scored(NamedTuple):
    """`scores` and `is_news` have a row for each tag, and one that pools them."""

    scores: Matrix
    is_news: Mask
    surprises: Matrix

    @classmethod
    def empty(cls, model: SiteNormal, rows: int) -> Self:
        scores = np.zeros((len(model.tags) + 1, rows), np.float32)
        shared = len(model.fit.shared) if model.fit else 0
        return cls(scores, np.zeros(scores.shape, bool), np.zeros((shared, rows), np.float32))


def shared_surprises(model: SiteNormal, surprise: Matrix) -> Matrix:
    return surprise[model.fit.shared] if model.fit else surprise[:0]


def evidence_of(
    model: SiteNormal, stamps: Indices, interval: float, is_dated: bool, known: Mask, scored: Scored
) -> Evidence:
    scores, is_news, surprises = scored
    news = (scores * is_news).max(axis=0)
    by_tag = scores[:-1] * np.where((news > 1) & ~is_news[:-1], np.float32(_OLD_TROUBLE), 1)
    leading: NDArray[Any] = np.empty((min(LEADING, len(by_tag)), len(known)), dtype=np.int16)
    for chunk in chunks(0, len(known)):
        leading[:, chunk] = np.argsort(-by_tag[:, chunk], axis=0, kind="stable")[:LEADING]
    return Evidence(
        process=model.process,
        sensors=list(model.tags),
        model=model.name,
        held_out=False,
        **timed(stamps, interval, is_dated),
        known=known.astype(np.int8),
        score=scores.max(axis=0),
        news=news,
        leading=leading,
        leading_scores=np.take_along_axis(by_tag, leading, axis=0),
        shared=model.fit.shared if model.fit else np.zeros(0, dtype=np.int64),
        surprises=surprises,
        warnings=[],
    )
