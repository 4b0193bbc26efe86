"""The Monte Carlo harness that every calibration runs on.

A calibration draws plants whose truth is known, runs several methods on each, and reports how
often each method is right. This module holds the part that does not depend on the subject:

1. `seeded_generators` gives each plant its own random stream, and shows the progress.
2. `run_methods` runs each `Method` on the plants, and gathers the outcomes in `Results`.
3. `markdown_table` lays out the summary.

The modules `link_calibration`, `monitor_calibration` and `fedgc_calibration` supply the plants,
the methods and the measures. docs/calibration.md explains the calibration of links.
"""

import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import numpy as np
import pandas as pd

from fedgc.core.messages import progress

# A test rejects below this p-value, and a link is detected below this q-value.
SIGNIFICANCE = 0.05

# What was measured on one plant, or on one pair of its processes, by the name of each measure.
Outcome = dict[str, Any]
PlantT = TypeVar("PlantT")


@dataclass(frozen=True)
class Method(Generic[PlantT]):
    """A method under test.

    Attributes
    ----------
    name : how the tables call it
    measure : runs the method on one plant, and yields its outcomes
    most_runs : if set, the method is run on only so many plants, because it is slow
    accepts : if set, tells whether the method can afford a plant. Other plants do not count as runs
    """

    name: str
    measure: Callable[[PlantT], Iterable[Outcome]]
    most_runs: int | None = None
    accepts: Callable[[PlantT], bool] | None = None


@dataclass
class Tally:
    """One method's number of runs, and every value that each of its measures took."""

    draws: int = 0
    outcomes: dict[str, list[float]] = field(default_factory=dict)

    def summary(self) -> Iterator[dict[str, Any]]:
        """Yield a row for each measure, with the median of an error and the mean of any other."""
        for measure, values in self.outcomes.items():
            average = np.median if measure.endswith("error") else np.mean
            value = float(average(values))
            yield {"draws": self.draws, "measure": measure, "value": value, "of": len(values)}


@dataclass(frozen=True)
class Results:
    """How often each method ran, and all outcomes in their order, each after its method's name."""

    runs: dict[str, int]
    outcomes: list[tuple[str, Outcome]]

    def rows(self) -> list[Outcome]:
        """Return each outcome with a `method`. An outcome that names its own method keeps it."""
        return [{"method": method, **outcome} for method, outcome in self.outcomes]

    def table(self) -> pd.DataFrame:
        """Return a table with a row for each outcome."""
        return pd.DataFrame(self.rows())

    def tallies(self) -> dict[str, Tally]:
        """Group the outcomes, which must be numbers, by method and by measure."""
        tallies = {method: Tally(runs) for method, runs in self.runs.items()}
        for method, outcome in self.outcomes:
            for measure, value in outcome.items():
                tallies[method].outcomes.setdefault(measure, []).append(float(value))
        return tallies


def seeded_generators(
    seed: int, count: int, title: str | None, label: object = None, **bar_options: Any
) -> Iterator[np.random.Generator]:
    """Yield the `seeded_generator` of each of `count` plants.

    A progress bar named `title` counts them, unless that is None. `bar_options` go to tqdm.
    """
    draws = range(count) if title is None else progress(range(count), title, **bar_options)
    for draw in draws:
        yield seeded_generator(seed, draw, label)


def seeded_generator(seed: int, draw: int, label: object = None) -> np.random.Generator:
    """Return the random stream of plant number `draw` in the family that `label` names.

    Each plant has its own stream, so adding plants or families leaves the others as they are. The
    label enters through its `repr`, so renaming a label's class or fields changes the plants.
    """
    if label is None:
        return np.random.default_rng([seed, draw])
    return np.random.default_rng([seed, zlib.crc32(repr(label).encode()), draw])


def run_methods(plants: Iterable[PlantT], methods: Sequence[Method[PlantT]]) -> Results:
    """Run each method on each plant that it accepts, until it has used up its runs.

    The plants are taken one at a time, so a generator need hold only one of them in memory.
    """
    runs = {method.name: 0 for method in methods}
    outcomes: list[tuple[str, Outcome]] = []
    for plant in plants:
        for method in methods:
            has_runs_left = method.most_runs is None or runs[method.name] < method.most_runs
            if has_runs_left and (method.accepts is None or method.accepts(plant)):
                runs[method.name] += 1
                outcomes.extend((method.name, outcome) for outcome in method.measure(plant))
    return Results(runs, outcomes)


def markdown_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Lay out a table in Markdown, without a line break at its end."""
    lines = []
    for row in (headings, ["---"] * len(headings), *rows):
        cells = [str(cell).replace("|", r"\|") for cell in row]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)
