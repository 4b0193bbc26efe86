"""A federated system on finite alphabets: its clients, its server and their kernels.

The model is that of Bermudez, Perlaza, Esnaola and Poor, "Exact Expressions for the Generalization
Error in Statistical Federated Learning" (FedMalin General Assembly, 2025).

Every data set that a client can draw, with its probability and its empirical risks.

FedAvg as a finite system: gradients go up, and the model that they lead to comes down.

Refusing a finite system that is too large to enumerate, before the work is done.
"""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement, product
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaln, logsumexp

from fedgc.core.arrays import Matrix, Vector
from fedgc.core.messages import FedGCError

Dataset = tuple[int, ...]
Messages = tuple[Any, ...]
Messenger = Callable[[Dataset, Messages, Messages], Mapping[Any, float]]
Learner = Callable[[Dataset, Messages, Messages], ArrayLike]
Server = Callable[[tuple[Messages, ...], tuple[Messages, ...]], Mapping[Messages, float]]

# Room for a sum's rounding, but not for probabilities that were typed to a few decimals.
_SUM_TOLERANCE = 1e-9


@dataclass(frozen=True, eq=False)
class Source:
    """A client's data: independent draws of a symbol, and what each costs each model.

    Parameters
    ----------
    distribution : (symbols,) array
        Each symbol's probability.
    loss : (models, symbols) array
        Finite, and not negative.
    samples : int
        The draws in a data set.
    """

    distribution: Vector
    loss: Matrix
    samples: int

    def __post_init__(self) -> None:
        distribution = probabilities(self.distribution, "distribution")
        loss = numbers(self.loss, "loss")
        if loss.ndim != 2 or not len(loss) or loss.shape[1] != len(distribution):
            raise FedGCError(
                f"loss has shape {loss.shape}. Give it a row for each model and a column for each "
                f"of the {len(distribution)} symbols."
            )
        if not np.all((loss >= 0) & (loss < np.inf)):
            raise FedGCError("Every loss must be finite and not negative.")
        _check_count(self.samples, "samples", 1)
        object.__setattr__(self, "distribution", distribution)
        object.__setattr__(self, "loss", loss)
        # A NumPy integer would overflow when the data sets are counted.
        object.__setattr__(self, "samples", int(self.samples))


@dataclass(frozen=True)
class Client:
    """A source and two kernels, each called with ``(dataset, received, sent)``.

    `dataset` is a tuple of symbols. `received` and `sent` hold this client's messages, one for each
    finished round. A message is any hashable value.

    Parameters
    ----------
    source : Source
        The client's data.
    messenger : callable
        Returns ``{message: probability}``, for the next message to the server.
    learner : callable
        Returns the probability of each model, after the last round.
    uplink_rate : float
        R in bits: m rounds may send ``2 ** (m R)`` distinct messages to the server.
    downlink_rate : float
        The same for the messages from the server.
    """

    source: Source
    messenger: Messenger
    learner: Learner
    uplink_rate: float = math.inf
    downlink_rate: float = math.inf

    def __post_init__(self) -> None:
        if not (self.uplink_rate >= 0 and self.downlink_rate >= 0):
            raise FedGCError("uplink_rate and downlink_rate must be 0 or more bits.")


@dataclass(frozen=True)
class System:
    """Clients with independent data, and a server that answers them in each round.

    Parameters
    ----------
    clients : sequence of Client
        One or more.
    server : callable
        Called with ``(received, sent)``, which hold a tuple of all clients' messages for each
        round, and `received` the present round's too. Returns ``{such a tuple: probability}``.
    rounds : int
        Zero or more.
    ordered : bool
        False promises that no kernel depends on the order of a client's samples. Only sorted
        data sets are then enumerated, which changes no result and allows far more samples.
    """

    clients: Sequence[Client]
    server: Server
    rounds: int
    ordered: bool = True

    def __post_init__(self) -> None:
        if not self.clients:
            raise FedGCError("A system needs at least one client.")
        _check_count(self.rounds, "rounds", 0)


def numbers(values: ArrayLike, what: str) -> Matrix:
    try:
        return np.array(values, dtype=float)
    except (TypeError, ValueError):
        raise FedGCError(f"{what} must be an array of numbers, not {values!r:.60}.") from None


def probabilities(values: ArrayLike, what: str) -> Vector:
    """The values as a vector that sums to 1, or an error that names `what` they are."""
    vector = numbers(values, what)
    if vector.ndim != 1 or not (abs(vector.sum() - 1) <= _SUM_TOLERANCE and vector.min() >= 0):
        raise FedGCError(
            f"{what} must be probabilities, none negative and with a sum of 1, "
            f"not {np.array2string(vector, threshold=8)}."
        )
    return vector / vector.sum()


def _check_count(value: object, what: str, least: int) -> None:
    if not isinstance(value, Integral) or int(value) < least:
        raise FedGCError(f"{what} must be a whole number, {least} or more, not {value!r}.")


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


def fedavg(
    sources: Sequence[Source],
    grid: ArrayLike,
    rounds: int,
    step: float,
    *,
    start: int = 0,
    noise: float = 0.0,
) -> System:
    """Gradient descent on one parameter, with each client weighted by its number of samples.

    Parameters
    ----------
    sources : sequence of Source
        Each client's data.
    grid : (models,) array
        The parameter's rising values, one for each row of the losses. Gradients are finite
        differences along it, and the server rounds each step to its nearest value.
    rounds : int
        The steps of descent.
    step : float
        The learning rate.
    start : int
        The index of the first model.
    noise : float
        The probability that a client ends with a uniformly drawn model instead of the server's.
        Without it the data fix the model, and the lautum information is infinite.

    Returns
    -------
    system : System
        FedAvg, ready for `compose`.
    """
    values = numbers(grid, "grid")
    if values.ndim != 1 or len(values) < 2 or not np.all(np.diff(values) > 0):
        raise FedGCError("grid must hold two or more values, in rising order.")
    if any(len(source.loss) != len(values) for source in sources):
        raise FedGCError(f"Every loss needs a row for each of the {len(values)} values of grid.")
    if start not in range(len(values)):
        raise FedGCError(f"start is {start!r}. Give an index of grid, 0 to {len(values) - 1}.")
    if not (0 < step < np.inf and 0 <= noise <= 1 and np.isfinite(values).all()):
        raise FedGCError("grid must be finite, step finite and above 0, and noise from 0 to 1.")
    samples = [source.samples for source in sources]

    def server(received: tuple[Messages, ...], sent: tuple[Messages, ...]) -> dict[Messages, float]:
        moved = values[sent[-1][0] if sent else start] - step * np.average(
            received[-1], weights=samples
        )
        return {(int(np.abs(values - moved).argmin()),) * len(sources): 1.0}

    clients = [_client(source, values, start, noise) for source in sources]
    return System(clients, server, rounds, ordered=False)


def _client(source: Source, grid: Vector, start: int, noise: float) -> Client:
    gradients = np.gradient(source.loss, grid, axis=0, edge_order=2 if len(grid) > 2 else 1)

    def messenger(dataset: Dataset, received: Messages, sent: Messages) -> dict[float, float]:
        # Sorted, so that rounding cannot make the order of the samples matter.
        return {float(gradients[received[-1] if received else start, sorted(dataset)].mean()): 1.0}

    def learner(dataset: Dataset, received: Messages, sent: Messages) -> Vector:
        chances = np.full(len(grid), noise / len(grid))
        chances[received[-1] if received else start] += 1 - noise
        return chances

    return Client(source, messenger, learner)


_MOST_CLIENTS = 30  # Each is an axis of an array.
# 80 MB in one table, and the work holds several.
_MOST_NUMBERS = 10**7
# A step is one call of a kernel, or one more outcome of it. More would delay a refusal.
_MOST_STEPS = 200_000
# These run in NumPy, so far more of them are affordable than of steps.
_MOST_SUMS = 10**9


class WorkLimit:
    """Tables are sized at the start. Histories are counted as they branch, for few occur."""

    def __init__(self, system: System, log_datasets: Sequence[float]) -> None:
        self._rounds, self._log_datasets, self._spent = system.rounds, sum(log_datasets), 0
        self._steps: Counter[int] = Counter()
        sources = [client.source for client in system.clients]
        self._models = sum(len(source.loss) for source in sources)
        self._cure = "Use fewer clients, samples, rounds or messages" + (
            ", or ordered=False if the order of samples does not matter." if system.ordered else "."
        )
        # The measures over models, and each client's list of data sets with their counts.
        tables = [self._log_datasets + math.log(self._models)] + [
            own + math.log(source.samples + len(source.distribution))
            for own, source in zip(log_datasets, sources, strict=True)
        ]
        self._check(max(tables), _MOST_NUMBERS, "numbers in memory")
        self._check(math.log(len(sources)), _MOST_CLIENTS, "clients")
        # Every data set meets its learner once and its messenger once a round, at the least.
        steps = sum(map(math.exp, log_datasets)) * (system.rounds + 1)
        self._check(math.log(steps), _MOST_STEPS, "steps")

    def charge_steps(self, steps: int, rounds_done: int) -> None:
        """Histories never merge, so each later round is taken to cost as much as this one."""
        self._steps[rounds_done] += steps
        ahead = self._steps[rounds_done] * max(self._rounds - rounds_done - 1, 0)
        self._spent += steps
        if self._spent + ahead > _MOST_STEPS:
            what = f"steps (counted after {rounds_done} rounds)"
            self._check(math.log(self._spent + ahead), _MOST_STEPS, what)

    def charge_sums(self, pairs: int) -> None:
        """`pairs` of a history and the clients' data sets each add to every model's probability."""
        self._check(math.log(pairs * self._models), _MOST_SUMS, "additions")

    def _check(self, log_needed: float, limit: int, what: str) -> None:
        if log_needed > math.log(limit):
            raise FedGCError(
                f"The system is too large to enumerate: {_count(self._log_datasets)} combinations "
                f"of data sets with rounds={self._rounds} need at least {_count(log_needed)} "
                f"{what}, and the limit is {limit:,}. {self._cure}"
            )


def _count(log: float) -> str:
    exponent, fraction = divmod(log / math.log(10), 1)
    return f"{round(math.exp(log)):,}" if exponent < 10 else f"{10**fraction:.1f}e{exponent:.0f}"
