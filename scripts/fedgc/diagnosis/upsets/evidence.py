"""What a site tells the server of its rows, normal or later."""

from dataclasses import dataclass

import numpy as np

from fedgc.core.archives import require
from fedgc.core.arrays import Indices, Matrix, Vector
from fedgc.links.message import SegmentClock
from fedgc.links.message_file import check_clock

# Scores stop here, and only a tag that never moved in the normal rows can pass it.
HIGHEST_USUAL_SCORE = 8.0
_LARGEST = 1e15


@dataclass(frozen=True)
class Evidence:
    """How unusual each row of one process is. It holds no reading, scale or coefficient.

    Attributes
    ----------
    sensors : the tags that are watched
    model : names the site's model, so that later rows meet the right normal ones
    held_out : whether these are the normal rows, each scored by a model that has not seen it
    known : (rows,) 1 where there is a score: on later rows with any reading, and on normal rows
        with their whole past
    score : (rows,) about 0 on a typical normal row, and 1 on one in a thousand
    leading, leading_scores : (up to 3, rows) the most unusual tags' numbers, and their scores
    shared : the numbers of the tags whose surprises are sent
    surprises : (shared, rows) what the process's own past did not predict, of unit scale
    """

    process: str
    sensors: list[str]
    model: str
    held_out: bool
    clock: SegmentClock
    known: Indices
    score: Vector
    leading: Indices
    leading_scores: Matrix
    shared: Indices
    surprises: Matrix
    warnings: list[str]

    def __post_init__(self) -> None:
        """It may have come in a file from someone else."""
        clock, (rows,), tags = self.clock, self.score.shape, len(self.sensors)
        (segments,) = clock.rows.shape
        counts = [clock.rows, clock.first_step, *([] if clock.span is None else [clock.span])]
        expected = [(segments,), (segments,), (segments, 2)][: len(counts)]
        require([x.shape for x in counts] == expected, "its clock's parts do not fit")
        require(all(x.dtype == np.int64 for x in counts) and rows, "its clock is not valid")
        check_clock(clock, rows)
        require(
            self.known.shape == (rows,)
            and self.leading.shape == self.leading_scores.shape == (len(self.leading), rows)
            and self.surprises.shape == (*self.shared.shape, rows) == (len(self.shared), rows),
            "the shapes of its arrays do not fit",
        )
        is_numbered = numbers_one_of(self.leading, tags) and numbers_one_of(self.shared, tags)
        require(is_numbered and bool(tags) == bool(len(self.leading)), "it names an unknown tag")
        for values in self.score, self.leading_scores, self.surprises:
            require(values.dtype.kind == "f", "it holds the wrong kind of number")
            require(
                max(values.max(initial=0), -values.min(initial=0)) < _LARGEST, "a value is huge"
            )


def numbers_one_of(numbers: Indices, count: int) -> bool:
    return numbers.dtype.kind == "i" and bool(np.all((numbers >= 0) & (numbers < count)))
