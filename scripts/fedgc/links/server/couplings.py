"""Processes that move together within one sample, where no lag can say which drives which."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.special import chdtrc

from fedgc.core.arrays import Matrix, block_slices
from fedgc.core.regression import block_edges
from fedgc.links.findings import Coupling
from fedgc.links.server.robust_score import robust_score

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
