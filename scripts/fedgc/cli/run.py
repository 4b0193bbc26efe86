"""``fedgc run``: Snakemake on the workflow that ships with the package."""

import argparse
import os
import sys
from pathlib import Path
from typing import NoReturn

from fedgc.core.messages import BRIEF_VARIABLE, FedGCError
from fedgc.settings import PROJECT, check_yaml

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


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "fedgc run [TARGET ...] [--configfile FILE] [SNAKEMAKE'S FLAGS]"
    parser.epilog, parser.formatter_class = _HELP, argparse.RawDescriptionHelpFormatter
    parser.allow_abbrev = False
    parser.set_defaults(passed_on=[])


def main(options: argparse.Namespace) -> NoReturn:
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
