"""The files that pass between diagnosis's steps, and between owners."""

from pathlib import Path
from typing import TypeVar

from fedgc.core.codec import load_dataclass, save_dataclass
from fedgc.diagnosis.upsets.evidence import SiteScores
from fedgc.diagnosis.upsets.server.judging import Verdict
from fedgc.diagnosis.upsets.site.model import SiteNormal

Stored = TypeVar("Stored", SiteScores, SiteNormal, Verdict)

KINDS = {
    SiteScores: "diagnosis message",
    SiteNormal: "site model",
    Verdict: "diagnosis verdict",
}


def save(path: Path, content: Stored) -> None:
    save_dataclass(path, KINDS[type(content)], content)


def load(path: Path, expected: type[Stored]) -> Stored:
    cure = "Have it made again, and use it unchanged."
    return load_dataclass(path, KINDS[expected], expected, cure)
