"""No command replaces one of its inputs, or unasked a file that fedgc did not write."""

import argparse
import re
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path

from fedgc.core.messages import FedGCError
from fedgc.core.storage import write_text
from fedgc.settings import OVERWRITTEN

# How each file begins, in every release.
_OPENINGS = {
    "edges.csv": "source,target,strength,strength_low,",
    "couplings.csv": "a,b,a_sensor,b_sensor,",
    "ledger.csv": "process,rows,sensors,states,",
    "changes.csv": "source,target,changed,when,",
    "oscillations.csv": "period,source,grade,processes,",
    "strength_over_time.csv": "source,target,start,end,strength,",
    "strength_by_frequency.csv": "source,target,period,strength,",
    "tags.csv": "source,source_sensor,target,target_sensor,",
    "sensitivity.csv": "process,sensor,step,deviations",
    "episodes.csv": "process,sensor,start,end",
    "events.csv": "start,end,root,grade,",
    "notices.csv": "start,end,process,sensor,status,",
    "scores.csv": "(time|step),alarm,",
    "detection.csv": "measure,value,always_alarm",
    "accepted.csv": "start,end,event,processes,",
    "edges.json": r'\{\s+"format_version"',
    "report.html": "<!DOCTYPE html>.*: which process drives which</title>",
    "events.html": "<!DOCTYPE html>.*: what went wrong</title>",
}
# Whatever its name: a zip whose first member is the version, or a file of a sealed exchange.
_ARCHIVE = r'PK\x03\x04.{26}format_version\.npy|\{\s*"format_version": \d+,\s+"kind": "fedgc '


def add_force(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--force", action="store_true", help="replace even files that fedgc did not write"
    )


def with_ending(path: Path, ending: str, flag: str) -> Path:
    """Endings keep a file that is sent from replacing one that must stay."""
    if path.suffix != ending:
        raise FedGCError(f"{path}: this file's name ends in {ending}. Choose another {flag}.")
    return path


def claim(outputs: Iterable[Path], inputs: Iterable[Path], force: bool) -> None:
    """Call it before the work, so that a refusal leaves everything as it was."""
    present = [path for path in inputs if path.exists()]
    for path in (path for path in outputs if path.is_file()):
        if any(map(path.samefile, present)):
            raise FedGCError(
                f"{path} is an input of this command, and would be replaced. Rename it, or have "
                "the command write elsewhere."
            )
        with path.open("rb") as file:
            opening = file.read(2000).decode("latin-1")
        if (
            opening
            and not force
            and not re.match(_OPENINGS.get(path.name, _ARCHIVE), opening, re.S)
        ):
            raise FedGCError(
                f"{path} exists, and fedgc did not write it. Have the command write elsewhere, or "
                "add --force to replace it."
            )


def claim_folder(folder: Path, names: Iterable[str], inputs: Iterable[Path], force: bool) -> None:
    if folder.is_file():
        raise FedGCError(f"{folder} is a file. Name a folder for {next(iter(names))} and the rest.")
    claim([folder / name for name in names], inputs, force)
    if (folder / "record.parquet").exists():
        write_text(folder / OVERWRITTEN, f"A command wrote here at {datetime.now()}.\n")
