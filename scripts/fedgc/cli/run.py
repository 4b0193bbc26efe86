"""``fedgc run``: Snakemake on the workflow that ships with the package."""

import os
import sys
from typing import NoReturn

from fedgc.locations import PROJECT

_FLAGS_THAT_SIZE_A_RUN = ("-c", "--cores", "-j", "--jobs", "--profile", "-e", "--executor")


def main(arguments: list[str]) -> NoReturn:
    command = [sys.executable, "-P", "-m", "snakemake", "--snakefile", str(PROJECT / "Snakefile")]
    # What an interrupted job left is never of use, so there is nothing to ask the user.
    command.append("--rerun-incomplete")
    if not any(argument.startswith(_FLAGS_THAT_SIZE_A_RUN) for argument in arguments):
        command += ["--cores", "all"]
    # Replacing this process lets signals and the exit status pass unchanged.
    os.execv(sys.executable, [*command, *arguments])
