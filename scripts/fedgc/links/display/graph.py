"""Laying out the links and couplings: processes on a circle, and a curve for each."""

import cmath
import math
from collections.abc import Sequence
from dataclasses import dataclass

from fedgc.links.findings import Coupling, Findings, Link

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
