"""The fedgc command: picks a subcommand, and reports mendable errors without a traceback."""

import importlib
import logging
import sys

from fedgc import __version__
from fedgc.core.errors import FedGCError, did_you_mean

# Each is a module of this package with main(arguments) -> exit status.
COMMANDS = {
    "run": "run the workflow in this folder; the arguments go to Snakemake",
    "init": "look at plant files and write a commented configuration",
    "site": "turn one process's own files into a message file",
    "combine": "turn the sites' message files into edges.csv",
}


def _usage() -> str:
    lines = [f"  {name:<9}{summary}" for name, summary in COMMANDS.items()]
    return "\n".join(["usage: fedgc COMMAND [ARGUMENTS]", "", *lines])


def main(arguments: list[str] | None = None) -> int:
    command, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if command in ("-h", "--help", "--version"):
        print(f"fedgc {__version__}" if command == "--version" else _usage())
        return 0
    if command not in COMMANDS:
        hint = did_you_mean(command, COMMANDS)
        print(f'Error: there is no command "{command}".{hint}\n\n{_usage()}', file=sys.stderr)
        return 2
    logging.basicConfig(format="%(message)s")
    try:
        return importlib.import_module(f"fedgc.cli.{command}").main(rest)
    except (FedGCError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
