"""``fedgc combine``: turn the sites' message files into edges.csv."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from fedgc.core.errors import FedGCError
from fedgc.links.message import Message
from fedgc.links.message_file import load_message
from fedgc.links.server.alignment import same_rows
from fedgc.links.settings import EdgeSettings
from fedgc.pipeline.stages.links.combine_messages import write_answer


def main(arguments: list[str]) -> int:
    options = _parser().parse_intermixed_args(arguments)
    settings = EdgeSettings(fdr=options.fdr, max_lag=options.max_lag)
    if options.output.suffix == ".csv" or options.output.is_file():
        raise FedGCError(f"--output names the folder for edges.csv, and {options.output} is none.")
    messages = [load_message(path) for path in options.files]
    warnings = _without_clocks(messages)
    edges = options.output / "edges.csv"
    findings = write_answer(
        options.files,
        messages,
        settings,
        edges=edges,
        summary=options.output / "edges.json",
        ledger=options.output / "ledger.csv",
    )
    for warning in warnings + findings.warnings:
        print(f"Warning: {warning}", file=sys.stderr)
    for edge in findings.edges:
        if edge.effect and edge.detected:
            source, target = (_printable(messages[m].process) for m in (edge.source, edge.target))
            print(
                f"{source} → {target}: strength {edge.effect.strength:.2g} ({edge.effect.low:.2g} "
                f"to {edge.effect.high:.2g}), lag {edge.lag}, q = {edge.q_value:.2g}, {edge.status}"
            )
    detected = sum(edge.detected for edge in findings.edges)
    untestable = sum(edge.effect is None for edge in findings.edges)
    print(
        f"Wrote {edges}: {detected} of {len(findings.edges)} pairs are linked, "
        f"{untestable} untestable."
    )
    return 0


def _without_clocks(messages: Sequence[Message]) -> list[str]:
    """A site counts steps from its own first row, so only equal layouts can be lined up."""
    if any(message.clock.span is not None for message in messages):
        return []
    if not all(same_rows(message.clock, messages[0].clock) for message in messages):
        rows = ", ".join(f"{m.process} has {len(m.states):,}" for m in messages)
        raise FedGCError(
            f"The messages have no clock, and their rows or gaps differ ({rows}), so they cannot "
            "be lined up. Give each site's files a time column, or exactly the same rows."
        )
    return ["The messages have no clock, so their rows are taken to start at the same moment."]


def _printable(name: str) -> str:
    return name if name.isprintable() else repr(name)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="fedgc combine",
        description="Turn the sites' message files into edges.csv, edges.json and ledger.csv.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    parser.add_argument("files", metavar="MESSAGE", nargs="+", type=Path, help="one for each site")
    parser.add_argument("-o", "--output", type=Path, default=Path(), help="the folder to write to")
    parser.add_argument("--fdr", type=float, default=EdgeSettings.fdr, help="false discovery rate")
    parser.add_argument(
        "--max-lag", type=int, default=EdgeSettings.max_lag, help="the longest delay, in samples"
    )
    return parser
