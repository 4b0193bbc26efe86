"""Laying out the links and couplings: processes on a circle, and a curve for each.

The graph of links in matplotlib, in the user's own style.

The answer as HTML, for a notebook and for the report. Jinja keeps users' names text.
"""

import cmath
import math
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from matplotlib import pyplot
from matplotlib.figure import Figure
from matplotlib.patches import Circle, FancyArrowPatch, PathPatch
from matplotlib.path import Path as BezierPath

from fedgc.core.messages import duration, listed, listing, percent, probability
from fedgc.core.plotting import literal
from fedgc.links.findings import Coupling, Findings, Link
from fedgc.links.gains import TagEffect
from fedgc.links.tables import (
    headline,
    own_warnings,
    ranked,
    verdict,
)

NODE_RADIUS = 9
_LONGEST_LABEL = 26
_LETTER_WIDTH = 9
_ARROW_LENGTH = 13
# On a ring of more processes, an arrow that skips some would brush their nodes.
_ROOMY_RING = 6


@dataclass(frozen=True)
class Node:
    name: str
    label: str
    centre: complex
    label_at: complex
    anchor: str


@dataclass(frozen=True)
class Arrow:
    """`points` are the start, the control point and the end of a quadratic curve."""

    link: Link
    points: tuple[complex, complex, complex]
    width: float

    @property
    def is_dashed(self) -> bool:
        return self.link.grade == "weak"

    @property
    def colour(self) -> str:
        return "#a5adb5" if self.is_dashed else "#0072b2" if self.link.status == "ok" else "#b35900"

    @property
    def path(self) -> str:
        return _path(self.points)


@dataclass(frozen=True)
class Tie:
    """A coupling has no direction, and so no head."""

    coupling: Coupling
    points: tuple[complex, complex, complex]
    colour = "#009e73"

    @property
    def path(self) -> str:
        return _path(self.points)


@dataclass(frozen=True)
class Graph:
    """SVG coordinates as complex numbers, with the origin in the middle."""

    nodes: list[Node]
    arrows: list[Arrow]
    ties: list[Tie]
    width: float
    height: float

    def path(self, source: str, target: str) -> str:
        """Of an arrow between any two processes."""
        centres = {node.name: node.centre for node in self.nodes}
        return _path(_curve(centres[source], centres[target], len(centres)))


def lay_out(findings: Findings) -> Graph:
    processes, links = findings.processes, findings.links
    firm, weak = ([link for link in links if link.grade == grade] for grade in ("firm", "weak"))
    # Weak links lie underneath, and are left out where they would bury the firm ones.
    links = weak + firm if len(weak) <= len(processes) else firm
    radius = max(110, 11 * len(processes))
    nodes = {}
    for number, name in enumerate(processes):
        outward = -cmath.exp(2j * math.pi * number / len(processes))
        label = name if len(name) <= _LONGEST_LABEL else f"{name[: _LONGEST_LABEL - 1]}…"
        anchor = "middle" if abs(outward.real) < 0.05 else "start" if outward.real > 0 else "end"
        nodes[name] = Node(name, label, radius * outward, (radius + 22) * outward, anchor)
    strongest = max((link.strength for link in links), default=0) or 1
    arrows = [
        Arrow(
            link,
            _curve(nodes[link.source].centre, nodes[link.target].centre, len(processes)),
            1.2 + 3.3 * math.sqrt(link.strength / strongest) * (link.grade == "firm"),
        )
        for link in links
    ]
    ties = [
        Tie(x, _curve(nodes[x.a].centre, nodes[x.b].centre, len(processes), has_head=False))
        for x in findings.couplings or ()
    ]
    label_room = 30 + _LETTER_WIDTH * max(len(node.label) for node in nodes.values())
    reach = max(abs(node.centre.imag) for node in nodes.values())
    return Graph(list(nodes.values()), arrows, ties, 2 * (radius + label_room), 2 * (reach + 45))


def _path(points: Sequence[complex]) -> str:
    return "M{} Q{} {}".format(*(f"{z.real:.1f},{z.imag:.1f}" for z in points))


def _curve(
    source: complex, target: complex, nodes: int, has_head: bool = True
) -> tuple[complex, complex, complex]:
    """Bent inwards, clear of the nodes between, and to one side, clear of the opposite link."""
    inwards = 0.3 if nodes > _ROOMY_RING else 0
    middle, chord = (source + target) / 2, target - source
    control = (1 - inwards * min(abs(chord) / abs(source), 1)) * middle + 0.1j * chord * has_head
    start = source + (NODE_RADIUS + 3) * (control - source) / abs(control - source)
    gap = _ARROW_LENGTH if has_head else 3
    end = target + (NODE_RADIUS + gap) * (control - target) / abs(control - target)
    return start, control, end


_UNITS_PER_INCH = 96
_ALIGNMENTS = {"start": "left", "middle": "center", "end": "right"}


def draw_graph(findings: Findings, axes: Any = None) -> Figure:
    graph = lay_out(findings)
    if axes is None:
        size = graph.width / _UNITS_PER_INCH, graph.height / _UNITS_PER_INCH
        axes = pyplot.figure(figsize=size).add_axes((0, 0, 1, 1))
    for tie in graph.ties:
        line = PathPatch(
            _curve_path(tie.points), fill=False, color=tie.colour, linestyle=":", linewidth=2
        )
        axes.add_patch(line)
    for arrow in graph.arrows:
        curve = _curve_path(arrow.points)
        shape: Any = {"arrowstyle": "-|>", "mutation_scale": 14, "linewidth": 0.75 * arrow.width}
        dashes = (0, (3, 2)) if arrow.is_dashed else "-"
        axes.add_patch(FancyArrowPatch(path=curve, color=arrow.colour, linestyle=dashes, **shape))
    for node in graph.nodes:
        axes.add_patch(Circle((node.centre.real, node.centre.imag), NODE_RADIUS, color="0.1"))
        place = {"ha": _ALIGNMENTS[node.anchor], "va": "center"}
        axes.text(node.label_at.real, node.label_at.imag, literal(node.label), **place)
    axes.set_xlim(-graph.width / 2, graph.width / 2)
    axes.set_ylim(graph.height / 2, -graph.height / 2)
    axes.set_aspect("equal")
    axes.set_axis_off()
    return axes.figure


def _curve_path(points: Sequence[complex]) -> BezierPath:
    return BezierPath(
        [(z.real, z.imag) for z in points],
        [BezierPath.MOVETO, BezierPath.CURVE3, BezierPath.CURVE3],
    )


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
        duration=lambda samples: duration(samples, seconds_each),
        figure="{:.3g}".format,
        listing=listing,
        listed=listed,
        own_warnings=own_warnings,
        percent=percent,
        probability=probability,
        thousands="{:,}".format,
        verdict=verdict,
    )
    environment.globals.update(
        findings=findings,
        # Reversed, so that each link's strongest pair is the one that stays.
        strongest_tags={(x.source, x.target): x for x in reversed(effects)},
        links=ranked(findings.links),
        headline=headline(findings.links),
        graph=lay_out(findings),
        node_radius=NODE_RADIUS,
    )
    return environment


def summary_html(findings: Findings, effects: Sequence[TagEffect], warnings: Sequence[str]) -> str:
    template = templates(findings, effects, findings.interval_seconds).get_template("summary.html")
    return template.render() + "".join(f"<p>Warning: {escape(line)}</p>" for line in warnings)
