"""A link's whole gain, with the terms that the search did not pick.

The search takes a term only if it stands out alone. Where many sensors each carry a little of a
link, or its response has another shape, most of the rest enters as *groups*: all the innovations of
one process in one response.
"""

from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np
from scipy.special import chdtri

from fedgc.core.arrays import Indices, Mask, Matrix
from fedgc.links.server.innovation_test.responses import Term, Terms
from fedgc.links.server.innovation_test.stacking import Labels
from fedgc.links.server.innovation_test.strength import RIDGE, log_spread

# Mild, since the link is evident already, and a group that is left out understates it.
_ENTRY_LEVEL = 0.01
# More terms would fit noise, and the moments grow with their square.
_ROWS_PER_TERM = 8
_MOST_TERMS = 1000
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
        for response in sorted(shapes) if len(places) < _MOST_TERMS else ():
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
    while free := [x for x in free if size + len(x[1]) <= rows // _ROWS_PER_TERM]:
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
