"""The fedgc command: picks a subcommand, and reports mendable errors without a traceback."""

import argparse
import importlib
import io
import logging
import sys

from fedgc import __version__
from fedgc.core.messages import FedGCError

# Each is a module of this package with add_arguments(parser) and main(options) -> exit status.
COMMANDS = {
    "run": "run the workflow in this folder, and show its answer",
    "init": "look at plant files and write a commented configuration",
    "site": "turn one process's own files into a message file",
    "plan": "turn the sites' offers into the plan of a sealed exchange",
    "show": "say what a message or a model would reveal to whoever receives it",
    "combine": "turn the sites' message files into edges.csv and a report",
    "diagnose": "check new files against a saved model, and say where trouble began",
    "accept": "take an event or a period of a history as normal",
}


def main(arguments: list[str] | None = None) -> int:
    # A console that lacks a character, as Windows' may, shows its code instead of failing.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.basicConfig(format="%(message)s")
    parser = argparse.ArgumentParser("fedgc", description="Which process of a plant drives which.")
    parser.add_argument("--version", action="version", version=f"fedgc {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        description = f"{summary[0].upper()}{summary[1:]}."
        commands.add_parser(name, help=summary, description=description)
    first, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    # Only the chosen command is imported, since most of them load the numerical libraries.
    name = parser.parse_args([first]).command
    module, own = importlib.import_module(f"fedgc.cli.{name}"), commands.choices[name]
    module.add_arguments(own)
    options, unknown = own.parse_known_intermixed_args(rest)
    if "passed_on" in options:
        options.passed_on = unknown
    elif unknown:
        own.error(f"unrecognized arguments: {' '.join(unknown)}")
    try:
        return module.main(options)
    except (FedGCError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
