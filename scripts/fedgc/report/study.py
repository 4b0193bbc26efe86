"""The FedGC study's part of the page. Any of it may be missing, if its job failed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fedgc.core.storage import read_arrays, read_json, read_table
from fedgc.federated.plots import covariance_sentence, error_sentence

# How the page names each input, when it is missing.
PARTS = {
    "identification": "the reference model",
    "trainings": "FedGC's training",
    "fits": "the consistent step",
    "pictures": "figures",
    "curves": "what FedGC's curves show",
    "generalization": "the error on unseen data",
    "privacy": "the statement on privacy",
}


@dataclass(frozen=True)
class StudyResults:
    generalization: Mapping[str, Any] = field(default_factory=dict)
    privacy: Mapping[str, Any] = field(default_factory=dict)
    pictures: Mapping[str, bytes] = field(default_factory=dict)
    sentences: Mapping[str, str] = field(default_factory=dict)  # on the grids that are open
    warnings: Sequence[str] = ()


def read_study(files: Mapping[str, Sequence[Path]]) -> StudyResults:
    """From the files that exist, by their roles in `PARTS`."""

    def content(role: str) -> dict[str, Any]:
        return read_json(files[role][0]) if files[role] else {}

    privacy, fitted = content("privacy"), [*files["trainings"], *files["fits"]]
    identification, sentences = content("identification"), {}
    if files["curves"]:
        curves = read_table(files["curves"][0])
        against = "truth" if identification.get("method") == "known" else "reference"
        sentences["covariance"] = covariance_sentence(curves)
        sentences["error"] = error_sentence(curves, against)
    return StudyResults(
        sentences=sentences,
        generalization=content("generalization"),
        privacy=privacy,
        pictures={path.stem: path.read_bytes() for path in files["pictures"]},
        warnings=[
            *identification.get("warnings", []),
            *(w for path in fitted for w in read_arrays(path)["warnings"].tolist()),
            *privacy.get("warnings", []),
        ],
    )
