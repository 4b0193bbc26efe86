"""Composing a system's kernels into one learning algorithm for each client.

Summing out the messages leaves each client with one distribution over its models, given the data
of all clients (the lemma of Bermudez et al., 2025). For client k and a history of messages h,

    P(model | all data) = Σ_h a(h | all data) × learner_k(model | client k's data, h),
    a(h | all data) = (the server's factor) × Π_j (client j's factor).

Each factor is the probability that one party sends its own messages of h. Client j's factor depends
on its own data set alone, so a history is followed with one short vector for each client, and only
for as long as it is possible. All probabilities are kept as logarithms.

The work grows exponentially with the clients, samples and rounds. A system that is too large is
refused as early as possible, with its size.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from itertools import combinations_with_replacement, product
from typing import Any

import numpy as np
from scipy.special import gammaln, logsumexp

from fedgc.core.arrays import Indices, Matrix, Vector
from fedgc.core.messages import FedGCError, progress
from fedgc.finite.system import Client, Dataset, Messages, Source, System, as_probabilities

# Each client is an axis of an array, and NumPy limits those.
_MAX_CLIENTS = 30
# One table of this size takes 80 MB, and several are held at once.
_MAX_NUMBERS = 10**7
# A step is one call of a kernel, or one more outcome of a call. A higher limit would make the user
# wait longer for a refusal.
_MAX_STEPS = 200_000
# Additions run in NumPy, so far more of them are affordable than of steps.
_MAX_ADDITIONS = 10**9


@dataclass(frozen=True, eq=False)
class Algorithm:
    """The whole federation, seen as one client's learning algorithm. `compose` returns these.

    There is a row for each combination of the clients' data sets.

    Attributes
    ----------
    log_data : (rows,) array
        The log probability of the row's data.
    log_models : (rows, models) array
        The log of P: the probability of each model, given the row's data.
    risks : (rows, models) array
        The client's empirical risk on its own data set in the row.
    """

    log_data: Vector
    log_models: Matrix
    risks: Matrix


@dataclass(frozen=True, eq=False)
class _Datasets:
    """All data sets that one client can draw. `risks` has shape (data sets, models)."""

    members: list[Dataset]
    log_probabilities: Vector
    risks: Matrix


@dataclass(frozen=True, eq=False)
class _ClientHistory:
    """One client's side of a history of messages.

    `datasets` indexes the client's data sets that can lead to these messages, and `log_factors`
    holds the client's factor of a for each. Instances are compared by identity.
    """

    received: Messages
    sent: Messages
    datasets: Indices
    log_factors: Vector


@dataclass(frozen=True)
class _History:
    """A history of messages: the server's factor of a, and each client's side."""

    log_factor: float
    sides: tuple[_ClientHistory, ...]


class _WorkLimit:
    """A count of the work, which raises an error once the system proves too large.

    The tables' sizes are known at the start. The histories are counted as they branch, because few
    of the conceivable ones occur. Sizes are handled as logarithms, since they can be astronomical.
    """

    def __init__(self, system: System) -> None:
        sources = [client.source for client in system.clients]
        log_datasets = [_log_dataset_count(source, system.ordered) for source in sources]
        self._rounds = system.rounds
        self._log_combinations = sum(log_datasets)
        self._models = sum(len(source.loss) for source in sources)
        self._steps_by_round: Counter[int] = Counter()
        self._steps = 0
        self._cure = "Use fewer clients, samples, rounds or messages" + (
            ", or ordered=False if the order of samples does not matter." if system.ordered else "."
        )

        # One table holds the measures over models. Each client has another, with its data sets and
        # their counts of each symbol.
        log_sizes = [self._log_combinations + math.log(self._models)]
        for log_count, source in zip(log_datasets, sources, strict=True):
            log_sizes.append(log_count + math.log(source.samples + len(source.distribution)))
        self._check(max(log_sizes), _MAX_NUMBERS, "numbers in memory")
        self._check(math.log(len(sources)), _MAX_CLIENTS, "clients")
        # At the least, each data set is passed to its messenger once a round, and to its learner.
        steps = sum(map(math.exp, log_datasets)) * (system.rounds + 1)
        self._check(math.log(steps), _MAX_STEPS, "steps")

    def charge_steps(self, steps: int, rounds_done: int) -> None:
        """Count steps of the present round, and check the total that they predict.

        Histories never merge, so each later round is taken to cost as much as this one.
        """
        self._steps_by_round[rounds_done] += steps
        self._steps += steps
        rounds_left = max(self._rounds - rounds_done - 1, 0)
        predicted = self._steps + self._steps_by_round[rounds_done] * rounds_left
        if predicted > _MAX_STEPS:
            what = f"steps (counted after {rounds_done} rounds)"
            self._check(math.log(predicted), _MAX_STEPS, what)

    def charge_additions(self, pairs: int) -> None:
        """Check the final sum, in which each pair of a history and a row adds to every model."""
        self._check(math.log(pairs * self._models), _MAX_ADDITIONS, "additions")

    def _check(self, log_needed: float, limit: int, what: str) -> None:
        if log_needed > math.log(limit):
            combinations = _format_count(self._log_combinations)
            raise FedGCError(
                f"The system is too large to enumerate: {combinations} combinations of data sets "
                f"with rounds={self._rounds} need at least {_format_count(log_needed)} {what}, and "
                f"the limit is {limit:,}. {self._cure}"
            )


def compose(system: System) -> list[Algorithm]:
    """Sum out the messages, which leaves each client one measure over models given all data.

    Parameters
    ----------
    system : System
        The system. Only the histories of messages that can occur in it are followed.

    Returns
    -------
    algorithms : list of Algorithm
        One for each client, in order. Each holds `log_data` of shape (rows,), and `log_models` and
        `risks` of shape (rows, models), with a row for each combination of the clients' data sets.

    Raises
    ------
    FedGCError
        If the system is too large to enumerate, if a kernel returns no valid probabilities, or if
        the messages exceed a client's rate.

    Examples
    --------
    Two clients toss a coin 3 times each, and average their gradients. Each can count 0 to 3 heads,
    so there are 16 rows.

    >>> import numpy as np
    >>> from fedgc import finite
    >>> grid = np.linspace(0, 1, 9)
    >>> coin = finite.Source([0.7, 0.3], np.subtract.outer(grid, [0, 1]) ** 2, samples=3)
    >>> first, second = finite.compose(finite.fedavg([coin, coin], grid, rounds=2, step=0.5))
    >>> first.log_models.shape
    (16, 9)
    """
    clients = system.clients
    limit = _WorkLimit(system)
    data = [_enumerate_datasets(client.source, system.ordered) for client in clients]

    # Before the first message, every data set is possible and has a factor of 1.
    counts = [len(datasets.members) for datasets in data]
    sides = tuple(_ClientHistory((), (), np.arange(count), np.zeros(count)) for count in counts)
    histories = [_History(0.0, sides)]
    for rounds_done in progress(range(system.rounds), "rounds"):
        histories = _extend_histories(system, data, histories, limit, rounds_done)
    _check_rates(system, histories)

    final_sides = {side for history in histories for side in history.sides}
    limit.charge_steps(sum(len(side.datasets) for side in final_sides), system.rounds)
    limit.charge_additions(
        sum(math.prod(len(side.datasets) for side in history.sides) for history in histories)
    )
    log_data = reduce(np.add.outer, (datasets.log_probabilities for datasets in data))
    by_row = (log_data.size, -1)
    algorithms = []
    for k, (client, datasets) in enumerate(zip(clients, data, strict=True)):
        log_models = _sum_histories(k, client, datasets, histories, log_data.shape)
        risks = np.broadcast_to(_add_client_axes(datasets.risks, k, len(clients)), log_models.shape)
        algorithms.append(
            Algorithm(log_data.ravel(), log_models.reshape(by_row), risks.reshape(by_row))
        )
    return algorithms


# The data sets


def _enumerate_datasets(source: Source, ordered: bool) -> _Datasets:
    """List the data sets of positive probability.

    If not `ordered`, only sorted ones are listed. Each then has the multinomial probability of all
    its permutations.
    """
    possible = np.flatnonzero(source.distribution)
    symbols = possible.tolist()
    if ordered:
        members = list(product(symbols, repeat=source.samples))
    else:
        members = list(combinations_with_replacement(symbols, source.samples))
    table = np.array(members)
    counts = np.stack([(table == symbol).sum(axis=1) for symbol in symbols], axis=1)
    log_weights = counts @ np.log(source.distribution[possible])
    if not ordered:
        log_weights -= gammaln(counts + 1).sum(axis=1)
    risks = counts @ source.loss[:, possible].T / source.samples
    return _Datasets(members, log_weights - logsumexp(log_weights), risks)


def _log_dataset_count(source: Source, ordered: bool) -> float:
    """Return the log of the number of data sets. The number itself can be too long to compute."""
    symbols = int(np.count_nonzero(source.distribution))
    n = source.samples
    if ordered:
        return n * math.log(symbols)
    return math.lgamma(n + symbols) - math.lgamma(n + 1) - math.lgamma(symbols)


def _format_count(log_count: float) -> str:
    """Format a count that is given by its logarithm: in full if short, and else as in 2.5e40."""
    exponent, fraction = divmod(log_count / math.log(10), 1)
    if exponent < 10:
        return f"{round(math.exp(log_count)):,}"
    return f"{10**fraction:.1f}e{exponent:.0f}"


# The histories of messages


def _extend_histories(
    system: System,
    data: Sequence[_Datasets],
    histories: list[_History],
    limit: _WorkLimit,
    rounds_done: int,
) -> list[_History]:
    """Extend each history by every possible round: the clients' messages, and the server's reply.

    Histories that look alike to a client share one `_ClientHistory`, so that the client's kernels
    are called only once for them.
    """
    client_of = {side: k for history in histories for k, side in enumerate(history.sides)}
    limit.charge_steps(sum(len(side.datasets) for side in client_of), rounds_done)
    after_sending = {
        side: _send_messages(k, system.clients[k], data[k], side, limit)
        for side, k in client_of.items()
    }
    server_calls = sum(
        math.prod(len(after_sending[side]) for side in history.sides) for history in histories
    )
    limit.charge_steps(server_calls, rounds_done)

    @cache
    def receive(side: _ClientHistory, message: Any) -> _ClientHistory:
        return _ClientHistory((*side.received, message), side.sent, side.datasets, side.log_factors)

    extended = []
    for history in histories:
        for sides in product(*(after_sending[side] for side in history.sides)):
            replies = list(_server_replies(system, sides))
            limit.charge_steps(len(replies) - 1, rounds_done)
            for messages, log_probability in replies:
                after_reply = tuple(map(receive, sides, messages))
                extended.append(_History(history.log_factor + log_probability, after_reply))
    return extended


def _send_messages(
    k: int, client: Client, data: _Datasets, side: _ClientHistory, limit: _WorkLimit
) -> list[_ClientHistory]:
    """Return client k's side of the history after each message that it can send next."""
    # For each message, this lists the data sets that can send it, with their new log factors.
    senders: dict[Any, list[tuple[int, float]]] = {}
    for dataset, log_factor in zip(side.datasets.tolist(), side.log_factors.tolist(), strict=True):
        answer = client.messenger(data.members[dataset], side.received, side.sent)
        outcomes = _possible_outcomes(answer, f"The messenger of client {k}")
        limit.charge_steps(len(outcomes) - 1, len(side.sent))
        for message, log_probability in outcomes:
            senders.setdefault(message, []).append((dataset, log_factor + log_probability))

    sides = []
    for message, pairs in senders.items():
        datasets, log_factors = map(np.array, zip(*pairs, strict=True))
        sides.append(_ClientHistory(side.received, (*side.sent, message), datasets, log_factors))
    return sides


def _server_replies(
    system: System, sides: Sequence[_ClientHistory]
) -> Iterator[tuple[Messages, float]]:
    """Yield each possible reply of the server to these clients, with its log probability."""
    received = tuple(zip(*(side.sent for side in sides), strict=True))
    sent = tuple(zip(*(side.received for side in sides), strict=True))
    answer = system.server(received, sent)
    for messages, log_probability in _possible_outcomes(answer, "The server"):
        if not isinstance(messages, tuple) or len(messages) != len(sides):
            raise FedGCError(
                f"The server sent {messages!r}. Send a tuple with a message for each of the "
                f"{len(sides)} clients."
            )
        yield messages, log_probability


def _possible_outcomes(answer: Mapping[Any, float], who: str) -> list[tuple[Any, float]]:
    """Check a kernel's answer, and return each possible message with its log probability."""
    if not isinstance(answer, Mapping):
        raise FedGCError(f"{who} must return {{message: probability}}, not {answer!r:.60}.")
    chances = as_probabilities(list(answer.values()), f"{who}'s answer").tolist()
    return [(message, math.log(p)) for message, p in zip(answer, chances, strict=True) if p]


def _check_rates(system: System, histories: list[_History]) -> None:
    """Raise an error if a client sends or receives more distinct messages than its rates allow."""
    for k, client in enumerate(system.clients):
        sides = {history.sides[k] for history in histories}
        sent = {message for side in sides for message in side.sent}
        received = {message for side in sides for message in side.received}
        for name, rate, alphabet in (
            ("uplink_rate", client.uplink_rate, sent),
            ("downlink_rate", client.downlink_rate, received),
        ):
            needed = math.log2(len(alphabet)) / system.rounds if alphabet else 0
            if needed > rate:
                raise FedGCError(
                    f"The {name} of client {k} is {rate:g} bits, but {len(alphabet)} distinct "
                    f"messages in {system.rounds} rounds need {needed:.4g}. Raise the rate, or use "
                    "fewer messages."
                )


# The sum over histories


def _sum_histories(
    k: int, client: Client, data: _Datasets, histories: list[_History], shape: tuple[int, ...]
) -> Matrix:
    """Return the log of ``Σ a × learner`` for client k.

    `shape` counts each client's data sets, and the result has shape (*shape, models).
    """

    @cache
    def log_learner(side: _ClientHistory) -> Matrix:
        return _add_client_axes(_tabulate_learner(k, client, data, side), k, len(shape))

    total = np.full((*shape, len(client.source.loss)), -np.inf)
    for history in progress(histories, f"message histories of client {k}"):
        of_clients = reduce(np.add.outer, (side.log_factors for side in history.sides))
        log_a = history.log_factor + of_clients
        term = log_a[..., None] + log_learner(history.sides[k])
        cells = np.ix_(*(side.datasets for side in history.sides))
        total[cells] = np.logaddexp(total[cells], term)
    return total


def _tabulate_learner(k: int, client: Client, data: _Datasets, side: _ClientHistory) -> Matrix:
    """Return the learner's log probabilities, with shape (the side's data sets, models)."""
    table = np.empty((len(side.datasets), len(client.source.loss)))
    for row, dataset in zip(table, side.datasets, strict=True):
        answer = client.learner(data.members[dataset], side.received, side.sent)
        chances = as_probabilities(answer, f"The learner of client {k}'s answer")
        if len(chances) != len(row):
            raise FedGCError(
                f"The learner of client {k} gave {len(chances)} probabilities. Give one for "
                f"each of the {len(row)} rows of its loss."
            )
        row[:] = chances
    with np.errstate(divide="ignore"):
        return np.log(table)


def _add_client_axes(table: Matrix, k: int, clients: int) -> Matrix:
    """Give client k's table of shape (data sets, models) a unit axis for each other client."""
    return np.expand_dims(table, [axis for axis in range(clients) if axis != k])
