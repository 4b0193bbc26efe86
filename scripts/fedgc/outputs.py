"""No command replaces one of its inputs, or unasked a file that fedgc did not write.

The tables of a plant and of a diagnosis, as the workflow and the commands write them.
"""

import argparse
import re
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path

import pandas as pd

from fedgc.core.messages import FedGCError
from fedgc.core.storage import write_table, write_text
from fedgc.links.changes import TABLES
from fedgc.links.tables import ledger_table, write_findings
from fedgc.monitor.diagnosis import Diagnosis, Measure, _score_table, _with_text_times
from fedgc.monitor.plant_model import EPISODES, SENSITIVITY
from fedgc.plant import Plant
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


_LINK_TABLES = ("couplings", *TABLES)
LINK_FILES = ("edges.csv", "edges.json", "ledger.csv", *(f"{name}.csv" for name in _LINK_TABLES))
MODEL_FILES = ("plant.npz", "tags.csv", "sensitivity.csv", "episodes.csv")
SEALED_FILES = ("edges.csv", "edges.json", "ledger.csv", "plant.npz", "tags.csv")
EVENT_FILES = ("events.csv", "notices.csv")
SCORE_FILES = ("scores.csv", "detection.csv")


def write_links(plant: Plant, folder: Path) -> None:
    for name in _LINK_TABLES:
        write_table(folder / f"{name}.csv", getattr(plant, name))
    write_findings(plant.findings, edges=folder / "edges.csv", summary=folder / "edges.json")


def write_ledger(plant: Plant, folder: Path) -> None:
    """Apart from the links, since it also counts files that they do not wait for."""
    write_table(folder / "ledger.csv", ledger_table(plant.findings))


def write_model(plant: Plant, false_alarms: float, folder: Path) -> None:
    plant.save(folder / "plant.npz")
    write_table(folder / "tags.csv", plant.tags)
    tables = pd.DataFrame(columns=SENSITIVITY), pd.DataFrame(columns=EPISODES)
    if plant.normal:
        tables = plant.normal.sensitivity(false_alarms), _with_text_times(plant.normal.episodes())
    for name, table in zip(MODEL_FILES[2:], tables, strict=True):
        write_table(folder / name, table)


def write_sealed(plant: Plant, folder: Path) -> None:
    """Without the tables that sums cannot give, since an empty one would read as "none"."""
    write_ledger(plant, folder)
    plant.save(folder / "plant.npz")
    write_table(folder / "tags.csv", plant.tags)
    write_findings(plant.findings, edges=folder / "edges.csv", summary=folder / "edges.json")


def write_events(diagnosis: Diagnosis, folder: Path) -> None:
    write_table(folder / "notices.csv", _with_text_times(diagnosis.notices))
    write_table(folder / "events.csv", _with_text_times(diagnosis.events))


def write_scores(diagnosis: Diagnosis, folder: Path) -> None:
    write_table(folder / "scores.csv", _score_table(diagnosis))
    measures = map(vars, diagnosis.measures())
    write_table(
        folder / "detection.csv", pd.DataFrame(measures, columns=[*Measure.__annotations__])
    )
