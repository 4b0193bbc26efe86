"""Learning a process's normal rows."""

from itertools import pairwise

import numpy as np

from fedgc.core.arrays import Vector
from fedgc.core.lagged_moments import block_edges, rows_since_break
from fedgc.diagnosis.upsets.evidence import Evidence
from fedgc.diagnosis.upsets.site import channels
from fedgc.diagnosis.upsets.site.doubt import rounding_steps
from fedgc.diagnosis.upsets.site.filters import (
    affordable_boxes,
    fit_filters,
    residuals,
    term_sums,
)
from fedgc.diagnosis.upsets.site.model import NormalTag, SiteNormal, TagFit, varying_ones
from fedgc.diagnosis.upsets.site.reporting import Scored, evidence_of, shared_surprises, unscored
from fedgc.diagnosis.upsets.site.rows import SiteRows
from fedgc.diagnosis.upsets.site.sticking import (
    held_out_stuck_score,
    longest_repeats,
    repeats,
)

_FOLDS = 5
_NORMAL_RANGE = 0.005, 0.995


@np.errstate(over="ignore")
def learn_site(rows: SiteRows, most_shared: int) -> tuple[SiteNormal, Evidence]:
    """Learn from normal rows without holes. Up to `most_shared` tags' surprises leave the site."""
    described = {name: _described(x) for name, x in rows.tags.items() if not _is_counter(x)}
    inputs = {name: _described(x) for name, x in rows.inputs.items()}
    fit, scored = None, unscored(rows, tags=0, shared=0)
    if varying := varying_ones(described):
        fit, scored = _cross_fit(rows, varying, varying_ones(inputs), most_shared)
    seconds = rows.clock.interval and rows.clock.interval / 1e6
    model = SiteNormal(rows.process, varying | described, inputs, seconds, fit)
    return model, evidence_of(model, rows, scored, held_out=True, warnings=[])


def _cross_fit(
    rows: SiteRows, tags: dict[str, NormalTag], inputs: dict[str, NormalTag], most_shared: int
) -> tuple[TagFit, Scored]:
    """The fit to all rows, and each fold scored by a fit to the others.

    Only rows with their whole past count, or a record full of breaks would look too calm.
    """
    given = [*map(rows.tags.__getitem__, tags), *map(rows.inputs.__getitem__, inputs)]
    columns = np.empty((len(given), len(given[0])), dtype=np.float32)
    for column, readings, tag in zip(
        columns, given, [*tags.values(), *inputs.values()], strict=True
    ):
        column[:] = (readings - tag.mean) / tag.deviation
    depth = rows_since_break(rows.clock.segment)
    ends = affordable_boxes(depth, len(columns))
    used = np.flatnonzero(is_used := depth >= ends[-1])
    folds = [slice(*bounds) for bounds in pairwise(block_edges(len(used), _FOLDS))]
    spans = [slice(used[fold.start], used[fold.stop - 1] + 1) for fold in folds]
    sums = [term_sums(columns, ends, span, is_used) for span in spans]
    total = np.sum(sums, axis=0)
    found = np.empty((2, len(tags), len(used)), dtype=np.float32)
    for own, fold, span in zip(sums, folds, spans, strict=True):
        others = fit_filters(total - own, ends, len(tags))
        found[..., fold] = residuals(others, columns, span)[..., is_used[span]]
    scales, scores = channels.held_out_scores(found, folds)
    for score, readings in zip(scores[:-1], given, strict=False):
        np.maximum(score, held_out_stuck_score(repeats(readings)[used], folds), out=score)
    filters = fit_filters(total, ends, len(tags))
    # A tag that the site predicts well has little to pass on, and little left to explain.
    predictability = np.diag(filters.surprise[:, -len(columns) :])
    fit = TagFit(filters, scales, np.sort(np.argsort(predictability)[:most_shared]))
    scored = unscored(rows, len(tags), len(fit.shared))
    scored.known[used], scored.scores[:, used] = 1, scores
    scored.surprises[:, used] = shared_surprises(fit, found)
    return fit, scored


def _described(readings: Vector) -> NormalTag:
    low, high = np.quantile(readings, _NORMAL_RANGE).tolist()
    size = float(np.abs(readings).max())
    if np.ptp(readings) <= 4 * np.spacing(size):
        return NormalTag(float(readings[0]), 0.0, low, high, 0.0, [len(readings)])
    # Scaling first keeps the squares of very large and very small readings in range.
    deviation = float(np.std(readings / size)) * size
    return NormalTag(
        mean=float(np.mean(readings / size)) * size,
        deviation=deviation,
        low=low,
        high=high,
        step=float(rounding_steps(readings, deviation)[-1]),
        repeats=longest_repeats(readings),
    )


def _is_counter(readings: Vector) -> bool:
    """A totaliser never comes back to its normal range."""
    moves = np.diff(readings)
    return bool(np.count_nonzero(moves) >= 10 and moves.min() >= 0)
