"""The graph of links in matplotlib, in the user's own style."""

from collections.abc import Sequence
from typing import Any

from matplotlib import pyplot
from matplotlib.figure import Figure
from matplotlib.patches import Circle, FancyArrowPatch, PathPatch
from matplotlib.path import Path as BezierPath

from fedgc.core.plotting import literal
from fedgc.links.display.graph import NODE_RADIUS, lay_out
from fedgc.links.findings import Findings

_UNITS_PER_INCH = 96
_ALIGNMENTS = {"start": "left", "middle": "center", "end": "right"}


def draw_graph(findings: Findings, axes: Any = None) -> Figure:
    graph = lay_out(findings)
    if axes is None:
        size = graph.width / _UNITS_PER_INCH, graph.height / _UNITS_PER_INCH
        axes = pyplot.figure(figsize=size).add_axes((0, 0, 1, 1))
    for tie in graph.ties:
        line = PathPatch(
            _curve(tie.points), fill=False, color=tie.colour, linestyle=":", linewidth=2
        )
        axes.add_patch(line)
    for arrow in graph.arrows:
        curve = _curve(arrow.points)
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


def _curve(points: Sequence[complex]) -> BezierPath:
    return BezierPath(
        [(z.real, z.imag) for z in points],
        [BezierPath.MOVETO, BezierPath.CURVE3, BezierPath.CURVE3],
    )
