"""``fedgc site``: turn one process's own files into a message file."""

import argparse
import sys
from pathlib import Path
from typing import Any

import yaml

from fedgc.core.defaults import as_keywords, read_yaml
from fedgc.core.errors import FedGCError
from fedgc.core.locations import PROJECT
from fedgc.core.privacy.accounting import budget_of
from fedgc.links.message_file import save_message
from fedgc.links.settings import EdgeSettings
from fedgc.links.site.sending import site_message
from fedgc.pipeline.planning.sources import expanded
from fedgc.pipeline.settings.datasets import merged, resolve, slugs
from fedgc.reading.reader import ReadingSettings, read_record


def main(options: argparse.Namespace) -> int:
    name, files = options.process, [Path(file) for file in expanded(options.files)]
    if not name.strip() or Path(name).is_file():
        raise FedGCError("Give the process's name first, as in: fedgc site boiler monday.csv")
    output = options.output or Path(f"{slugs([name])[0]}.npz")
    if output.suffix != ".npz":
        raise FedGCError(f"{output}: a message file's name ends in .npz. Choose another --output.")
    settings, patterns = _configured(options.configfile, name)
    flags = {key: x for key in ("epsilon", "delta") if (x := getattr(options, key)) is not None}
    budget = budget_of({**settings["privacy"], **flags})
    if flags and budget is None:
        raise FedGCError("--delta alone adds no noise. Give --epsilon too.")
    reading = as_keywords(settings["reading"])
    reading["label_files"] = expanded(reading["label_files"])
    record, card = read_record(
        files, {name: options.columns or patterns}, ReadingSettings(**reading)
    )
    message, _ = site_message(record, EdgeSettings(**as_keywords(settings["edges"])), budget)
    save_message(output, message)

    warnings = list(card["warnings"])
    if record.time is None:
        warnings.append("The files have no dates, so every site must send exactly the same rows.")
    if message.order >= len(message.sensors) and not budget:
        warnings.append(
            "The message has as many states as sensors, so the standardised readings can be "
            "worked out from it. To prevent that, give --epsilon or lower edges.max_states."
        )
    for warning in warnings:
        print(f"Warning: {warning}", file=sys.stderr)
    privacy = f", private at ε = {budget.epsilon:g}, δ = {budget.delta:g}" if budget else ""
    print(
        f"Wrote {output}: {len(message.states):,} rows, {len(message.sensors)} sensors as "
        f"{message.order} states, {output.stat().st_size:,} bytes{privacy}."
    )
    return 0


def _configured(path: Path | None, process: str) -> tuple[dict[str, Any], list[str]]:
    """The settings and columns of the data set that has this process, or the global settings."""
    try:
        given = (read_yaml(path) if path else None) or {}
    except (yaml.YAMLError, UnicodeDecodeError) as error:
        raise FedGCError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(given, dict):
        raise FedGCError(f"{path} must hold settings by name, such as reading: {{resample: 10s}}.")
    configuration = resolve(merged(read_yaml(PROJECT / "config" / "config.yaml"), given))
    defined = [configuration.datasets[str(name)] for name in given.get("datasets") or {}]
    owners = [dataset for dataset in defined if process in dataset.processes]
    if defined and len(owners) != 1:
        raise FedGCError(
            f'{path}: {len(owners)} of its data sets have a process "{process}", so its settings '
            "are not clear. Check the name, or give a file with one such data set or with none."
        )
    if owners:
        return owners[0].settings, owners[0].processes[process]
    return configuration.settings, ["*"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("process", metavar="PROCESS", help="the name that it gets in edges.csv")
    parser.add_argument("files", metavar="FILE", nargs="+", help="data files or glob patterns")
    parser.add_argument(
        "--columns", metavar="PATTERN", nargs="+", help="names or glob patterns (default: all)"
    )
    parser.add_argument("-o", "--output", type=Path, help="the message file (default: PROCESS.npz)")
    parser.add_argument(
        "--configfile", type=Path, help="a configuration with reading, edges or privacy settings"
    )
    parser.add_argument("--epsilon", type=float, help="add noise for this privacy budget")
    parser.add_argument("--delta", type=float, help="the δ that goes with --epsilon")
