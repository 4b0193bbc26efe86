"""``fedgc run``: Snakemake on the workflow that ships with the package."""

import os
import sys
from pathlib import Path
from typing import NoReturn

from fedgc.core.locations import PROJECT

_FLAGS_THAT_SIZE_A_RUN = (
    *("-c", "--cores", "-j", "--jobs"),
    *("-e", "--executor", "--profile", "--workflow-profile"),
)


def main(arguments: list[str]) -> NoReturn:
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
