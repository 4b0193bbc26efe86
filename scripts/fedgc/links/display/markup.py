"""The answer as HTML, for a notebook and for the report. Jinja keeps users' names text."""

from collections.abc import Sequence
from html import escape
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from fedgc.core.messages import listing
from fedgc.links.display import wording
from fedgc.links.display.graph import NODE_RADIUS, lay_out
from fedgc.links.findings import Findings
from fedgc.links.tags.effects import TagEffect


def templates(
    findings: Findings, effects: Sequence[TagEffect], seconds_each: float | None, *folders: Path
) -> Environment:
    """The templates here and in `folders`, with the findings and the words for them."""
    environment = Environment(
        loader=FileSystemLoader([Path(__file__).parent, *folders]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        duration=lambda samples: wording.duration(samples, seconds_each),
        figure="{:.3g}".format,
        listing=listing,
        listed=wording.listed,
        own_warnings=wording.own_warnings,
        percent=wording.percent,
        probability=wording.probability,
        thousands="{:,}".format,
        verdict=wording.verdict,
    )
    environment.globals.update(
        findings=findings,
        # Reversed, so that each link's strongest pair is the one that stays.
        strongest_tags={(x.source, x.target): x for x in reversed(effects)},
        links=wording.ranked(findings.links),
        headline=wording.headline(findings.links),
        graph=lay_out(findings),
        node_radius=NODE_RADIUS,
    )
    return environment


def summary_html(findings: Findings, effects: Sequence[TagEffect], warnings: Sequence[str]) -> str:
    template = templates(findings, effects, findings.interval_seconds).get_template("summary.html")
    return template.render() + "".join(f"<p>Warning: {escape(line)}</p>" for line in warnings)
