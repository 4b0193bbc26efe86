"""Options that several commands share."""

import argparse
import re
from pathlib import Path
from typing import Any

import yaml

from fedgc.core.messages import FedGCError
from fedgc.settings import default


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
