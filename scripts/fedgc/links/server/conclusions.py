"""The server's conclusions, by name."""

from collections.abc import Sequence

import numpy as np

from fedgc.core.arrays import Vector
from fedgc.links.findings import Findings, Link, Removed, Sender
from fedgc.links.message import Message
from fedgc.links.server.combining import Edge, combine
from fedgc.links.settings import EdgeSettings

_MOST_SENSORS_NAMED = 3


def conclude(
    messages: Sequence[Message], settings: EdgeSettings, offsets: Sequence[str] = ()
) -> Findings:
    found = combine(messages, settings, offsets)
    lagged, patterns = found.lagged, found.patterns
    senders = {
        message.process: Sender(
            message.sensors,
            len(message.states),
            message.order,
            lagged.processes[m].order if lagged else 0,
            (lagged.processes[m] if lagged else message).knows_its_noise,
            found.process_warnings[m],
            message.epsilon,
            message.delta,
            message.file_bytes,
        )
        for m, message in enumerate(messages)
    }
    removed = Removed(
        patterns.period if patterns.period > 1 else None,
        [1 / frequency for frequency in patterns.lines],
        1 + patterns.waves,
        len(patterns.level_starts),
    )
    links = [_link(edge, messages) for edge in found.edges]
    sizes = (lagged.rows, lagged.lags) if lagged else (0, 0)
    return Findings(links, senders, settings.fdr, *sizes, found.interval, found.warnings, removed)


def _link(edge: Edge, messages: Sequence[Message]) -> Link:
    source, target, effect = messages[edge.source], messages[edge.target], edge.effect
    strength = (effect.strength, effect.low, effect.high) if effect else (np.nan, np.nan, np.nan)
    return Link(
        source.process,
        target.process,
        *strength,
        edge.p_value,
        edge.q_value,
        edge.detected,
        edge.status,
        edge.lag,
        _most_involved(source.sensors, effect.source_shares) if effect else [],
        _most_involved(target.sensors, effect.target_shares) if effect else [],
        edge.warnings,
    )


def _most_involved(sensors: list[str], shares: Vector) -> list[str]:
    """The first few, without those that show under half as much as the best."""
    ranked = sorted(zip(-shares.round(9), sensors, strict=True))[:_MOST_SENSORS_NAMED]
    return [name for share, name in ranked if share <= ranked[0][0] / 2]
