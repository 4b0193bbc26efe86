"""Learning a process's normal rows, and checking later ones against them."""

import hashlib
import json
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from fedgc.core.archives import require
from fedgc.core.arrays import Indices, Matrix, Vector
from fedgc.core.errors import FedGCError
from fedgc.core.lagged_moments import block_edges, rows_since_break
from fedgc.diagnosis.upsets.evidence import HIGHEST_USUAL_SCORE, Evidence, numbers_one_of
from fedgc.diagnosis.upsets.site import channels
from fedgc.diagnosis.upsets.site.doubt import estimate_in_place, rounding_steps
from fedgc.diagnosis.upsets.site.filters import (
    Filters,
    affordable_boxes,
    fit_filters,
    residuals,
    term_sums,
)
from fedgc.diagnosis.upsets.site.rows import SiteRows
from fedgc.diagnosis.upsets.site.sticking import (
    HELD_ROWS,
    longest_repeats,
    repeats,
    stuck_score,
    usual_repeats,
)
from fedgc.links.message import SegmentClock
from fedgc.reading.notes import listing
from fedgc.reading.settings import ReadingSettings

_FOLDS = 5
_LONGEST_LAG = 1000
_LEADING = 3
_MOVED_SCORE = HIGHEST_USUAL_SCORE + 2
_NORMAL_RANGE = 0.005, 0.995
# Of a tag's deviation. Its square must stay within single precision.
_FARTHEST = 1e6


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
        tags, known = len(_varying(self.tags)), vars(ReadingSettings()).keys()
        require(json.loads(self.reading).keys() <= known, "it has an unknown setting")
        require(
            all(tag.repeats and tag.deviation >= 0 for tag in self.tags.values()),
            "a tag is not valid",
        )
        require(bool(tags) == (self.fit is not None), "its tags and its fit do not agree")
        if fit := self.fit:
            width, boxes = tags + len(_varying(self.inputs)), len(fit.filters.box_ends)
            shapes = [x.shape for x in (*vars(fit.filters).values(), *vars(fit.scales).values())]
            expected = [
                (boxes,),
                (tags, (boxes + 1) * width + 1),
                (tags, width + 1),
                (width, width),
            ]
            expected += [
                ((boxes + 1) * (width - tags) + 1,) * 2,
                (2, tags),
                *[(channels.COUNT, tags + 1)] * 2,
            ]
            require(
                shapes == expected and numbers_one_of(fit.shared, tags), "its arrays do not fit"
            )
            require(numbers_one_of(fit.filters.box_ends, _LONGEST_LAG), "its lags are too long")

    @property
    def name(self) -> str:
        """Tells this model from another, and nothing about it."""
        arrays = [self.fit.filters.surprise, self.fit.shared] if self.fit else []
        content = b"".join([repr(list(self.tags)).encode(), *(x.tobytes() for x in arrays)])
        return hashlib.sha256(content).hexdigest()[:16]


def learn_site(rows: SiteRows, most_shared: int) -> tuple[SiteNormal, Evidence]:
    """Learn from normal rows without holes. Up to `most_shared` tags' surprises leave the site."""
    count = int(rows.clock.rows.sum())
    described = {name: _described(x) for name, x in rows.tags.items() if not _is_counter(x)}
    varying = {name: tag for name, tag in described.items() if tag.deviation}
    inputs = {name: _described(x) for name, x in rows.inputs.items()}
    fit, scores, surprises = (
        _cross_fit(rows, varying, _varying(inputs), most_shared)
        if varying
        else (None, np.zeros((1, count)), np.zeros((0, count)))
    )
    seconds = rows.clock.interval and rows.clock.interval / 1e6
    model = SiteNormal(rows.process, varying | described, inputs, seconds, fit)
    return model, _evidence(model, rows, scores, surprises, held_out=True)


def check_site(model: SiteNormal, rows: SiteRows) -> Evidence:
    """Score later rows, each from itself and the rows before it."""
    _check_interval(model, rows.clock)
    if (fit := model.fit) is None:
        nothing = np.zeros((1, rows.clock.rows.sum()))
        return _evidence(model, rows, nothing, nothing[:0], held_out=False)
    place, length = _places(rows.clock)
    columns, doubt, stuck = _standardised(rows, _varying(model.tags), _varying(model.inputs))
    estimate_in_place(columns, doubt, fit.filters.precision)
    found = residuals(fit.filters, columns, doubt, slice(0, length))
    scores = channels.scores(found, fit.scales, place)
    np.maximum(scores[:-1], stuck, out=scores[:-1])
    return _evidence(model, rows, scores, _shared(fit, found, place), held_out=False)


def _cross_fit(
    rows: SiteRows, tags: dict[str, NormalTag], inputs: dict[str, NormalTag], most_shared: int
) -> tuple[TagFit, Matrix, Matrix]:
    """The fit to all rows; and each fold's scores and shared surprises, from a fit to the rest."""
    place, length = _places(rows.clock)
    columns, doubt, _ = _standardised(rows, tags, inputs)
    depth = np.zeros(length, dtype=np.int64)
    depth[place] = rows_since_break(rows.clock.segment)
    ends = affordable_boxes(depth, len(columns))
    edges = block_edges(int(rows.clock.rows.sum()), _FOLDS)
    folds = [slice(*bounds) for bounds in pairwise(edges)]
    spans = [slice(*b) for b in pairwise([0, *np.arange(length)[place][edges[1:-1]], length])]
    sums = [term_sums(columns, ends, span, depth >= ends[-1]) for span in spans]
    total = np.sum(sums, axis=0)
    filters = fit_filters(total, ends, len(tags))
    estimate_in_place(columns, doubt, filters.precision)
    parts = [
        residuals(fit_filters(total - own, ends, len(tags)), columns, doubt, span)
        for own, span in zip(sums, spans, strict=True)
    ]
    found = np.concatenate(parts, axis=-1)
    scales, scores = channels.held_out_scores(found, place, folds)
    for score, name in zip(scores, tags, strict=False):
        run = repeats(rows.tags[name])
        longest = [run[fold].max() for fold in folds]
        elsewhere = np.repeat([np.delete(longest, f).max() for f in range(_FOLDS)], np.diff(edges))
        np.maximum(score, stuck_score(run, elsewhere), out=score)
    # A tag that the site predicts well has little to pass on, and little left to explain.
    predictability = np.diag(filters.surprise[:, -len(columns) :])
    fit = TagFit(filters, scales, np.sort(np.argsort(predictability)[:most_shared]))
    return fit, scores, _shared(fit, found, place)


def _shared(fit: TagFit, found: Matrix, place: Indices | slice) -> Matrix:
    return found[0, fit.shared][:, place] / fit.scales.unit[0, fit.shared, None]


def _varying(tags: dict[str, NormalTag]) -> dict[str, NormalTag]:
    return {name: tag for name, tag in tags.items() if tag.deviation}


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


def _places(clock: SegmentClock) -> tuple[Indices | slice, int]:
    """Where the rows lie on a grid on which every break is a hole, and the length of that grid."""
    gap = channels.LONGEST_WINDOW
    missed = np.diff(clock.first_step) - clock.rows[:-1]
    # Without dates, nothing says that one file goes on where the other stopped.
    holes = np.cumsum([gap, *missed.clip(gap if clock.span is None else 0, gap)])
    rows = int(clock.rows.sum())
    place = np.arange(rows) + np.repeat(holes, clock.rows) if len(missed) else slice(gap, None)
    return place, rows + int(holes[-1])


def _standardised(
    rows: SiteRows,
    tags: dict[str, NormalTag],
    inputs: dict[str, NormalTag],
) -> tuple[Matrix, Matrix, Matrix]:
    """The columns and their rounding steps on the grid, and how stuck each tag is on each row."""
    place, length = _places(rows.clock)
    columns = np.zeros((len(tags) + len(inputs), length), dtype=np.float32)
    steps = np.full_like(columns, np.inf)
    stuck = np.zeros((len(tags), rows.clock.rows.sum()), dtype=np.float32)
    given = [*map(rows.tags.get, tags), *map(rows.inputs.get, inputs)]
    for number, tag in enumerate([*tags.values(), *inputs.values()]):
        if (readings := given[number]) is None:
            continue
        step, is_missing = rounding_steps(readings, tag.deviation, tag.step), np.isnan(readings)
        if number < len(tags):
            run, usual = repeats(readings), usual_repeats(tag.repeats, readings, step)
            stuck[number] = stuck_score(run, usual)
            # A stale reading must not make the tags that depend on it look wrong.
            is_missing |= (run > usual) & (usual < HELD_ROWS)
        scaled = ((readings - tag.mean) / tag.deviation).clip(-_FARTHEST, _FARTHEST)
        columns[number, place] = np.where(is_missing, 0, scaled)
        steps[number, place] = np.where(is_missing, np.inf, step / tag.deviation)
    return columns, steps, stuck


def _has_moved(readings: Vector, value: float) -> Vector:
    """A constant may come back with fewer decimals, or in single precision."""
    step = rounding_steps(readings, 0.0)
    return np.abs(readings - value) > np.where(step < 1, step / 2, 0) + 1e-6 * abs(value)


def _evidence(
    model: SiteNormal, rows: SiteRows, scores: Matrix, surprises: Matrix, held_out: bool
) -> Evidence:
    count, varying = scores.shape[1], len(scores) - 1
    by_tag = np.zeros((len(model.tags), count), dtype=np.float32)
    by_tag[:varying] = scores[:-1].clip(0, HIGHEST_USUAL_SCORE)
    known, absent = np.zeros(count, dtype=bool), []
    for number, (name, tag) in enumerate(model.tags.items()):
        if name not in rows.tags or not (has_value := ~np.isnan(rows.tags[name])).any():
            absent.append(name)
            continue
        known |= has_value
        if not tag.deviation:
            by_tag[number] = _MOVED_SCORE * _has_moved(rows.tags[name], tag.mean)
    score = np.maximum(by_tag.max(axis=0, initial=0), np.minimum(scores[-1], HIGHEST_USUAL_SCORE))
    leading = np.argsort(-by_tag, axis=0, kind="stable")[:_LEADING]
    absent += [name for name in _varying(model.inputs) if name not in rows.inputs]
    return Evidence(
        process=model.process,
        sensors=list(model.tags),
        model=model.name,
        held_out=held_out,
        clock=rows.clock,
        known=known.astype(np.int8),
        score=score * known,
        leading=leading.astype(np.int16),
        leading_scores=np.take_along_axis(by_tag, leading, axis=0),
        shared=model.fit.shared if model.fit else np.zeros(0, dtype=np.int64),
        surprises=surprises.astype(np.float32, copy=False),
        warnings=[_absence(model.process, absent)] if absent else [],
    )


def _absence(process: str, absent: list[str]) -> str:
    return (
        f"{process}: the later rows have no reading of {listing(absent)}. Trouble there goes "
        "unseen, and related tags are watched less closely. Export every tag to mend that."
    )


def _check_interval(model: SiteNormal, clock: SegmentClock) -> None:
    normal, later = model.seconds_between_rows, clock.interval and clock.interval / 1e6
    if normal and later and abs(later / normal - 1) > 0.05:
        raise FedGCError(
            f"{model.process}: the later rows are {later:g} s apart, and the normal ones were "
            f"{normal:g} s apart. Resample both to {max(normal, later):g} s."
        )
