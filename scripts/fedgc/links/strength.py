"""How strong each link into one process is, with its interval.

With Q the covariance of the process's prediction errors, and Q₀ that without the source, the
strength is ``1 - det Q / det Q₀``.

What the test on innovations fitted, for the questions that build on it. It holds rows.

A link's whole gain, with the terms that the search did not pick.

The search takes a term only if it stands out alone. Where many sensors each carry a little of a
link, or its response has another shape, most of the rest enters as *groups*: all the innovations of
one process in one response.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, product

import numpy as np
from scipy.special import chdtri

from fedgc.core.arrays import Indices, Mask, Matrix, Vector
from fedgc.core.regression import BLOCKS_T, TIME_BLOCKS
from fedgc.links.regressors import STRETCH, Labels, SeriesTerms, Stack, Term, Terms

# Two sensors with nearly the same innovation would make their tiny difference count as a third.
_ERROR_FLOOR = 0.03
# Terms overlap and their moments are single precision. Beside a variance of 1 it biases little.
RIDGE = 1e-4
# What a term gains by having been picked from many, in χ² units.
_GAIN_FROM_SEARCH = 10


@dataclass(frozen=True)
class BlockFit:
    """One regression of a process's innovations, and its moments in each block of time.

    Attributes
    ----------
    sums : (blocks, terms + innovations, terms + innovations)
    rows : (blocks,)
    """

    sums: Matrix
    rows: Indices
    terms: int

    def errors(self, used: Mask) -> Matrix:
        """(terms + innovations, innovations): weights that give the errors from the `used` terms.

        A stack of masks gives a stack of weights.
        """
        terms, own = self.terms, np.eye(len(self.moments) - self.terms)
        gram = self.moments[:terms, :terms] * (used[..., None] & used[..., None, :])
        cross = self.moments[:terms, terms:] * used[..., None]
        slopes = np.linalg.solve(gram + RIDGE * np.eye(terms), cross)
        return np.concatenate([-slopes, np.broadcast_to(own, (*used.shape[:-1], *own.shape))], -2)

    def precision(self, errors: Matrix) -> Matrix:
        variances, directions = np.linalg.eigh(errors.mT @ self.moments @ errors)
        return directions / np.maximum(variances, _ERROR_FLOOR)[..., None, :] @ directions.mT

    def standard_errors(self, weights: Matrix) -> Vector:
        """Of the means of some quadratic forms. The blocks allow for dependence between rows."""
        rows = self.rows.sum()
        influence = np.tensordot(weights, self.sums, ((1, 2), (1, 2))).astype(float)
        influence -= influence.sum(axis=1, keepdims=True) * self.rows / rows
        return np.sqrt(np.sum(influence**2, axis=1) * TIME_BLOCKS / (TIME_BLOCKS - 1)) / rows

    @cached_property
    def moments(self) -> Matrix:
        return self.sums.sum(axis=0, dtype=float) / self.rows.sum()


@dataclass(frozen=True)
class Gain:
    """A link's ``log det Q₀ / det Q`` beyond chance, and the standard error of its root."""

    value: float
    error: float

    def strength(self, is_evident: bool) -> tuple[float, float, float]:
        """The estimate, low and high. The root is nearly normal, even for a weak link."""
        roots = np.sqrt(self.value) + BLOCKS_T * self.error * np.array([0, -1, 1])
        estimate, low, high = (-np.expm1(-(np.maximum(roots, 0) ** 2))).tolist()
        return estimate, low * is_evident, high


def log_spread(covariance: Matrix) -> Matrix:
    """``log det``, of one matrix or of a stack, with the floor under each eigenvalue."""
    return np.log(np.maximum(np.linalg.eigvalsh(covariance), _ERROR_FLOOR)).sum(axis=-1)


def block_fit(
    terms: SeriesTerms, chosen: Sequence[Term], targets: Indices, is_row: Mask, edges: Indices
) -> BlockFit:
    places = np.append(np.flatnonzero(is_row), len(is_row))
    sums = np.zeros((len(edges) - 1, *[len(chosen) + len(targets)] * 2), dtype=np.float32)
    for block, (first, last) in zip(sums, pairwise(places[edges].tolist()), strict=True):
        for start, stop in pairwise([*range(first, last, STRETCH), last]):
            values = np.vstack(
                [terms.values(chosen, start, stop), terms.series[targets, start:stop]]
            )
            values[:, ~is_row[start:stop]] = 0
            block += values @ values.T
    return BlockFit(sums, np.diff(edges), len(chosen))


def gains_of(fit: BlockFit, is_given: Mask, is_source: Mask, is_evident: Mask) -> list[Gain]:
    """Of each source. The first two masks are (sources, terms)."""
    rows, innovations = int(fit.rows.sum()), len(fit.moments) - fit.terms
    # Most sources share the one fit that has them all.
    full, which = np.unique(is_given | is_source, axis=0, return_inverse=True)
    errors = np.concatenate([fit.errors(is_given), fit.errors(full)])
    precisions, with_source = fit.precision(errors), len(is_given) + which.ravel()
    spreads = -np.linalg.slogdet(precisions)[1]
    gain = np.maximum(spreads[: len(is_given)] - spreads[with_source], 1e-12)
    # To first order, the gain is the mean of this quadratic form.
    quadratics = errors @ precisions @ errors.mT
    weights = (quadratics[: len(is_given)] - quadratics[with_source]).astype(np.float32)
    error = fit.standard_errors(weights)
    by_chance = is_source.sum(axis=1) * (innovations + _GAIN_FROM_SEARCH) / (rows - fit.terms)
    bias = np.minimum(by_chance, gain * np.where(is_evident, 0.9, 1))
    return list(map(Gain, (gain - bias).tolist(), (error / (2 * np.sqrt(gain))).tolist()))


@dataclass(frozen=True)
class ProcessModel:
    """The regression of one process's `innovations` on the `chosen` terms.

    `sources` has, for each source with a term of real use, masks of the terms given and of its own,
    and its whole gain.
    """

    innovations: Indices
    chosen: list[Term]
    fit: BlockFit
    sources: dict[str, tuple[Mask, Mask, float]]


@dataclass(frozen=True)
class InnovationModel:
    """`step` and `time` label the stack's rows; the latter is in microseconds, or None."""

    stack: Stack
    terms: SeriesTerms
    processes: dict[str, ProcessModel]
    step: Indices
    time: Indices | None


# Mild, since the link is evident already, and a group that is left out understates it.
_ENTRY_LEVEL = 0.01
# More terms would fit noise, and the moments grow with their square.
_REFIT_ROWS_PER_TERM = 8
_MOST_REFIT_TERMS = 1000
# What the choice among an evident link's onsets and shapes gains by chance, in χ² units.
_GAIN_FROM_CHOICE = 2


def whole_gains(
    labels: Labels,
    terms: Terms,
    target: str,
    chosen: Sequence[Term],
    masks: Mapping[str, tuple[Mask, Mask]],
    onsets: Mapping[str, int],
) -> dict[str, float]:
    """For each source in `onsets`, in ``log det`` and beyond chance.

    `masks` has those of the `chosen` terms that are given, and those that are the source's.
    """
    targets, places = labels.innovations_of(target), {term: i for i, term in enumerate(chosen)}
    groups: list[tuple[str, Indices]] = []
    for process, onset in [(target, 1), *onsets.items()]:
        own = labels.innovations_of(process).tolist()
        shapes = {*terms.responses.from_onset(1), *terms.responses.from_onset(onset)}
        for response in sorted(shapes) if len(places) < _MOST_REFIT_TERMS else ():
            members = [places.setdefault(term, len(places)) for term in product(own, [response])]
            groups.append((process, np.array(members)))
    moments = terms.moments(list(places), targets)
    in_model = np.flatnonzero(np.all([given | own for given, own in masks.values()], axis=0))
    entered = _entered(moments, in_model, groups, len(targets), terms.rows)

    def spread(*used: Indices) -> float:
        given = np.unique(np.concatenate(used))
        return float(log_spread(_left(moments, given, len(targets))))

    gains, none = {}, np.zeros(0, dtype=np.int64)
    for source in onsets:
        given, own = map(np.flatnonzero, masks[source])
        others = np.concatenate([none, *(x for name, x in entered if name != source)])
        more = np.setdiff1d(np.concatenate([none, *(x for n, x in entered if n == source)]), own)
        gain = spread(given, others) - spread(given, others, own, more)
        free = terms.rows - len(given) - len(others) - len(own) - len(more)
        gains[source] = gain - ((len(own) + len(more)) * len(targets) + _GAIN_FROM_CHOICE) / free
    return gains


def _entered(
    moments: Matrix, given: Indices, groups: list[tuple[str, Indices]], targets: int, rows: int
) -> list[tuple[str, Indices]]:
    """Forward selection of whole groups, by their likelihood ratios."""
    left, entered = _left(moments, given), []
    free, size = list(groups), len(given)
    while free := [x for x in free if size + len(x[1]) <= rows // _REFIT_ROWS_PER_TERM]:
        sizes = np.array([len(members) for _, members in free])
        spreads = np.empty(len(free))
        for width in set(sizes.tolist()):
            alike = np.array([members for _, members in free if len(members) == width])
            spreads[sizes == width] = log_spread(_left(left, alike, targets))
        gains = (log_spread(left[-targets:, -targets:]) - spreads) * (
            rows - size - (sizes + targets) / 2
        )
        if (excess := gains - chdtri(sizes * targets, _ENTRY_LEVEL)).max() <= 0:
            break
        entered.append(free.pop(int(excess.argmax())))
        left, size = _left(left, entered[-1][1]), size + len(entered[-1][1])
    return entered


def _left(moments: Matrix, given: Indices, last: int = 0) -> Matrix:
    """The moments of the `last` variables, or all, less what each set of `given` ones predicts."""
    cross = moments[given, -last:]
    gram = moments[given[..., None], given[..., None, :]] + RIDGE * np.eye(given.shape[-1])
    return moments[-last:, -last:] - cross.mT @ np.linalg.solve(gram, cross)
