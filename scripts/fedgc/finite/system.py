"""A federated learning system on finite alphabets: its clients, its server and their kernels.

Each client draws a data set of independent symbols from its `Source`. In each round, every client
sends a message to the server, and the server sends a message back to each. After the last round,
each client chooses one of finitely many models. Any of these steps may be random, so each is a
Markov *kernel*: a function that returns the probabilities of its outcomes. `fedavg` builds such a
system for federated averaging (McMahan et al., 2017).

The model is that of Bermudez, Perlaza, Esnaola and Poor, "Exact Expressions for the Generalization
Error in Statistical Federated Learning" (FedMalin General Assembly, 2025).
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fedgc.core.arrays import Matrix, Vector
from fedgc.core.messages import FedGCError

Dataset = tuple[int, ...]
Messages = tuple[Any, ...]
Messenger = Callable[[Dataset, Messages, Messages], Mapping[Any, float]]
Learner = Callable[[Dataset, Messages, Messages], ArrayLike]
Server = Callable[[tuple[Messages, ...], tuple[Messages, ...]], Mapping[Messages, float]]

# This allows for a sum's rounding error, but not for probabilities typed to a few decimals.
_SUM_TOLERANCE = 1e-9


@dataclass(frozen=True, eq=False)
class Source:
    """A client's data: independent draws of a symbol, and each model's loss on each symbol.

    Parameters
    ----------
    distribution : (symbols,) array
        Each symbol's probability.
    loss : (models, symbols) array
        Each model's loss on each symbol. It must be finite and not negative.
    samples : int
        The number of draws in a data set.

    Examples
    --------
    A coin shows 1 with probability 0.3, and is tossed twice. Each of two models predicts one side.

    >>> from fedgc import finite
    >>> coin = finite.Source([0.7, 0.3], loss=[[0, 1], [1, 0]], samples=2)
    >>> coin.loss.shape
    (2, 2)
    """

    distribution: Vector
    loss: Matrix
    samples: int

    def __post_init__(self) -> None:
        distribution = as_probabilities(self.distribution, "distribution")
        loss = as_numbers(self.loss, "loss")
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
    """A client: its source of data, and the kernels by which it sends messages and learns.

    Both kernels are called with ``(dataset, received, sent)``. `dataset` is a tuple of symbols.
    `received` and `sent` hold this client's messages, one for each finished round. A message is any
    hashable value.

    Parameters
    ----------
    source : Source
        The client's data.
    messenger : callable
        It returns ``{message: probability}`` for the next message to the server.
    learner : callable
        It is called after the last round, and returns the probability of each model as an array of
        shape (models,).
    uplink_rate : float
        A rate R in bits. In m rounds, the client may use ``2 ** (m R)`` distinct messages.
    downlink_rate : float
        The same limit for the messages from the server to this client.

    Examples
    --------
    This client sends its first toss, and chooses the model that the server's last message names.

    >>> from fedgc import finite
    >>> coin = finite.Source([0.7, 0.3], loss=[[0, 1], [1, 0]], samples=2)
    >>> def messenger(dataset, received, sent):
    ...     return {dataset[0]: 1.0}
    >>> def learner(dataset, received, sent):
    ...     return [0, 1] if received[-1] else [1, 0]
    >>> client = finite.Client(coin, messenger, learner, uplink_rate=1)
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
        One or more clients.
    server : callable
        It is called with ``(received, sent)``. Both hold an item for each finished round, which is
        a tuple with a message for each client. `received` also holds the present round's messages.
        It returns ``{tuple with a message for each client: probability}``.
    rounds : int
        The number of rounds, which may be zero.
    ordered : bool
        False promises that no kernel depends on the order of a client's samples. Only sorted
        data sets are then enumerated, which changes no result and allows far more samples.

    Examples
    --------
    Two clients each send their first toss, and the server passes it on to the other.

    >>> from fedgc import finite
    >>> coin = finite.Source([0.7, 0.3], loss=[[0, 1], [1, 0]], samples=2)
    >>> client = finite.Client(
    ...     coin,
    ...     messenger=lambda dataset, received, sent: {dataset[0]: 1.0},
    ...     learner=lambda dataset, received, sent: [0, 1] if received[-1] else [1, 0],
    ... )
    >>> def swap(received, sent):
    ...     first, second = received[-1]
    ...     return {(second, first): 1.0}
    >>> system = finite.System([client, client], swap, rounds=1)
    """

    clients: Sequence[Client]
    server: Server
    rounds: int
    ordered: bool = True

    def __post_init__(self) -> None:
        if not self.clients:
            raise FedGCError("A system needs at least one client.")
        _check_count(self.rounds, "rounds", 0)


def fedavg(
    sources: Sequence[Source],
    grid: ArrayLike,
    rounds: int,
    step: float,
    *,
    start: int = 0,
    noise: float = 0.0,
) -> System:
    """Build the system of federated averaging for a model with one parameter on a grid.

    In each round, every client sends the gradient of its empirical risk at the present model. The
    server averages the gradients, weighted by the clients' numbers of samples. It takes one step of
    gradient descent, and sends the new model to all clients.

    Parameters
    ----------
    sources : sequence of Source
        Each client's data.
    grid : (models,) array
        The parameter's rising values, one for each row of the losses. Gradients are finite
        differences along it, and the server rounds each step to its nearest value.
    rounds : int
        The number of rounds.
    step : float
        The learning rate.
    start : int
        The index in `grid` of the model at which the descent starts.
    noise : float
        The probability that a client ends with a uniformly drawn model instead of the server's.
        Without it the data fix the model, and the lautum information is infinite.

    Returns
    -------
    system : System
        The system, ready for `compose`.

    Examples
    --------
    Two clients learn a coin's bias under the squared loss, from 3 and from 5 tosses.

    >>> import numpy as np
    >>> from fedgc import finite
    >>> grid = np.linspace(0, 1, 9)
    >>> loss = np.subtract.outer(grid, [0, 1]) ** 2
    >>> sources = [finite.Source([0.8, 0.2], loss, 3), finite.Source([0.3, 0.7], loss, 5)]
    >>> system = finite.fedavg(sources, grid, rounds=2, step=0.5, noise=0.1)
    >>> [round(finite.analyse(algorithm).error, 5) for algorithm in finite.compose(system)]
    [0.036, 0.04725]
    """
    values = as_numbers(grid, "grid")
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
        model = sent[-1][0] if sent else start
        gradient = np.average(received[-1], weights=samples)
        moved = values[model] - step * gradient
        nearest = int(np.abs(values - moved).argmin())
        return {(nearest,) * len(sources): 1.0}

    clients = [_fedavg_client(source, values, start, noise) for source in sources]
    return System(clients, server, rounds, ordered=False)


def _fedavg_client(source: Source, grid: Vector, start: int, noise: float) -> Client:
    """Build a client that sends its gradient, and ends with the server's last model."""
    gradients = np.gradient(source.loss, grid, axis=0, edge_order=2 if len(grid) > 2 else 1)

    def messenger(dataset: Dataset, received: Messages, sent: Messages) -> dict[float, float]:
        model = received[-1] if received else start
        # The samples are sorted, so that rounding errors cannot make their order matter.
        return {float(gradients[model, sorted(dataset)].mean()): 1.0}

    def learner(dataset: Dataset, received: Messages, sent: Messages) -> Vector:
        model = received[-1] if received else start
        chances = np.full(len(grid), noise / len(grid))
        chances[model] += 1 - noise
        return chances

    return Client(source, messenger, learner)


def as_numbers(values: ArrayLike, what: str) -> Matrix:
    """Convert the values to floats, or raise an error that calls them `what`."""
    try:
        return np.array(values, dtype=float)
    except (TypeError, ValueError):
        raise FedGCError(f"{what} must be an array of numbers, not {values!r:.60}.") from None


def as_probabilities(values: ArrayLike, what: str) -> Vector:
    """Convert the values to a vector that sums to 1, or raise an error that calls them `what`."""
    vector = as_numbers(values, what)
    if vector.ndim != 1 or not (abs(vector.sum() - 1) <= _SUM_TOLERANCE and vector.min() >= 0):
        raise FedGCError(
            f"{what} must be probabilities, none negative and with a sum of 1, "
            f"not {np.array2string(vector, threshold=8)}."
        )
    return vector / vector.sum()


def _check_count(value: object, what: str, least: int) -> None:
    if not isinstance(value, Integral) or int(value) < least:
        raise FedGCError(f"{what} must be a whole number, {least} or more, not {value!r}.")
