"""The tables of a plant and of a diagnosis, as the workflow and the commands write them."""

from pathlib import Path

import pandas as pd

from fedgc.core.storage import write_table
from fedgc.diagnosis.dynamics import TABLES
from fedgc.diagnosis.plant import Plant
from fedgc.links.tables import ledger_table, write_findings
from fedgc.monitor.diagnosis import Diagnosis, Measure, _score_table, _with_text_times
from fedgc.monitor.plant_model import EPISODES, SENSITIVITY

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
