"""``fedgc init``: look at plant files, and write a commented configuration for them."""

import argparse
import shlex
import textwrap
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from fedgc.cli.options import add_settings, given_settings, with_hint
from fedgc.core.arrays import Vector
from fedgc.core.messages import FedGCError, listing
from fedgc.core.storage import write_text
from fedgc.pipeline.datasets import expanded, resolve
from fedgc.reading.bad_values import seems_to_wrap
from fedgc.reading.guess_processes import Grouping, by_unit, guess_file_prefixes, guess_processes
from fedgc.reading.names import selected
from fedgc.reading.reader import read_record
from fedgc.reading.screening import DELAYED_COPY
from fedgc.settings import PROJECT, ReadingSettings, as_keywords, config_schema, read_yaml

_EVERYTHING = "all columns"
# The settings that most plants come to need, with an example of each.
_SUGGESTIONS = {
    "start": '"2024-03-01 06:00:00"',
    "exclude": '[["2024-03-09 22:00:00", "2024-03-10 04:00:00"]]',
    "time_zone": "Europe/Berlin",
    "resample": "10s",
    "max_hold": "5",
    "missing_values": "[-9999]",
    "ignore_columns": '["*_SP"]',
}


def init_command(options: argparse.Namespace) -> int:
    output = options.output or Path(f"{options.name}.yaml")
    files = expanded(options.files)
    given = given_settings(options)
    settings = _checked(options.name, files, given)
    _check_output(output, [*files, *settings.label_files], options.force)
    paths = [Path(file) for file in files]
    readings: dict[str, Vector] = {}
    try:
        may_be_units = len(paths) > 1 and "file_prefixes" not in given
        if may_be_units and (words := guess_file_prefixes(paths, settings)):
            given["file_prefixes"], settings = words, replace(settings, file_prefixes=words)
        # The processes name an angle as the files do, not by its sine and cosine.
        record, card = read_record(
            paths, {_EVERYTHING: ["*"]}, replace(settings, angles=()), readings
        )
    except FedGCError as error:
        raise FedGCError(with_hint(str(error))) from None
    # A delayed copy stays if it lands in another process than its original.
    copies = [name for name, why in card["dropped"].items() if why.startswith(DELAYED_COPY)]
    usable = [*record.columns, *copies]
    if len(usable) < 2:
        raise FedGCError(
            f"{listing(files)}: only {usable[0]} can be used, and a link needs two processes. "
            "Give the other processes' files too."
        )
    units = [w for w in settings.file_prefixes if any(n.startswith(f"{w}_") for n in usable)]
    names = [*record.columns, *card["dropped"]]
    grouping = by_unit(units) if len(units) > 1 else guess_processes(record, usable, names)
    print("\n".join(_findings(card, grouping, usable)))
    suggestions = dict(_SUGGESTIONS)
    if "angles" not in given and (angles := [n for n in usable if seems_to_wrap(readings[n])]):
        suggestions["angles"] = _flow(angles)
        print(
            f"Warning: {listing(angles)}: these seem to wrap around at 360°, which can reverse a "
            f"gain or raise a false alarm. If so, switch on reading.angles in {output}."
        )
    lines = _configuration(options, given, suggestions, grouping, usable)
    write_text(output, "\n".join(lines) + "\n")
    print(
        f"\nWrote {output}. Check its processes, then run:\n"
        f"  fedgc run --configfile {shlex.quote(str(output))}"
    )
    return 0


def add_init_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="+", metavar="FILE", help="a table, or a glob pattern in quotes")
    add("--name", default="plant", help="the data set's name (default: plant)")
    add("-o", "--output", type=Path, help="the file to write (default: NAME.yaml)")
    add("--force", action="store_true", help="replace that file if it exists")
    add_settings(parser)


def _check_output(output: Path, inputs: list[str], force: bool) -> None:
    if output.is_dir():
        raise FedGCError(f"{output} is a folder. Give --output the name of a file.")
    if output.exists() and any(Path(file).exists() and output.samefile(file) for file in inputs):
        raise FedGCError(f"{output} is one of the data files. Choose another --output.")
    if output.exists() and not force:
        raise FedGCError(f"{output} exists. Add --force to replace it, or choose another --output.")


def _checked(name: str, files: list[str], given: dict[str, Any]) -> ReadingSettings:
    """The settings as the workflow will see them, so that a mistake shows before the reading."""
    entry = {"files": files, "processes": {"a": ["a"], "b": ["b"]}, "reading": given}
    reading = resolve({"run": [name], "datasets": {name: entry}}).datasets[name].settings["reading"]
    if name in read_yaml(PROJECT / "config" / "config.yaml")["datasets"]:
        raise FedGCError(f'--name: "{name}" is a built-in data set. Choose another name.')
    reading["label_files"] = expanded(reading["label_files"])
    return ReadingSettings(**as_keywords(reading))


def _findings(card: dict[str, Any], grouping: Grouping, usable: list[str]) -> Iterator[str]:
    for file in card["files"]:
        form = [file[key] for key in ("format", "encoding", "separator", "layout") if key in file]
        yield f"{file['file']}: {file['rows']:,} rows ({', '.join(form)})"
        yield f"  clock:  {' + '.join(file['clock']) or 'none, so the rows are taken as they come'}"
        yield f"  labels: {listing(file['labels']) or 'none'}"
    pace = f", one every {card['seconds_between_rows']:g} s" if card["seconds_between_rows"] else ""
    period = f", from {card['start']} to {card['end']}" if card["start"] else ""
    yield f"Usable: {card['rows_used']:,} rows in {card['segments']:,} segment(s){pace}{period}"
    for reason, count in card["rows_left_out"].items():
        yield f"  left out: {count:,} rows {reason}"
    dropped = {name: why for name, why in card["dropped"].items() if name not in usable}
    for reason in dict.fromkeys(dropped.values()):
        yield f"  left out: {listing(n for n, why in dropped.items() if why == reason)} ({reason})"
    yield f"Processes, by {grouping.basis}:"
    for process, patterns in grouping.processes.items():
        yield f"  {process}: {listing(selected(patterns, usable))}"
    if rest := _ungrouped(grouping, usable):
        yield f"  in no process: {listing(rest)}"
    yield from (f"Warning: {warning}" for warning in card["warnings"])


def _ungrouped(grouping: Grouping, usable: list[str]) -> list[str]:
    grouped = selected((p for own in grouping.processes.values() for p in own), usable)
    return [name for name in usable if name not in grouped]


def _configuration(
    options: argparse.Namespace,
    given: dict[str, Any],
    suggestions: dict[str, str],
    grouping: Grouping,
    usable: list[str],
) -> Iterator[str]:
    yield "# Written by fedgc init. Run it with fedgc run --configfile and this file's name."
    yield f"run: {_flow([options.name])}"
    yield "datasets:"
    yield f"  {_flow(options.name)}:"
    yield "    # Paths or glob patterns, relative to the folder in which you run fedgc."
    yield "    files:"
    yield from (f"      - {_flow(file)}" for file in options.files)
    yield from _comment(
        f"A guess, by {grouping.basis}. Every result is about these groups, so check them. "
        "Give column names or glob patterns.",
        4,
    )
    yield "    processes:"
    for process, patterns in grouping.processes.items():
        yield f"      {_flow(process)}: {_flow(patterns)}"
    if rest := _ungrouped(grouping, usable):
        yield from _comment(f"In no process: {_flow(rest)}", 6)
    yield "    reading:"
    described = config_schema()["properties"]["reading"]["properties"]
    lines = {key: f"# {key}: {example}" for key, example in suggestions.items()}
    for key, line in (lines | {key: f"{key}: {_flow(v)}" for key, v in given.items()}).items():
        yield from _comment(described[key]["description"], 6)
        yield f"      {line}"


def _comment(text: str, indent: int) -> list[str]:
    start = " " * indent + "# "
    return textwrap.wrap(text, 100, initial_indent=start, subsequent_indent=start)


def _flow(value: Any) -> str:
    """YAML on one line, quoted wherever text could be taken for anything else."""
    text = yaml.safe_dump([value], default_flow_style=True, allow_unicode=True, width=float("inf"))
    return text.strip()[1:-1]
