"""A federated system on finite alphabets: its clients, its server and their kernels.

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
