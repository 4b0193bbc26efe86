"""The graph of links, in matplotlib and as HTML.

`lay_out_graph` puts the processes on a circle. It joins them by a curved arrow for each link, and
by a dotted line for each coupling. `draw_graph` draws that layout with matplotlib, in the user's
own style. The template summary.html draws the same layout as SVG, with a sentence on each firm
link. A notebook shows that summary, and the report opens with it.

A point is a complex number ``x + iy`` in SVG's pixels. The origin is the centre of the circle, and
y points down.
"""

from __future__ import annotations

import cmath
import math
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from fedgc.core.messages import (
    format_percent,
    format_probability,
    format_samples,
    join_all,
    join_first,
)
from fedgc.links.findings import Coupling, Findings, Link
from fedgc.links.gains import TagEffect
from fedgc.links.tables import describe_link, own_warnings, rank_links, summarise_links

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from matplotlib.path import Path as BezierPath

# A quadratic Bézier curve is given by its start, its control point and its end.
Curve = tuple[complex, complex, complex]

# These lengths are in pixels.
NODE_RADIUS = 9
_LETTER_WIDTH = 9
_ARROWHEAD_LENGTH = 13
_PIXELS_PER_INCH = 96

# A name with more characters is cut short.
_LONGEST_LABEL = 26
# With more processes than this, an arrow that skips some would touch their nodes unless it bent.
_MAX_NODES_WITHOUT_BEND = 6
# SVG's text anchors, under matplotlib's names.
_ALIGNMENTS = {"start": "left", "middle": "center", "end": "right"}


@dataclass(frozen=True)
class Node:
    """A process in the graph. `label_at` and the SVG text `anchor` place its label."""

    name: str
    label: str
    centre: complex
    label_at: complex
    anchor: str


@dataclass(frozen=True)
class Arrow:
    """A link in the graph. It is grey and dashed if weak, orange if doubtful, and else blue."""

    link: Link
    points: Curve
    width: float

    @property
    def is_dashed(self) -> bool:
        return self.link.grade == "weak"

    @property
    def colour(self) -> str:
        if self.is_dashed:
            return "#a5adb5"
        return "#0072b2" if self.link.status == "ok" else "#b35900"

    @property
    def path(self) -> str:
        return _svg_path(self.points)


@dataclass(frozen=True)
class CouplingLine:
    """A coupling in the graph. It has no direction, so its line has no arrowhead."""

    coupling: Coupling
    points: Curve
    colour = "#009e73"

    @property
    def path(self) -> str:
        return _svg_path(self.points)


@dataclass(frozen=True)
class Graph:
    """The layout of a whole graph, which fits in a box of this size around the origin."""

    nodes: list[Node]
    arrows: list[Arrow]
    coupling_lines: list[CouplingLine]
    width: float
    height: float

    def path(self, source: str, target: str) -> str:
        """Return the SVG path of an arrow between any two processes, whether linked or not."""
        centres = {node.name: node.centre for node in self.nodes}
        return _svg_path(_curve_between(centres[source], centres[target], len(centres)))


# Drawing


def draw_graph(findings: Findings, axes: Any = None) -> Figure:
    """Draw the graph on matplotlib's `axes`, or on a new figure of pyplot's."""
    # The commands draw only HTML, and should not wait for matplotlib.
    from matplotlib import pyplot
    from matplotlib.patches import Circle, FancyArrowPatch, PathPatch

    from fedgc.core.plotting import escape_label

    graph = lay_out_graph(findings)
    if axes is None:
        size = (graph.width / _PIXELS_PER_INCH, graph.height / _PIXELS_PER_INCH)
        axes = pyplot.figure(figsize=size).add_axes((0, 0, 1, 1))
    for line in graph.coupling_lines:
        path = _matplotlib_path(line.points)
        axes.add_patch(PathPatch(path, fill=False, color=line.colour, linestyle=":", linewidth=2))
    for arrow in graph.arrows:
        patch = FancyArrowPatch(
            path=_matplotlib_path(arrow.points),
            color=arrow.colour,
            linestyle=(0, (3, 2)) if arrow.is_dashed else "-",
            linewidth=0.75 * arrow.width,
            arrowstyle="-|>",
            mutation_scale=14,
        )
        axes.add_patch(patch)
    for node in graph.nodes:
        axes.add_patch(Circle((node.centre.real, node.centre.imag), NODE_RADIUS, color="0.1"))
        alignment = {"ha": _ALIGNMENTS[node.anchor], "va": "center"}
        axes.text(node.label_at.real, node.label_at.imag, escape_label(node.label), **alignment)
    axes.set_xlim(-graph.width / 2, graph.width / 2)
    axes.set_ylim(graph.height / 2, -graph.height / 2)
    axes.set_aspect("equal")
    axes.set_axis_off()
    return axes.figure


def summary_html(
    findings: Findings, effects: Sequence[TagEffect], stops: Sequence[str], warnings: Sequence[str]
) -> str:
    """Render the headline, the graph, the firm links, the stops and the warnings for a notebook."""
    environment = template_environment(findings, effects, findings.interval_seconds)
    summary = environment.get_template("summary.html").render()
    lines = [*stops, *(f"Warning: {line}" for line in warnings)]
    return summary + "".join(f"<p>{escape(line)}</p>" for line in lines)


def template_environment(
    findings: Findings, effects: Sequence[TagEffect], seconds_each: float | None, *folders: Path
) -> Environment:
    """Make a Jinja environment for summary.html and for the templates in `folders`.

    Its templates can use the findings, the graph, and filters that format numbers and names.
    `seconds_each` is the sampling interval, if it is known. Every value is escaped, so a user's
    name for a process or a tag can never act as HTML.
    """
    environment = Environment(
        loader=FileSystemLoader([Path(__file__).parent, *folders]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        duration=lambda samples: format_samples(samples, seconds_each),
        figure="{:.3g}".format,
        join_all=join_all,
        join_first=join_first,
        own_warnings=own_warnings,
        percent=format_percent,
        probability=format_probability,
        thousands="{:,}".format,
        verdict=describe_link,
    )
    environment.globals.update(
        findings=findings,
        # A link's strongest pair of tags comes first. In reverse, it overwrites the other pairs.
        strongest_tags={(effect.source, effect.target): effect for effect in reversed(effects)},
        links=rank_links(findings.links),
        headline=summarise_links(findings.links),
        graph=lay_out_graph(findings),
        node_radius=NODE_RADIUS,
    )
    return environment


# Layout


def lay_out_graph(findings: Findings) -> Graph:
    """Place the processes on a circle, and join them by their links and couplings.

    A firm link's arrow grows wider with the square root of its strength.
    """
    count = len(findings.processes)
    radius = max(110, 11 * count)
    nodes = {}
    for number, name in enumerate(findings.processes):
        outward = -cmath.exp(2j * math.pi * number / count)
        nodes[name] = _place_node(name, outward, radius)

    firm = [link for link in findings.links if link.grade == "firm"]
    weak = [link for link in findings.links if link.grade == "weak"]
    # Weak links are drawn underneath, and are left out if so many would bury the firm ones.
    links = weak + firm if len(weak) <= count else firm
    strongest = max((link.strength for link in links), default=0) or 1
    arrows = []
    for link in links:
        curve = _curve_between(nodes[link.source].centre, nodes[link.target].centre, count)
        weight = math.sqrt(link.strength / strongest) if link.grade == "firm" else 0
        arrows.append(Arrow(link, curve, width=1.2 + 3.3 * weight))

    lines = []
    for pair in findings.couplings or ():
        curve = _curve_between(nodes[pair.a].centre, nodes[pair.b].centre, count, has_head=False)
        lines.append(CouplingLine(pair, curve))

    label_width = 30 + _LETTER_WIDTH * max(len(node.label) for node in nodes.values())
    half_height = max(abs(node.centre.imag) for node in nodes.values()) + 45
    return Graph(list(nodes.values()), arrows, lines, 2 * (radius + label_width), 2 * half_height)


def _place_node(name: str, outward: complex, radius: float) -> Node:
    """Put a node on the circle in the unit direction `outward`, with its label outside."""
    label = name if len(name) <= _LONGEST_LABEL else f"{name[: _LONGEST_LABEL - 1]}…"
    anchor = "start" if outward.real > 0 else "end"
    if abs(outward.real) < 0.05:
        anchor = "middle"
    return Node(name, label, radius * outward, (radius + 22) * outward, anchor)


def _curve_between(source: complex, target: complex, nodes: int, has_head: bool = True) -> Curve:
    """Return a curve between two of the circle's `nodes`, which stops short of both.

    It bends inwards, to pass the nodes in between. An arrow also bends to one side, so that it does
    not cover the link in the opposite direction.
    """
    inwards = 0.3 if nodes > _MAX_NODES_WITHOUT_BEND else 0
    middle = (source + target) / 2
    chord = target - source
    control = (1 - inwards * min(abs(chord) / abs(source), 1)) * middle + 0.1j * chord * has_head
    start = source + (NODE_RADIUS + 3) * (control - source) / abs(control - source)
    gap = _ARROWHEAD_LENGTH if has_head else 3
    end = target + (NODE_RADIUS + gap) * (control - target) / abs(control - target)
    return start, control, end


def _svg_path(curve: Curve) -> str:
    start, control, end = (f"{point.real:.1f},{point.imag:.1f}" for point in curve)
    return f"M{start} Q{control} {end}"


def _matplotlib_path(curve: Curve) -> BezierPath:
    from matplotlib.path import Path as BezierPath

    vertices = [(point.real, point.imag) for point in curve]
    return BezierPath(vertices, [BezierPath.MOVETO, BezierPath.CURVE3, BezierPath.CURVE3])
