"""Turning p-values and the known links into the rates that the calibration reports."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fedgc.links.server.grades import q_values

_LEVEL = 0.05


@dataclass
class Tally:
    """One method's outcomes in one case. Each list holds one entry for each pair, or draw."""

    draws: int = 0
    outcomes: dict[str, list[float]] = field(default_factory=dict)

    def add(self, measure: str, outcome: float) -> None:
        self.outcomes.setdefault(measure, []).append(float(outcome))

    def add_draw(
        self, p_values: Mapping[tuple[int, int], float], links: Collection[tuple[int, int]]
    ) -> None:
        """An untestable pair has a p-value of NaN: it is a missed link, and no true negative."""
        self.draws += 1
        tested = {pair: p for pair, p in p_values.items() if not np.isnan(p)}
        adjusted = zip(tested, q_values(np.array(list(tested.values()))), strict=True)
        detected = {pair for pair, q in adjusted if q < _LEVEL}
        indirect = {(a, d) for a, b in links for c, d in links if b == c}
        for pair in p_values:
            self.add("untestable", pair not in tested)
            if pair in links:
                self.add("power", pair in detected)
            elif pair in tested:
                self.add("false_positives", tested[pair] < _LEVEL)
                if pair in indirect:
                    self.add("indirect_false_positives", tested[pair] < _LEVEL)
        for pair in detected:
            self.add("detected_true", pair in links)
        self.add("false_discoveries", len(detected - set(links)) / max(len(detected), 1))

    def summary(self) -> Iterator[dict[str, Any]]:
        for measure, outcomes in self.outcomes.items():
            average = np.median if measure.endswith("error") else np.mean
            value = float(average(outcomes))
            yield {"draws": self.draws, "measure": measure, "value": value, "of": len(outcomes)}
