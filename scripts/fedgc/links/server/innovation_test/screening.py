"""Which series of a wide process are worth the search: those that go most with another process.

The search's cost grows with the square of its series. Its p-values still count all of them.
"""

from collections import Counter
from dataclasses import replace

import numpy as np
from scipy.special import chdtri

from fedgc.core.arrays import Indices, Matrix
from fedgc.core.messages import progress
from fedgc.core.regression import lagged_products
from fedgc.links.server.innovation_test.responses import responses_up_to
from fedgc.links.server.innovation_test.stacking import Stack
from fedgc.settings import FEW_SERIES, MOST_SERIES

# The series whose products are held at once.
_BLOCK = 200


def screened(stack: Stack) -> Stack:
    """Of a process with over `MOST_SERIES`, only the series that beat chance, or its best few."""
    names, owner, sizes = np.unique(stack.process, return_inverse=True, return_counts=True)
    if sizes.max() <= MOST_SERIES:
        return stack
    # What the best of all of a pair's terms scores by chance.
    excess = _best_scores(stack, owner) - chdtri(1, 1 / np.outer(sizes[owner], sizes))
    is_kept = np.ones(len(owner), dtype=bool)
    for process in np.flatnonzero(sizes > MOST_SERIES):
        own = np.flatnonzero(owner == process)
        scores, sensors = excess[own], np.array(stack.sensor)[own]
        ranked = np.argsort(-scores.max(axis=1), kind="stable")
        count = np.clip(np.count_nonzero(scores.max(axis=1) > 0), FEW_SERIES, MOST_SERIES)
        # One strong neighbour must not crowd out the others.
        best = np.append(ranked[:count], scores.argmax(axis=0)[scores.max(axis=0) > 0])
        is_kept[own] = np.isin(sensors, sensors[best])
    unsearched = Counter(names[owner[~is_kept]].tolist())
    kept = np.flatnonzero(is_kept)
    return replace(stack.only(kept), series=stack.series[kept], unsearched=unsearched)


def _best_scores(stack: Stack, owner: Indices) -> Matrix:
    """(series, processes): the largest χ² with any series of each other, less its price.

    Either may lead, through any response, or the two may move within the sample.
    """
    responses, rows = responses_up_to(stack.lags), len(stack.rows)
    taps = np.pad(responses.taps, [(0, 1), (1, 0)])
    taps[-1, 0] = 1
    prices = -2 * np.log(np.append(responses.shares, responses.shares.max()), dtype=np.float32)
    spikiness = np.array([(x * x) @ (x * x) for x in stack.series]) / rows
    best = np.full((len(owner), owner.max() + 1), -np.inf)
    blocks = np.array_split(np.arange(len(owner)), 1 + len(owner) // _BLOCK)
    pairs = [(a, b) for a in blocks for b in blocks if len({*owner[a], *owner[b]}) > 1]
    for targets, sources in progress(pairs, "screening series", leave=False):
        products = lagged_products(stack.series[targets], stack.lags, past=stack.series[sources])
        flat, scores = products.reshape(stack.lags + 1, -1), []
        for start in range(0, flat.shape[1], 2048):
            each = taps @ flat[:, start : start + 2048]
            scores.append(np.max(each * each / np.float32(rows) - prices[:, None], axis=0))
        score = np.concatenate(scores).reshape(products.shape[1:])
        # As in the search, two rare events that happen to coincide score this much.
        score -= 3 * np.outer(spikiness[targets], spikiness[sources]) / rows
        score[owner[targets, None] == owner[sources]] = -np.inf
        np.maximum.at(best, (targets[:, None], owner[sources]), score)
        np.maximum.at(best, (sources, owner[targets, None]), score)
    return best
