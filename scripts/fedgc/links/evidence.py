"""A score statistic whose variance holds for switches, bursts, cycles and episodes.

Processes that move together within one sample, where no lag can say which drives which.

What either test finds, before any verdict.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np
from scipy import fft
from scipy.special import chdtrc

from fedgc.core.arrays import Matrix, Vector, block_slices
from fedgc.core.regression import block_edges
from fedgc.links.findings import Coupling, Equation, Removed, TagPair
from fedgc.links.strength import InnovationModel

# Safeguards only raise a p-value, so one above this is left as it is.
WORTH_TESTING = 0.5
# A block must be long enough to hold an episode, and there must be enough for a variance.
_BLOCKS = 20


def robust_score(residual: Vector, term: Vector, lags: int) -> float:
    """The χ² of one degree that `term` predicts `residual`, by the largest credible variance."""
    rows, products, squares = len(term), residual * term, term * term
    plain = float(residual @ residual) * float(squares.sum()) / rows
    if not plain > 0:
        return 0.0
    score = float(products.sum())
    # White's variance: rare events that coincide.
    white = float(products @ products)
    # The spread over circular shifts beyond any link's reach: memory and cycles in both series.
    size = fft.next_fast_len(rows, real=True)
    shifts = fft.irfft(fft.rfft(residual, size) * fft.rfft(term, size).conj(), size)
    margin = min(lags, size // 8)
    shifted = float(np.mean(shifts[margin + 1 : size - margin] ** 2)) * size / rows
    # The overlapping Allan variance between blocks of time: one episode, but not a lasting change.
    sums = np.cumsum(products - score / float(squares.sum()) * squares, dtype=float)
    block = max(rows // _BLOCKS, 1)
    steps = sums[2 * block :] - 2 * sums[block:-block] + sums[: -2 * block]
    between = float(np.mean(steps**2)) / 2 * rows / block
    return score**2 / max(max(white, plain) + max(shifted - plain, 0), between)


# Tuned on records with known links: at 0.1, most couplings were false.
LEAST_CORRELATION = 0.3
# As strict as for a firm link, since a coupling can change a link's grade.
_LEVEL = 1e-4
# Or one event that every process logs would couple them all.
_CLIP = 4
# Sensors that repeat each other would make the correlations singular.
_RIDGE = 1e-3
# A correlation of 0.3 is plain in far fewer rows than a long record has.
_STRETCHES, _ROWS_PER_STRETCH = 10, 2000


@dataclass(frozen=True)
class Errors:
    """`values` is (sensors, rows): what the past of all processes leaves of this one."""

    process: str
    sensors: list[str]
    values: Matrix


def judged_stretches(rows: int) -> list[slice]:
    """All of a short record, and evenly spaced parts of a long one."""
    if rows <= _STRETCHES * _ROWS_PER_STRETCH:
        return [slice(0, rows)]
    starts = block_edges(rows - _ROWS_PER_STRETCH, _STRETCHES - 1).tolist()
    return [slice(start, start + _ROWS_PER_STRETCH) for start in starts]


def couplings_among(each: Iterable[Errors]) -> list[Coupling]:
    """The closest first. A pair must correlate both as it is and given the other processes."""
    errors = list(each)
    values = _standardised(
        np.clip(_standardised(np.vstack([x.values for x in errors])), -_CLIP, _CLIP)
    )
    correlation = (values @ values.T).astype(float) / values.shape[1]
    precision = np.linalg.inv(correlation + _RIDGE * np.eye(len(values)))
    blocks = block_slices(len(x.values) for x in errors)
    tests = (len(values) ** 2 - sum(len(x.values) ** 2 for x in errors)) / 2
    found = []
    for (a, in_a), (b, in_b) in combinations(zip(errors, blocks, strict=True), 2):
        plain, both, width = correlation[in_a, in_b], np.r_[in_a, in_b], len(a.values)
        if not np.any(np.abs(plain) >= LEAST_CORRELATION):
            continue
        left = np.linalg.inv(precision[np.ix_(both, both)])
        partial = (left / np.sqrt(np.outer(np.diag(left), np.diag(left))))[:width, width:]
        size = np.minimum(np.abs(plain), partial * np.sign(plain))
        i, j = divmod(int(size.argmax()), size.shape[1])
        if size[i, j] < LEAST_CORRELATION:
            continue
        one, other = (left[[i, width + j]] @ precision[both]).astype(values.dtype) @ values
        if (p_value := tests * float(chdtrc(1, robust_score(one, other, 0)))) < _LEVEL:
            signed = float(size[i, j] * np.sign(plain[i, j]))
            found.append(
                Coupling(a.process, b.process, a.sensors[i], b.sensors[j], signed, p_value)
            )
    return sorted(found, key=lambda coupling: -abs(coupling.correlation))


def _standardised(values: Matrix) -> Matrix:
    centred = values - values.mean(axis=1, keepdims=True)
    return centred / (centred.std(axis=1, keepdims=True) + 1e-9)


Pair = tuple[str, str]

# A customary floor: the p-values come from large-sample distributions.
FEWEST_ROWS = 30


@dataclass(frozen=True, kw_only=True)
class LinkEvidence:
    """What a test found for one ordered pair.

    Attributes
    ----------
    strength : gives the estimate and its 95% interval
    plain_strength : that of the tested terms alone. The grades go by it, since a refit also
        lifts faint links that are false.
    tags : the pairs of sensors that show it, the strongest first
    leads : whether the source's past says more of the target than its future does; None if the
        test allows for the sensors' noise, and so makes no mirror images
    together : how closely the two ends correlate within one sample
    """

    p_value: float
    strength: Callable[[], tuple[float, float, float]]
    plain_strength: float
    lag: int
    tags: list[TagPair]
    source_sensors: list[str]
    target_sensors: list[str]
    leads: bool | None
    together: float
    method: str
    scale: int = 1


@dataclass(frozen=True)
class TimeScale:
    """The evidence in means of some `rows`, for delays of up to `reach` of the record's samples."""

    rows: int
    reach: int
    evidence: dict[Pair, LinkEvidence]


@dataclass(frozen=True)
class Tested:
    """
    Attributes
    ----------
    obstacles : why a process, or a pair, could not be tested
    used : how many of each process's series
    noise_known : the processes whose sensor noise was allowed for
    warnings : for each process, what bears on all its links
    """

    evidence: dict[Pair, LinkEvidence] = field(default_factory=dict)
    obstacles: dict[str | Pair, str] = field(default_factory=dict)
    used: dict[str, int] = field(default_factory=dict)
    noise_known: list[str] = field(default_factory=list)
    warnings: dict[str, list[str]] = field(default_factory=dict)
    equations: dict[str, Equation] = field(default_factory=dict)
    rows: int = 0
    lags: int = 0
    removed: Removed = field(default_factory=Removed)
    model: InnovationModel | None = None
    couplings: list[Coupling] = field(default_factory=list)


def too_short(rows: int, needed: int) -> str:
    return f"Only {rows} rows follow others without a break, and a test needs {needed}."


def only_a_cycle(process: str) -> str:
    return f"{process} only follows a fixed cycle or ramp, which no test can link."
