"""The fedgc command: picks a subcommand, and reports mendable errors without a traceback.

``fedgc run``: Snakemake on the workflow that ships with the package.
"""

import argparse
import importlib
import io
import logging
import os
import sys
from pathlib import Path
from typing import NoReturn

from fedgc import __version__
from fedgc.core.messages import BRIEF_VARIABLE, FedGCError
from fedgc.settings import PROJECT, check_yaml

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
_MODULE_OF = {"run": "main", "plan": "combine", "accept": "diagnose"}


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
    module = importlib.import_module(f"fedgc.cli.{_MODULE_OF.get(name, name)}")
    own = commands.choices[name]
    getattr(module, f"add_{name}_arguments")(own)
    options, unknown = own.parse_known_intermixed_args(rest)
    if "passed_on" in options:
        options.passed_on = unknown
    elif unknown:
        own.error(f"unrecognized arguments: {' '.join(unknown)}")
    try:
        return getattr(module, f"{name}_command")(options)
    except (FedGCError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130


_FLAGS_THAT_SIZE_A_RUN = (
    *("-c", "--cores", "-j", "--jobs"),
    *("-e", "--executor", "--profile", "--workflow-profile"),
)


_HELP = """\
arguments, all of which go to Snakemake; the usual ones are:
  TARGET              a data set's name or a file (default: the data sets under `run`)
  --configfile FILE   your configuration, as fedgc init writes it
  --cores N           how many cores to use (default: all)
  -n, --dry-run       list what would be done
  --verbose           show everything that Snakemake says
  --unlock            free the folder after a run was killed
  --profile workflow/profiles/slurm
                      run on a SLURM cluster

Name targets before --configfile. For every other flag, see: snakemake --help"""


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "fedgc run [TARGET ...] [--configfile FILE] [SNAKEMAKE'S FLAGS]"
    parser.epilog, parser.formatter_class = _HELP, argparse.RawDescriptionHelpFormatter
    parser.allow_abbrev = False
    parser.set_defaults(passed_on=[])


def run_command(options: argparse.Namespace) -> NoReturn:
    if sys.platform == "win32":
        raise FedGCError(
            "The workflow needs Linux or macOS: run it in WSL (wsl --install). "
            "fedgc's other commands and its Python interface need no WSL."
        )
    arguments = options.passed_on
    # Snakemake would refuse a broken file without saying where it is broken.
    finder = argparse.ArgumentParser("fedgc run", add_help=False, allow_abbrev=False)
    finder.add_argument("--configfile", "--configfiles", nargs="+", type=Path, default=[])
    configurations = finder.parse_known_args(arguments)[0].configfile
    for path in configurations:
        if not path.exists():
            raise FedGCError(
                f"There is no configuration file {path}. Check the spelling; "
                "if it is a target, name it before --configfile."
            )
    check_yaml(configurations)
    os.environ[BRIEF_VARIABLE] = "1"
    command = [sys.executable, "-P", "-m", "snakemake", "--snakefile", str(PROJECT / "Snakefile")]
    # What an interrupted job left is never of use, so there is nothing to ask the user.
    command.append("--rerun-incomplete")
    is_sized = any(argument.startswith(_FLAGS_THAT_SIZE_A_RUN) for argument in arguments)
    if not is_sized and "SNAKEMAKE_PROFILE" not in os.environ:
        command += ["--cores", "all"]
    # Replacing this process lets signals and the exit status pass unchanged.
    os.execv(sys.executable, [*command, *map(_with_shipped_profile, arguments)])


def _with_shipped_profile(argument: str) -> str:
    """Let workflow/profiles/NAME mean the package's own, unless the working folder has one."""
    flag, equals, value = argument.rpartition("=")
    if value.startswith("workflow/profiles/") and not Path(value).exists():
        return f"{flag}{equals}{PROJECT / value}"
    return argument
