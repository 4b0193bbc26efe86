"""Every data set that a client can draw, with its probability and its empirical risks."""

import math
from dataclasses import dataclass
from itertools import combinations_with_replacement, product

import numpy as np
from scipy.special import gammaln, logsumexp

from fedgc.core.arrays import Matrix, Vector
from fedgc.finite.system import Dataset, Source


@dataclass(frozen=True, eq=False)
class Datasets:
    members: list[Dataset]
    log_probabilities: Vector
    risks: Matrix  # (data sets, models)


def log_count(source: Source, ordered: bool) -> float:
    """The log of the number of data sets, which itself can have too many digits to compute."""
    symbols, n = int(np.count_nonzero(source.distribution)), source.samples
    if ordered:
        return n * math.log(symbols)
    return math.lgamma(n + symbols) - math.lgamma(n + 1) - math.lgamma(symbols)


def enumerate_datasets(source: Source, ordered: bool) -> Datasets:
    """Those of positive probability. If not `ordered`, a sorted one stands for all its orders."""
    possible, n = np.flatnonzero(source.distribution), source.samples
    symbols = possible.tolist()
    members = list(
        product(symbols, repeat=n) if ordered else combinations_with_replacement(symbols, n)
    )
    table = np.array(members)
    counts = np.stack([(table == symbol).sum(axis=1) for symbol in symbols], axis=1)
    logs = counts @ np.log(source.distribution[possible])
    if not ordered:
        logs -= gammaln(counts + 1).sum(axis=1)
    return Datasets(members, logs - logsumexp(logs), counts @ source.loss[:, possible].T / n)
