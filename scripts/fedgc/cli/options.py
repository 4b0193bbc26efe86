"""Options that several commands share.

How a site reads its own files, from the flags and the configuration.
"""

import argparse
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import yaml

from fedgc.core.messages import FedGCError
from fedgc.pipeline.datasets import expanded, merged, resolve
from fedgc.reading.reader import read_record
from fedgc.reading.record import Record
from fedgc.settings import (
    FEW_SERIES,
    PROJECT,
    EdgeSettings,
    ReadingSettings,
    as_keywords,
    default,
    read_yaml,
    validated,
)


def time_or_row(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def add_settings(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="a setting under reading, such as date_order=day_first; may be repeated",
    )


def given_settings(options: argparse.Namespace) -> dict[str, Any]:
    return dict(map(_setting, options.set))


def with_hint(message: str) -> str:
    """A message about reading names its cure as a configuration would."""
    return message + " Here, give a setting as --set KEY=VALUE." * bool(
        re.search(r"reading\.\w", message)
    )


def add_history(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--history", metavar="FOLDER", type=Path, help="carry on from the earlier calls kept here"
    )


def add_judging(parser: argparse.ArgumentParser) -> None:
    add_history(parser)
    parser.add_argument(
        "--exit-code", action="store_true", help="exit with 3 if an event is new and firm"
    )
    parser.add_argument(
        "--false-alarms",
        metavar="SHARE",
        type=float,
        default=default("diagnose", "false_alarms"),
        help="the share of a steady plant's normal rows that may alarm (default: %(default)s)",
    )


def _setting(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals:
        raise FedGCError(f"--set {text}: write it as KEY=VALUE, such as date_order=day_first.")
    try:
        return key.removeprefix("reading."), yaml.safe_load(value)
    except (yaml.YAMLError, ValueError):
        return key.removeprefix("reading."), value


@dataclass(frozen=True)
class SiteOptions:
    """`reading` and `edges` are those sections of a configuration."""

    columns: list[str]
    inputs: list[str]
    reading: dict[str, Any]
    edges: dict[str, Any]

    def with_flags(self, flags: argparse.Namespace) -> Self:
        most = {} if flags.max_states is None else {"max_states": flags.max_states}
        return replace(
            self,
            columns=flags.columns or self.columns,
            inputs=flags.inputs or self.inputs,
            reading=self.reading | validated({"reading": given_settings(flags)})["reading"],
            edges=self.edges | most,
        )

    @property
    def label_files(self) -> list[str]:
        return expanded(self.reading["label_files"])

    @property
    def edge_settings(self) -> EdgeSettings:
        edges = EdgeSettings(**as_keywords(self.edges))
        return replace(edges, max_states=edges.max_states or FEW_SERIES)

    def read(self, process: str, files: Sequence[str]) -> Record:
        settings = ReadingSettings(**as_keywords(self.reading | {"label_files": self.label_files}))
        paths = list(map(Path, files))
        return read_record(paths, {process: self.columns}, settings, inputs=self.inputs)[0]


def configured(path: Path | None, process: str) -> tuple[SiteOptions, dict[str, Any]]:
    """The options and privacy settings of the data set with this process, or the global ones."""
    given = (read_yaml(path) if path else None) or {}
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
    own = owners[0].settings if owners else configuration.settings
    columns = owners[0].processes[process] if owners else ["*"]
    return SiteOptions(columns, own.get("inputs", []), own["reading"], own["edges"]), own["privacy"]
