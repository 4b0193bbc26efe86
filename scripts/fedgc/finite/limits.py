"""Refusing a finite system that is too large to enumerate, before the work is done."""

import math
from collections import Counter
from collections.abc import Sequence

from fedgc.core.messages import FedGCError
from fedgc.finite.system import System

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
