"""Each link's pairs of tags, with what the record adds to the server's word."""

from dataclasses import dataclass, replace

import numpy as np

from fedgc.core.messages import mapped, progress
from fedgc.core.regression import rows_since_break
from fedgc.links.findings import Findings
from fedgc.links.site.glitches import without_glitches
from fedgc.links.tags.sources import true_source
from fedgc.links.tags.step_response import Held, StepResponse, step_response
from fedgc.reading.record import Record

# Each other driver adds a set of lag windows to the fit, and widens the gain's interval.
_MOST_HELD_STILL = 6
# The server's delay is rough, but a much wider search could settle on another path's.
_LAG_MARGIN, _WIDEST_MARGIN = 4, 16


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
    readings, sent, effects = _Readings(record), from_messages(findings), list[TagEffect]()
    scales = {(link.source, link.target): link.scale for link in findings.links}
    for i, effect in enumerate(progress(sent, "naming tags", unit="pair")):
        later = [x for x in sent[i:] if x.source != effect.source]
        scale = scales[effect.source, effect.target]
        if refined := readings.with_true_source(effect, effects, later, scale):
            effects.append(refined)
    return mapped(lambda x: readings.with_response(x, effects), effects, "gains", unit="pair")


class _Readings:
    def __init__(self, record: Record) -> None:
        self.record = replace(record, values=without_glitches(record.values)[0])
        self.depth = rows_since_break(record.segment)
        inputs = (without_glitches(x[:, None])[0][:, 0] for x in record.inputs.values())
        self.inputs = [((x - x.mean()) / x.std(), 0) for x in inputs if np.ptp(x)]

    def with_true_source(
        self, effect: TagEffect, earlier: list[TagEffect], later: list[TagEffect], scale: int
    ) -> TagEffect | None:
        """None if the link's stronger pairs account for this one."""
        same_link = [x for x in earlier if (x.source, x.target) == (effect.source, effect.target)]
        taken = [x for x in same_link if x.target_sensor == effect.target_sensor]
        rivals = [x for x in earlier + later if x.source != effect.source]
        names, sources = self.record.processes[effect.source], self.record.of_process(effect.source)
        named = names.index(effect.source_sensor)
        if not effect.is_linear:
            # A switch's square, or a skewed flow's, may only be standing in for the reading.
            sources, names, named = sources[:, [named]] ** [1, 2], [effect.source_sensor], 0
        # The server tries long delays more sparsely, and sees them in whole means.
        margin = max(_LAG_MARGIN, scale, min(effect.delay // 4, _WIDEST_MARGIN))
        found = true_source(
            sources,
            named,
            range(max(effect.delay - margin, 1), effect.delay + margin + 1),
            self.record.column(effect.target, effect.target_sensor)[0],
            self.record.of_process(effect.target),
            self._held(taken + _other_drivers(effect, rivals)),
            self.depth,
        )
        if not effect.is_linear and (found is None or found[0]):
            return effect
        if found is None or names[found[0]] in (x.source_sensor for x in taken):
            return None if same_link else effect
        return replace(effect, source_sensor=names[found[0]], delay=found[1], is_linear=True)

    def with_response(self, effect: TagEffect, effects: list[TagEffect]) -> TagEffect:
        """The inputs and the process's other firm drivers are held still."""
        ends = (effect.source, effect.source_sensor), (effect.target, effect.target_sensor)
        others = [*self._held(_other_drivers(effect, effects)), *self.inputs]
        (source, source_unit), (target, target_unit) = (self.record.column(*tag) for tag in ends)
        response = effect.is_linear and step_response(
            source, target, others, self.depth, effect.delay
        )
        if not response:
            return effect
        band = response.band * target_unit / source_unit
        # A response that may be none has no start to speak of.
        delay = response.delay if response.gain[1] * response.gain[2] > 0 else effect.delay
        return replace(effect, delay=delay, response=replace(response, band=band))

    def _held(self, drivers: list[TagEffect]) -> list[Held]:
        """From a little before each one's delay, which may be late by that much."""
        return [
            (self.record.column(x.source, x.source_sensor)[0], max(x.delay - 2, 1)) for x in drivers
        ]


def _other_drivers(effect: TagEffect, effects: list[TagEffect]) -> list[TagEffect]:
    """One firm pair for each other sensor that drives the process, those of its sensor first."""
    firm = [x for x in effects if x.is_firm and x.target == effect.target]
    drivers = {(effect.source, effect.source_sensor): effect}
    for x in sorted(firm, key=lambda x: x.target_sensor != effect.target_sensor):
        drivers.setdefault((x.source, x.source_sensor), x)
    return list(drivers.values())[1 : 1 + _MOST_HELD_STILL]
