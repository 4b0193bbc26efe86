"""Random finite systems, and their joint measure written out term by term."""

import math
from functools import cache
from itertools import product

import numpy as np

from fedgc.finite import Client, Source, System


def random_system(seed, *, sparse=False, ignores_data=False, ordered=True):
    """Draw a system in which each kernel is a random table over all its inputs.

    In a `sparse` system some probabilities are zero. With `ignores_data` no kernel reads the data.
    """
    rng = np.random.default_rng(seed)
    count = int(rng.integers(1, 4))
    rounds = int(rng.integers(0, 2 if count == 3 else 3))

    def kernel(size):
        @cache
        def row(*_):
            weights = rng.random(size) + 0.01
            if sparse:
                weights[rng.permutation(size)[: rng.integers(size)]] = 0
            return weights / weights.sum()

        return row

    def seen(dataset):
        return () if ignores_data else dataset if ordered else tuple(sorted(dataset))

    def client():
        symbols, models = rng.integers(2, 4, size=2) if count < 3 else (2, 2)
        loss = rng.exponential(size=(models, symbols))
        speak = kernel(2)
        learn = kernel(models)
        return Client(
            Source(rng.dirichlet(np.ones(symbols)), loss, int(rng.integers(1, 3))),
            lambda dataset, *messages: dict(enumerate(speak(seen(dataset), *messages))),
            lambda dataset, *messages: learn(seen(dataset), *messages),
        )

    replies = list(product(range(2), repeat=count))
    reply = kernel(2**count)
    return System(
        [client() for _ in range(count)],
        lambda *messages: dict(zip(replies, reply(*messages), strict=True)),
        rounds,
        ordered,
    )


def written_out(system, k):
    """Return client k's data probabilities, P and risks, by summing over every history of bits."""
    clients = system.clients
    each = [product(range(len(c.source.distribution)), repeat=c.source.samples) for c in clients]
    histories = list(product(product(range(2), repeat=len(clients)), repeat=system.rounds))
    data, models, risks = [], [], []
    for datasets in product(*each):
        pairs = list(zip(clients, datasets, strict=True))
        data.append(math.prod(c.source.distribution[symbol] for c, z in pairs for symbol in z))
        risks.append(clients[k].source.loss[:, datasets[k]].mean(axis=1))
        total = 0
        for up, down in product(histories, repeat=2):
            a = 1.0
            for t in range(system.rounds):
                a *= system.server(up[: t + 1], down[:t])[down[t]]
                for j, (c, z) in enumerate(pairs):
                    a *= c.messenger(z, _own(down[:t], j), _own(up[:t], j))[up[t][j]]
            total = total + a * clients[k].learner(datasets[k], _own(down, k), _own(up, k))
        models.append(total)
    return np.array(data), np.array(models), np.array(risks)


def _own(history, client):
    return tuple(messages[client] for messages in history)
