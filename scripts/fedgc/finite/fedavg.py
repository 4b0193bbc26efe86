"""FedAvg as a finite system: gradients go up, and the model that they lead to comes down."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from fedgc.core.arrays import Vector
from fedgc.core.messages import FedGCError
from fedgc.finite.system import Client, Dataset, Messages, Source, System, numbers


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
