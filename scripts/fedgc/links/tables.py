"""The findings as the rows of edges.csv, the content of edges.json and the ledger."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fedgc.core.arrays import Vector
from fedgc.links.message import Message
from fedgc.links.server.combining import Edge, Findings

Row = dict[str, Any]

_NUMBER_BYTES = 8
_MOST_SENSORS_NAMED = 3


def edge_rows(findings: Findings, messages: Sequence[Message]) -> list[Row]:
    return [
        {
            "source": messages[edge.source].process,
            "target": messages[edge.target].process,
            "strength": edge.effect.strength if edge.effect else np.nan,
            "strength_low": edge.effect.low if edge.effect else np.nan,
            "strength_high": edge.effect.high if edge.effect else np.nan,
            "p_value": edge.p_value,
            "q_value": edge.q_value,
            "detected": edge.detected,
            "status": edge.status,
            "warnings": " ".join(edge.warnings),
        }
        for edge in findings.edges
    ]


def details(findings: Findings, messages: Sequence[Message], fdr: float) -> dict[str, Any]:
    lagged, patterns = findings.lagged, findings.patterns
    return {
        "fdr": fdr,
        "rows_used": lagged.rows if lagged else 0,
        "max_lag": lagged.lags if lagged else 0,
        "interval_seconds": findings.interval,
        "warnings": findings.warnings,
        "removed": {
            "period": patterns.period if patterns.period > 1 else None,
            "sinusoid_periods": [1 / frequency for frequency in patterns.lines],
            "drift_terms": 1 + patterns.waves,
            "level_changes": len(patterns.level_starts),
        },
        "processes": {
            message.process: {
                "sensors": len(message.sensors),
                "order": lagged.processes[m].order if lagged else 0,
                "noise_identified": (lagged.processes[m] if lagged else message).knows_its_noise,
                "warnings": findings.process_warnings[m],
            }
            for m, message in enumerate(messages)
        },
        "edges": [_edge_details(edge, messages) for edge in findings.edges],
    }


def _edge_details(edge: Edge, messages: Sequence[Message]) -> Row:
    source, target, effect = messages[edge.source], messages[edge.target], edge.effect
    return {
        "source": source.process,
        "target": target.process,
        "lag": edge.lag,
        "source_sensors": _most_involved(source.sensors, effect.source_shares) if effect else [],
        "target_sensors": _most_involved(target.sensors, effect.target_shares) if effect else [],
        "warnings": edge.warnings,
    }


def _most_involved(sensors: list[str], shares: Vector) -> list[str]:
    """The first few, without those that show under half as much as the best."""
    ranked = sorted(zip(-shares.round(9), sensors, strict=True))[:_MOST_SENSORS_NAMED]
    return [name for share, name in ranked if share <= ranked[0][0] / 2]


def ledger_rows(messages: Sequence[Message], file_sizes: Sequence[int]) -> list[Row]:
    """What each site sent, beside what FedGC at the same order and the raw readings would take."""
    return [
        {
            "process": message.process,
            "rows": len(message.states),
            "sensors": len(message.sensors),
            "states": message.order,
            "message_bytes": size,
            "fedgc_bytes": 2 * _NUMBER_BYTES * message.states.size,
            "raw_bytes": _NUMBER_BYTES * len(message.states) * len(message.sensors),
            "epsilon": message.epsilon,
            "delta": message.delta,
        }
        for message, size in zip(messages, file_sizes, strict=True)
    ]
