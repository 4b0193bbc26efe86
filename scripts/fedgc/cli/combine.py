"""``fedgc combine``: turn the sites' message files into edges.csv, or into events.csv."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from fedgc.cli import separate_diagnosis
from fedgc.cli.diagnose import add_rate
from fedgc.core.errors import FedGCError
from fedgc.core.storage import write_table, write_text
from fedgc.diagnosis.changes.periods import named_periods
from fedgc.diagnosis.dynamics import TABLES
from fedgc.diagnosis.plant import plant_of_messages, with_normal
from fedgc.links.display.wording import headline, ranked, verdict
from fedgc.links.message import Message
from fedgc.links.message_file import load_message
from fedgc.links.server.alignment import same_rows
from fedgc.links.settings import EdgeSettings
from fedgc.links.tables import write_findings
from fedgc.report.page import Report, render


def main(options: argparse.Namespace) -> int:
    settings = EdgeSettings(fdr=options.fdr, max_lag=options.max_lag)
    if options.output.suffix == ".csv" or options.output.is_file():
        raise FedGCError(f"--output names the folder for edges.csv, and {options.output} is none.")
    paths, evidence, models = separate_diagnosis.sorted_out(options.files)
    if models:
        return separate_diagnosis.find_events(models[0], evidence, options)
    messages = [load_message(path) for path in paths]
    warnings = _without_clocks(messages)
    plant = plant_of_messages(messages, settings, named_periods(options.before, options.after))
    findings, folder = plant.findings, options.output
    normal = separate_diagnosis.normal_of(evidence, list(findings.processes))
    edges, plant = folder / "edges.csv", with_normal(plant, normal)
    write_findings(
        findings, edges=edges, summary=folder / "edges.json", ledger=folder / "ledger.csv"
    )
    for name in ("tags", *TABLES):
        write_table(folder / f"{name}.csv", getattr(plant, name))
    plant.save(folder / "plant.npz")
    chosen = {"edges": {"fdr": settings.fdr, "max_lag": settings.max_lag or "auto"}}
    write_text(folder / "report.html", render(Report("The sites", plant, chosen)))
    for warning in warnings + findings.warnings:
        print(f"Warning: {warning}", file=sys.stderr)
    for link in (link for link in ranked(findings.links) if link.detected):
        print(
            f"{_printable(link.source)} → {_printable(link.target)}: strength {link.strength:.2g} "
            f"({link.strength_low:.2g} to {link.strength_high:.2g}), lag {link.lag}, "
            f"q = {link.q_value:.2g}, {_printable(verdict(link))}"
        )
    print(f"{headline(findings.links)} Wrote {edges} and {folder / 'report.html'}.")
    return 0


def _without_clocks(messages: Sequence[Message]) -> list[str]:
    """A site counts steps from its own first row, so only equal layouts can be lined up."""
    if any(message.clock.span is not None for message in messages):
        return []
    if not all(same_rows(message.clock, messages[0].clock) for message in messages):
        rows = ", ".join(f"{m.process} has {m.clock.rows.sum():,}" for m in messages)
        raise FedGCError(
            f"The messages have no clock, and their rows or gaps differ ({rows}), so they cannot "
            "be lined up. Give each site's files a time column, or exactly the same rows."
        )
    return ["The messages have no clock, so their rows are taken to start at the same moment."]


def _printable(name: str) -> str:
    return name if name.isprintable() else repr(name)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.formatter_class = argparse.ArgumentDefaultsHelpFormatter
    parser.add_argument(
        "files",
        metavar="MESSAGE",
        nargs="+",
        type=Path,
        help="each site's; for events, plant.npz too",
    )
    parser.add_argument("-o", "--output", type=Path, default=Path(), help="the folder to write to")
    add_rate(parser)
    for name in ("before", "after"):
        parser.add_argument(
            f"--{name}",
            nargs=2,
            metavar=("START", "END"),
            type=lambda text: int(text) if text.isdecimal() else text,
            help=f"the period {name} a change, as times or rows",
        )
    parser.add_argument("--fdr", type=float, default=EdgeSettings.fdr, help="false discovery rate")
    parser.add_argument(
        "--max-lag", type=int, help="the longest delay, in samples; without it, up to 48"
    )
