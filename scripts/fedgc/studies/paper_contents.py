"""List what the `paper` target makes, and record where it came from.

`FIGURES` is the catalogue of the paper's 27 figures: the data, the content and the swept variance
of each. `list_contents` gives the rows of contents.csv, and `record_provenance` gives
provenance.json. docs/paper.md describes both files.

The Snakefile needs the catalogue to name its outputs, so this module imports no numerical library.
"""

import hashlib
import json
import platform
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib import metadata
from itertools import groupby, product
from pathlib import Path
from typing import Any

from fedgc import __version__
from fedgc.settings import PACKAGE

# The presets of the paper's real plants, with their names.
PLANTS = {"hai": "HAI", "swat": "SWaT"}
# A record with fewer rounds is called an extract. These are a little under the lengths of HAI
# 21.03's train1, and of SWaT's normal run without its start-up.
_WHOLE_RECORD = {"hai": 200_000, "swat": 450_000}
SIMULATED_DATA = "synthetic (simulated)"
# The name of a real record's setting, which is the configuration of its data set.
OWN_SETTING = "own"

CONTENTS_COLUMNS = [
    "artifact",
    "status",
    "data",
    "content",
    "caption_inferred",
    "file",
    "command",
    "setting",
    "converged",
    "caption",
]
_DESCRIPTIONS = {
    "parameters": "the parameters' covariance and error",
    "cross": "the cross-covariances",
    "messages": "the messages' covariance",
    "server": "the covariance of each block of Â",
    "client": "the covariance of each client's θ",
    "error": "the error of each block of Â",
}
# The content of these figures is inferred, because the paper's text lacks or cuts their caption.
_WITHOUT_CAPTION = {2, 3, 10, 12, 13, 15, 16}
_WITH_CUT_CAPTION = {7, 14, 23, 26}
_SWEEPS_IN_PAPER_ORDER = ("data_noise", "server_prior", "client_prior")
_LIBRARIES = (
    "matplotlib",
    "numba",
    "numpy",
    "pandas",
    "pyarrow",
    "scikit-learn",
    "scipy",
    "snakemake",
)


@dataclass(frozen=True)
class PaperFigure:
    """One of the paper's numbered figures.

    Attributes
    ----------
    preset : the data that it shows: synthetic, hai or swat
    content : the quantities that it shows, as a key of `_DESCRIPTIONS`
    sweep : the variance that differs between its curves
    """

    number: int
    preset: str
    content: str
    sweep: str

    @property
    def inferred(self) -> bool:
        return self.number in _WITHOUT_CAPTION | _WITH_CUT_CAPTION

    @property
    def description(self) -> str:
        return f"{_DESCRIPTIONS[self.content]} by {self.sweep.replace('_', ' ')}"

    @property
    def label(self) -> str:
        note = " (caption inferred)" if self.inferred else ""
        return f"Figure {self.number}{note}: {self.description}"

    @property
    def setting(self) -> str:
        """The name of the setting in which the figure's curves are computed."""
        if self.preset != "synthetic":
            return OWN_SETTING
        return "shifting" if self.sweep == "data_noise" else "ridge"

    @property
    def caption(self) -> str:
        """The name of the figure's caption in workflow/report."""
        return "paper_traces" if self.content in ("server", "client") else f"paper_{self.content}"

    def stem(self, dataset: str) -> str:
        """Return the figure's path without a suffix.

        Two data sets may share a preset, so the name of a real one is part of the file's name.
        """
        suffix = "" if self.preset == "synthetic" else f"_{dataset}"
        return f"results/paper/figure_{self.number:02}{suffix}"


def _number_figures() -> list[PaperFigure]:
    """List the figures in the paper's order."""
    simulated = product(("parameters", "cross", "messages"), _SWEEPS_IN_PAPER_ORDER)
    hai = product(_SWEEPS_IN_PAPER_ORDER, ("server", "client", "error"))
    figures = [
        *(("synthetic", content, sweep) for content, sweep in simulated),
        *(("hai", content, sweep) for sweep, content in hai),
        ("swat", "server", "data_noise"),
        ("swat", "client", "data_noise"),
        ("swat", "error", "data_noise"),
        ("swat", "server", "server_prior"),
        ("swat", "error", "server_prior"),
        ("swat", "server", "client_prior"),
        ("swat", "client", "server_prior"),
        ("swat", "client", "client_prior"),
        ("swat", "error", "client_prior"),
    ]
    return [PaperFigure(number, *figure) for number, figure in enumerate(figures, start=1)]


FIGURES = _number_figures()


def figures_of(preset: str) -> list[PaperFigure]:
    """Return the figures that show the data of one preset."""
    return [figure for figure in FIGURES if figure.preset == preset]


def data_label(name: str, preset: str, official: str | None, rounds: int) -> str:
    """Describe a real record for a figure or a claim. `official` names a verified download."""
    plant = PLANTS[preset]
    is_short = rounds < _WHOLE_RECORD[preset]
    origin = official or (f"an extract of {plant}" if is_short else f"unverified {plant} files")
    return f"{name}: {origin}, {rounds:,} rounds"


def describe_run(run: Mapping[str, str]) -> str:
    """Put a run's `data`, `setting` and `converged` into sentences for a caption."""
    warning = "" if run["converged"] == "yes" else " The run has not converged."
    return f"Data: {run['data']}. Setting: {run['setting']}.{warning}"


def missing_plants(presets: Mapping[str, str]) -> list[str]:
    """Return the presets of the real plants that no data set has. `presets` is by data set."""
    return [preset for preset in PLANTS if preset not in presets.values()]


def completing_command(run: Sequence[str], missing: Sequence[str]) -> str:
    """Return the command that makes the paper again, with the `missing` plants added to `run`."""
    setting = f"run={json.dumps([*run, *missing])}"
    return f"snakemake --cores 2 paper --config {shlex.quote(setting)}"


def list_contents(
    presets: Mapping[str, str],
    captions: Mapping[str, str],
    labels_of: Callable[[str], Mapping[str, str]],
    command: str,
    simulated: Iterable[Path],
    others: Iterable[Path],
) -> Iterator[dict[str, Any]]:
    """Yield a row for each figure or table that was made, and for each figure that was left out.

    Parameters
    ----------
    presets : the preset of each data set that was run
    captions : each caption, by the number of its figure or else by the stem of its file
    labels_of : takes the stem of a numbered figure, and returns the labels of the run behind it
    command : makes the figures that were left out
    simulated, others : the files without a number, from simulated data alone and from any data
    """
    for figure in FIGURES:
        row = {
            "artifact": f"Figure {figure.number}",
            "content": figure.description,
            "caption_inferred": "yes" if figure.inferred else "no",
        }
        stems = [figure.stem(name) for name, preset in presets.items() if preset == figure.preset]
        for stem in stems:
            run = labels_of(stem)
            caption = f"{figure.label}. {captions[str(figure.number)]} {describe_run(run)}"
            file = f"{Path(stem).name}.pdf"
            yield {**row, **run, "status": "made", "file": file, "caption": caption}
        if not stems:
            yield {**row, "status": "left out", "data": PLANTS[figure.preset], "command": command}
    for files, data in ((simulated, "simulated"), (others, None)):
        # A figure or a table gets one row, however many formats it comes in. The PDF is preferred.
        for stem, paths in groupby(sorted(files), key=lambda path: path.stem):
            yield {
                "artifact": stem.replace("_", " ").capitalize(),
                "status": "made",
                "file": min(paths, key=lambda path: path.suffix != ".pdf").name,
                "data": data,
                "caption": captions.get(stem),
            }


def record_provenance(
    configuration: Mapping[str, Any],
    commit: Mapping[str, Any] | None,
    inputs: Iterable[Path],
    artifacts: Iterable[Path],
) -> dict[str, Any]:
    """Describe the code, the settings and the files of a run, so that it can be repeated."""
    versions = {name: metadata.version(name) for name in _LIBRARIES}
    # This digest identifies the code where there is no commit, as in an installed package.
    sources = "".join(_file_digests(PACKAGE.rglob("*.py")).values())
    return {
        "seed": configuration["datasets"]["synthetic"]["seed"],
        "commit": commit,
        "versions": {"fedgc": __version__, "python": platform.python_version(), **versions},
        "library_sha256": hashlib.sha256(sources.encode()).hexdigest(),
        "configuration": configuration,
        "inputs": _file_digests(inputs),
        "artifacts": _file_digests(artifacts),
    }


def _file_digests(paths: Iterable[Path]) -> dict[str, str]:
    """Return the SHA-256 of each file, in the order of their paths."""
    digests = {}
    for path in sorted(paths):
        with path.open("rb") as file:
            digests[path.as_posix()] = hashlib.file_digest(file, "sha256").hexdigest()
    return digests
