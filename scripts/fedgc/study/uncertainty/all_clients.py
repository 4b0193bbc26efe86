"""All of a data set's clients together, for the studies that span them."""

from dataclasses import dataclass, replace

from fedgc.study.identification.model import Model
from fedgc.study.training.problem import ClientProblem, Rates
from fedgc.study.uncertainty.sources import Variances


@dataclass(frozen=True)
class Study:
    """A data set's clients, in the order of the model's processes, and the levels of its sweeps."""

    model: Model
    problems: list[ClientProblem]
    rates: list[Rates]
    levels: list[float]
    baseline: float

    @property
    def rounds(self) -> int:
        return len(self.problems[0].rounds)

    def variances(self, sweep: str, level: float) -> Variances:
        return replace(Variances(self.baseline, self.baseline, self.baseline), **{sweep: level})
