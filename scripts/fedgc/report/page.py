"""Filling the page's template. Jinja escapes every value, so users' names stay text."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import yaml
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from fedgc.core.locations import PACKAGE
from fedgc.report.graph import NODE_RADIUS, lay_out
from fedgc.report.links import Link, duration, headline, listed, percent, probability

Content = Mapping[str, Any]


@dataclass(frozen=True)
class Report:
    """What the page shows. Each `Content` is that of a JSON file in the results."""

    name: str
    links: Sequence[Link]
    edges: Content
    card: Content
    identification: Content
    generalization: Content
    privacy: Content
    ledger: Sequence[Content]
    training_warnings: Sequence[str]
    pictures: Mapping[str, bytes]
    settings: Content
    versions: Mapping[str, str]


def render(report: Report) -> str:
    environment = Environment(
        loader=FileSystemLoader(PACKAGE / "report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        base64=lambda content: base64.b64encode(content).decode(),
        duration=lambda samples: duration(samples, report.card.get("seconds_between_rows")),
        listed=listed,
        percent=percent,
        probability=probability,
        thousands="{:,}".format,
        yaml=lambda value: yaml.safe_dump(value, sort_keys=False, allow_unicode=True),
    )
    found = [link for link in report.links if link.detected]
    highs = [link.strength_high for link in report.links if link.status != "untestable"]
    return environment.get_template("page.html").render(
        **vars(report),
        # The page gets passed around, and levels in the plant's own units are the owner's to share.
        card_without_values={k: v for k, v in report.card.items() if k != "mean_and_deviation"},
        found=found,
        headline=headline(report.links),
        graph=lay_out(list(report.card["processes"]), found),
        node_radius=NODE_RADIUS,
        widest=max(highs, default=0) or 1,
        warnings=_warnings(report),
    )


def _warnings(report: Report) -> dict[str, list[str]]:
    """Each warning once, under the step that it concerns."""
    of_processes = [
        w for process in report.edges["processes"].values() for w in process["warnings"]
    ]
    of_links = [warning for link in report.links for warning in link.warnings]
    groups = {
        "The links": [*report.edges["warnings"], *of_processes, *of_links],
        "The data": report.card.get("warnings", []),
        "FedGC and its reference model": [
            *report.identification["warnings"],
            *report.training_warnings,
            *report.privacy.get("warnings", []),
        ],
    }
    return {title: list(dict.fromkeys(found)) for title, found in groups.items() if found}
