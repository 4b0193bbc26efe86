"""The settings of the test for links."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from numbers import Integral, Real

from fedgc.core.defaults import default
from fedgc.core.messages import FedGCError, did_you_mean

# The most that one fit takes of a process. A wider one is fitted in parts, and screened.
MOST_SERIES = 64
# Above any process that can be read, so it only stops a slip or a damaged message.
MOST_SENT = 10_000
# What a site sends unless told otherwise: states, or any series from `fedgc site`.
FEW_SERIES = 8
# The lagged products grow with it. Longer delays are for the means, or for resampling.
_LONGEST_LAG = 500


@dataclass(frozen=True)
class EdgeSettings:
    """The `edges` section of the configuration, in which `auto` is None."""

    fdr: float = default("edges", "fdr")
    max_lag: int | None = default("edges", "max_lag")
    order: int | Mapping[str, int] | None = default("edges", "order")
    max_states: int | None = default("edges", "max_states")

    def __post_init__(self) -> None:
        if not (isinstance(self.fdr, Real) and 0 < self.fdr < 1):
            raise FedGCError(f"fdr is {self.fdr!r}. Set it between 0 and 1, such as 0.05.")
        orders = self.order.values() if isinstance(self.order, Mapping) else [self.order]
        for name, value, most in (
            ("max_lag", self.max_lag, _LONGEST_LAG),
            ("max_states", self.max_states, MOST_SENT),
            *(("order", order, MOST_SERIES) for order in orders),
        ):
            if value is not None and not (isinstance(value, Integral) and 1 <= value <= most):
                raise FedGCError(f"{name} is {value!r}. Set it to a whole number from 1 to {most}.")

    def order_of(self, process: str) -> int | None:
        return self.order.get(process) if isinstance(self.order, Mapping) else self.order

    def check_names(self, processes: Collection[str]) -> None:
        for name in self.order if isinstance(self.order, Mapping) else ():
            if name not in processes:
                hint = did_you_mean(str(name), processes)
                raise FedGCError(f'The edges order names "{name}", which is no process.{hint}')
