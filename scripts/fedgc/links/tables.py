"""The findings as edges.csv, couplings.csv, tags.csv, edges.json and ledger.csv.

The words for each ordered pair's result.
"""

import math
from collections.abc import Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fedgc.core.messages import listing
from fedgc.core.storage import write_json, write_table
from fedgc.links.findings import Coupling, Findings, Link
from fedgc.links.gains import TagEffect

_NUMBER_BYTES = 8
_NUMBERS = ("strength", "strength_low", "strength_high", "p_value", "q_value")


def write_findings(findings: Findings, *, edges: Path, summary: Path) -> None:
    write_json(summary, _details(findings))
    write_table(edges, edge_table(findings))


def edge_table(findings: Findings) -> pd.DataFrame:
    table = pd.DataFrame(
        {
            **_picked(link, "source", "target", *_NUMBERS, "detected", "status"),
            "warnings": " ".join(link.warnings),
            "grade": link.grade,
            "lag": link.lag if link.detected else None,
            "source_sensor": link.tags[0].source_sensor if link.tags else "",
            "target_sensor": link.tags[0].target_sensor if link.tags else "",
            "why_weak": link.why_weak,
            "method": link.method,
            "scale": None if link.status == "untestable" else link.scale,
        }
        for link in findings.links
    )
    return table.astype({"lag": float, "scale": float})


def coupling_table(couplings: Sequence[Coupling]) -> pd.DataFrame:
    return pd.DataFrame(map(asdict, couplings), columns=[x.name for x in fields(Coupling)])


def tag_table(effects: Sequence[TagEffect]) -> pd.DataFrame:
    names = ["source", "source_sensor", "target", "target_sensor", "strength", "q_value", "delay"]
    gains = [x.response.gain if x.response else [np.nan] * 3 for x in effects]
    table = pd.DataFrame([_picked(effect, *names) for effect in effects], columns=names)
    return table.join(pd.DataFrame(gains, columns=["gain", "gain_low", "gain_high"], dtype=float))


def ledger_table(findings: Findings) -> pd.DataFrame:
    """What each site sent, beside what FedGC at the same order and the raw readings would take."""
    return pd.DataFrame(
        {
            "process": name,
            "rows": site.rows,
            "sensors": len(site.sensors),
            "states": site.sent,
            "message_bytes": site.message_bytes,
            "fedgc_bytes": 2 * _NUMBER_BYTES * site.rows * site.sent,
            "raw_bytes": _NUMBER_BYTES * site.rows * len(site.sensors),
            "epsilon": site.epsilon,
            "delta": site.delta,
            "total_bytes": site.bytes_sent,
        }
        for name, site in findings.processes.items()
    )


def _details(findings: Findings) -> dict[str, Any]:
    keys = ("source", "target", "lag", "source_sensors", "target_sensors", "warnings")
    return {
        **_picked(findings, "fdr", "rows_used", "max_lag", "interval_seconds", "warnings"),
        "reaches": findings.reaches,
        "removed": asdict(findings.removed),
        "processes": {
            name: {
                "sensors": len(site.sensors),
                **_picked(site, "order", "noise_identified", "warnings"),
            }
            for name, site in findings.processes.items()
        },
        "edges": [_picked(link, *keys) for link in findings.links],
    }


def _picked(content: object, *keys: str) -> dict[str, Any]:
    return {key: getattr(content, key) for key in keys}


def verdict(link: Link) -> str:
    if link.status == "untestable":
        return "untestable"
    found = {"firm": "firm link", "weak": f"weak: {link.why_weak}", "": "no link found"}[link.grade]
    return found if link.status == "ok" else f"{found}, doubtful"


def ranked(links: Sequence[Link]) -> list[Link]:
    """The firm links first, then the weak ones, the strongest at the top."""
    return sorted(
        links,
        key=lambda x: (
            x.grade != "firm",
            not x.detected,
            1 if math.isnan(x.strength) else -x.strength,
        ),
    )


def headline(links: Sequence[Link]) -> str:
    tested = [link for link in links if link.status != "untestable"]
    if not tested:
        return "No pair of processes could be tested. The warnings say why."
    firm = [link for link in tested if link.grade == "firm"]
    verb = "shows" if len(firm) == 1 else "show"
    sentences = [
        f"{len(firm) or 'None'} of the {len(tested)} tested directions {verb} a firm link."
    ]
    if doubtful := sum(link.status == "doubtful" for link in firm):
        sentences.append(f"For {doubtful} of them, read the warning first.")
    if weak := sum(link.grade == "weak" for link in tested):
        sentences.append(f"{weak} {'shows' if weak == 1 else 'show'} a weak one.")
    if unseen := sum(link.status == "doubtful" and not link.detected for link in tested):
        sentences.append(f"In {unseen}, a link could have gone unseen.")
    if untested := len(links) - len(tested):
        sentences.append(f"{untested} more could not be tested.")
    return " ".join(sentences)


def own_warnings(link: Link) -> list[str]:
    """Without the link's name, for where that is known."""
    return [line.removeprefix(f"{link.source} → {link.target}: ") for line in link.warnings]


def doubts(links: Sequence[Link]) -> list[str]:
    """Each warning once, after the directions that it concerns."""
    concerned: dict[str, list[str]] = {}
    for link in ranked(links):
        for line in own_warnings(link):
            concerned.setdefault(line, []).append(f"{link.source} → {link.target}")
    return [f"{listing(pairs)}: {line}" for line, pairs in concerned.items()]
