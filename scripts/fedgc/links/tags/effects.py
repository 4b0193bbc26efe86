"""Each link's pairs of tags, with what the record adds to the server's word."""

from dataclasses import dataclass, replace

import numpy as np

from fedgc.core.arrays import Vector
from fedgc.core.lagged_moments import rows_since_break
from fedgc.core.progress import progress
from fedgc.links.findings import Findings
from fedgc.links.tags.sources import true_source
from fedgc.links.tags.step_response import StepResponse, step_response
from fedgc.reading.record import Record

_MOST_HELD_STILL = 6


@dataclass(frozen=True)
class TagEffect:
    """`response` is in the files' units. There is none without the record, or for a swing."""

    source: str
    source_sensor: str
    target: str
    target_sensor: str
    strength: float
    q_value: float
    delay: int
    is_linear: bool
    is_firm: bool
    response: StepResponse | None = None


def from_messages(findings: Findings) -> list[TagEffect]:
    """Those of the firm links first, with Benjamini and Bogomolov's q-values for a second stage."""
    found = [link for link in findings.links if link.detected]
    tested = sum(link.status != "untestable" for link in findings.links)
    return [
        TagEffect(
            link.source,
            pair.source_sensor,
            link.target,
            pair.target_sensor,
            pair.strength,
            q_value,
            pair.lag,
            pair.is_linear,
            link.grade == "firm",
        )
        for link in sorted(found, key=lambda link: (link.grade != "firm", -link.strength))
        for pair in link.tags
        if (q_value := max(link.q_value, pair.p_value * tested / len(found))) < findings.fdr
        and pair.source_sensor
        and pair.target_sensor
    ]


def from_record(findings: Findings, record: Record) -> list[TagEffect]:
    readings, effects = _Readings(record), list[TagEffect]()
    for effect in progress(from_messages(findings), "naming tags", unit="pair"):
        if refined := readings.with_true_source(effect, effects):
            effects.append(refined)
    return [readings.with_response(x, effects) for x in progress(effects, "gains", unit="pair")]


class _Readings:
    def __init__(self, record: Record) -> None:
        self.record, self.depth = record, rows_since_break(record.segment)
        self.inputs = [(x - x.mean()) / x.std() for x in record.inputs.values() if np.ptp(x)]

    def of(self, process: str, sensor: str) -> Vector:
        return self.record.column(process, sensor)[0]

    def with_true_source(self, effect: TagEffect, earlier: list[TagEffect]) -> TagEffect | None:
        """None if the link's stronger pairs account for this one."""
        if not effect.is_linear:
            return effect
        same_link = [x for x in earlier if (x.source, x.target) == (effect.source, effect.target)]
        taken = [x.source_sensor for x in same_link if x.target_sensor == effect.target_sensor]
        names = self.record.processes[effect.source]
        found = true_source(
            self.record.of_process(effect.source),
            names.index(effect.source_sensor),
            effect.delay,
            self.of(effect.target, effect.target_sensor),
            self.record.of_process(effect.target),
            [self.of(effect.source, sensor) for sensor in taken],
            self.depth,
        )
        if found is None or names[found[0]] in taken:
            return None if same_link else effect
        return replace(effect, source_sensor=names[found[0]], delay=found[1])

    def with_response(self, effect: TagEffect, effects: list[TagEffect]) -> TagEffect:
        """The inputs and the process's other firm drivers are held still."""
        ends = (effect.source, effect.source_sensor), (effect.target, effect.target_sensor)
        drivers = [
            (x.source, x.source_sensor) for x in effects if x.is_firm and x.target == effect.target
        ]
        others = [self.of(*tag) for tag in dict.fromkeys(drivers) if tag != ends[0]]
        others = [*others[:_MOST_HELD_STILL], *self.inputs]
        held = np.reshape(others, (len(others), len(self.depth))).T
        (source, source_unit), (target, target_unit) = (self.record.column(*tag) for tag in ends)
        response = effect.is_linear and step_response(
            source, target, held, self.depth, effect.delay
        )
        if not response:
            return effect
        band = response.band * target_unit / source_unit
        return replace(effect, delay=response.delay, response=replace(response, band=band))
