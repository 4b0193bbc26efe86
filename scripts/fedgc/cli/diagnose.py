"""``fedgc diagnose``: check new files against a saved model."""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path

from fedgc.core.defaults import default
from fedgc.core.errors import FedGCError
from fedgc.core.storage import write_text
from fedgc.diagnosis.plant import Plant, load_plant
from fedgc.diagnosis.upsets import result
from fedgc.diagnosis.upsets.later_files import LaterNotes, read_later
from fedgc.diagnosis.upsets.site.model import SiteNormal
from fedgc.diagnosis.upsets.site.rows import site_rows
from fedgc.pipeline.planning.sources import matching_files
from fedgc.pipeline.planning.summary import printable
from fedgc.pipeline.settings.validation import validated
from fedgc.reading.record import Record
from fedgc.report.page import render_events

_MOST_LINES = 30


def main(options: argparse.Namespace) -> int:
    if options.output.is_file():
        raise FedGCError(f"--output names the folder for events.csv, and {options.output} is none.")
    plant = load_plant(options.model)
    normal = plant.learned()
    chosen = {key: getattr(options, key) for key in ("start", "end")}
    chosen["label_files"] = matching_files(options.label_files)
    later, notes = later_rows(options.files, list(normal.own_models().values()), chosen)
    rows = {process: site_rows(later.only(process)) for process in later.processes}
    verdict = normal.check(rows, options.false_alarms, plant.firm_pairs())
    show(result.diagnosis_of(verdict, notes), plant, later, options.output)
    return 0


def later_rows(
    patterns: list[str], models: Sequence[SiteNormal], chosen: dict[str, object]
) -> tuple[Record, LaterNotes]:
    """Read the files as the models' own were read, but for the `chosen` settings."""
    reading = validated({"reading": json.loads(models[0].reading) | chosen})["reading"]
    tags = {model.process: model.tags for model in models}
    return read_later(list(map(Path, matching_files(patterns))), tags, models[0].inputs, reading)


def show(diagnosis: result.Diagnosis, plant: Plant, later: Record | None, folder: Path) -> None:
    """Write the tables and the page, and print the events."""
    events, page = folder / "events.csv", folder / "events.html"
    result.write_tables(diagnosis, events, folder / "scores.csv", folder / "detection.csv")
    write_text(page, render_events(diagnosis, plant, later))
    for warning in diagnosis.warnings:
        print(f"Warning: {printable(warning)}", file=sys.stderr)
    lines = result.sentences(diagnosis)
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = [f"And {len(lines) - _MOST_LINES:,} more."]
    for line in lines:
        print(printable(line))
    print(f"{result.headline(diagnosis)} Wrote {events} and {page}.")


def add_rate(parser: argparse.ArgumentParser) -> None:
    rate = default("diagnose", "false_alarms")
    parser.add_argument(
        "--false-alarms",
        metavar="SHARE",
        type=float,
        default=rate,
        help="the share of normal rows that may alarm (default: %(default)s)",
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="plant.npz", type=Path, help="from a run, or plant.save")
    parser.add_argument("files", metavar="FILE", nargs="+", help="data files or glob patterns")
    parser.add_argument("-o", "--output", type=Path, default=Path(), help="the folder to write to")
    add_rate(parser)
    for flag, which in ("--start", "first"), ("--end", "last"):
        parser.add_argument(
            flag,
            type=lambda text: int(text) if text.isdecimal() else text,
            help=f"the {which} row to check, as a time or a row's number",
        )
    parser.add_argument(
        "--label-files", metavar="FILE", nargs="+", default=[], help="labels, aligned by row"
    )
