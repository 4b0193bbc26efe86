"""The lemma: summing out the messages leaves each client one measure over models given all data.

A history of messages has the probability ``a = (the server's factor) × Π_k (client k's factor)``,
and client k's factor depends on its own data set alone. So a history is followed with one short
vector a client, and only while it is possible.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from itertools import product
from typing import Any

import numpy as np

from fedgc.core.arrays import Indices, Matrix, Vector
from fedgc.core.messages import FedGCError, progress
from fedgc.finite.system import (
    Client,
    Datasets,
    Messages,
    System,
    WorkLimit,
    enumerate_datasets,
    log_count,
    probabilities,
)


@dataclass(frozen=True, eq=False)
class Algorithm:
    """The whole federation as one client sees it. A row stands for one data set at every client.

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
class _View:
    """One client's side of a history: the data sets that can lead to it, and its factor of a."""

    received: Messages
    sent: Messages
    datasets: Indices
    log_factors: Vector


@dataclass(frozen=True)
class _History:
    log_factor: float
    views: tuple[_View, ...]


def compose(system: System) -> list[Algorithm]:
    """Sum out the messages, which leaves each client one measure over models given all data.

    Parameters
    ----------
    system : System
        Only the histories of messages that can occur in it are followed.

    Returns
    -------
    algorithms : list of Algorithm
        One for each client, in order.

    Raises
    ------
    FedGCError
        With the size, if the system is too large to enumerate.
    """
    clients = system.clients
    budget = WorkLimit(system, [log_count(client.source, system.ordered) for client in clients])
    data = [enumerate_datasets(client.source, system.ordered) for client in clients]
    starts = [_View((), (), np.arange(len(d.members)), np.zeros(len(d.members))) for d in data]
    histories = [_History(0.0, tuple(starts))]
    for done in progress(range(system.rounds), "rounds"):
        histories = _next_round(system, data, histories, budget, done)
    _check_rates(system, histories)
    endings = {view for history in histories for view in history.views}
    budget.charge_steps(sum(len(view.datasets) for view in endings), system.rounds)
    budget.charge_sums(
        sum(math.prod(len(view.datasets) for view in history.views) for history in histories)
    )
    log_data = reduce(np.add.outer, (own.log_probabilities for own in data))
    algorithms = []
    for k, (client, own) in enumerate(zip(clients, data, strict=True)):
        log_models = _sum_histories(k, client, own, histories, log_data.shape)
        risks = np.broadcast_to(_along(own.risks, k, len(clients)), log_models.shape)
        rows = (log_data.size, -1)
        algorithms.append(
            Algorithm(log_data.ravel(), log_models.reshape(rows), risks.reshape(rows))
        )
    return algorithms


def _next_round(
    system: System,
    data: Sequence[Datasets],
    histories: list[_History],
    budget: WorkLimit,
    done: int,
) -> list[_History]:
    views = list(
        dict.fromkeys((k, v) for history in histories for k, v in enumerate(history.views))
    )
    budget.charge_steps(sum(len(view.datasets) for _, view in views), done)
    options = {view: _speak(k, system.clients[k], data[k], view, budget) for k, view in views}
    uplinks = sum(math.prod(len(options[view]) for view in h.views) for h in histories)
    budget.charge_steps(uplinks, done)

    # Histories that look alike to a client share one view, so its kernels are asked only once.
    @cache
    def hear(view: _View, message: Any) -> _View:
        return _View((*view.received, message), view.sent, view.datasets, view.log_factors)

    longer = []
    for history in histories:
        for spoken in product(*(options[view] for view in history.views)):
            replies = list(_reply(system, spoken))
            budget.charge_steps(len(replies) - 1, done)
            longer += [
                _History(history.log_factor + log, tuple(map(hear, spoken, messages)))
                for messages, log in replies
            ]
    return longer


def _speak(k: int, client: Client, data: Datasets, view: _View, budget: WorkLimit) -> list[_View]:
    """The view after each message that the client may send next."""
    senders: dict[Any, list[tuple[int, float]]] = {}
    for dataset, factor in zip(view.datasets.tolist(), view.log_factors.tolist(), strict=True):
        choices = client.messenger(data.members[dataset], view.received, view.sent)
        possible = _possible(choices, f"The messenger of client {k}")
        budget.charge_steps(len(possible) - 1, len(view.sent))
        for message, log in possible:
            senders.setdefault(message, []).append((dataset, factor + log))
    return [
        _View(view.received, (*view.sent, message), *map(np.array, zip(*pairs, strict=True)))
        for message, pairs in senders.items()
    ]


def _reply(system: System, views: Sequence[_View]) -> Iterator[tuple[Messages, float]]:
    received = tuple(zip(*(view.sent for view in views), strict=True))
    sent = tuple(zip(*(view.received for view in views), strict=True))
    for messages, log in _possible(system.server(received, sent), "The server"):
        if not isinstance(messages, tuple) or len(messages) != len(views):
            raise FedGCError(
                f"The server sent {messages!r}. Send a tuple with a message for each of the "
                f"{len(views)} clients."
            )
        yield messages, log


def _possible(choices: Mapping[Any, float], who: str) -> list[tuple[Any, float]]:
    if not isinstance(choices, Mapping):
        raise FedGCError(f"{who} must return {{message: probability}}, not {choices!r:.60}.")
    chances = probabilities(list(choices.values()), f"{who}'s answer").tolist()
    return [(message, math.log(p)) for message, p in zip(choices, chances, strict=True) if p]


def _check_rates(system: System, histories: list[_History]) -> None:
    for k, client in enumerate(system.clients):
        views = {history.views[k] for history in histories}
        for name, rate, alphabet in (
            ("uplink_rate", client.uplink_rate, {m for view in views for m in view.sent}),
            ("downlink_rate", client.downlink_rate, {m for view in views for m in view.received}),
        ):
            if alphabet and (needed := math.log2(len(alphabet)) / system.rounds) > rate:
                raise FedGCError(
                    f"The {name} of client {k} is {rate:g} bits, but {len(alphabet)} distinct "
                    f"messages in {system.rounds} rounds need {needed:.4g}. Raise the rate, or use "
                    "fewer messages."
                )


def _sum_histories(
    k: int, client: Client, data: Datasets, histories: list[_History], shape: tuple[int, ...]
) -> Matrix:
    """The log of ``Σ a × learner``, with an axis for each client's data set and one for models."""
    learn = _learner_table(k, client, data)
    total = np.full((*shape, len(client.source.loss)), -np.inf)
    for history in progress(histories, f"message histories of client {k}"):
        log_a = history.log_factor + reduce(np.add.outer, (v.log_factors for v in history.views))
        term = log_a[..., None] + _along(learn(history.views[k]), k, len(shape))
        cells = np.ix_(*(view.datasets for view in history.views))
        total[cells] = np.logaddexp(total[cells], term)
    return total


def _learner_table(k: int, client: Client, data: Datasets) -> Callable[[_View], Matrix]:
    @cache
    def learn(view: _View) -> Matrix:
        table = np.empty((len(view.datasets), len(client.source.loss)))
        for row, dataset in zip(table, view.datasets, strict=True):
            answer = client.learner(data.members[dataset], view.received, view.sent)
            chances = probabilities(answer, f"The learner of client {k}'s answer")
            if len(chances) != len(row):
                raise FedGCError(
                    f"The learner of client {k} gave {len(chances)} probabilities. Give one for "
                    f"each of the {len(row)} rows of its loss."
                )
            row[:] = chances
        with np.errstate(divide="ignore"):
            return np.log(table)

    return learn


def _along(table: Matrix, k: int, clients: int) -> Matrix:
    """A table by client k's data set and model, with unit axes for the other clients."""
    return np.expand_dims(table, [axis for axis in range(clients) if axis != k])
