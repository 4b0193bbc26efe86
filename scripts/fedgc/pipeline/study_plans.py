"""What the calibration's jobs are told.

The settings of the synthetic data set in which the paper's figures and claims are tried.

The paper's figures by number, the data sets that they come from, and the checkout's commit.
"""

import re
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from importlib.util import find_spec
from typing import Any

from fedgc.core.messages import FedGCError, did_you_mean
from fedgc.federated.covariance import SWEEPS
from fedgc.pipeline.datasets import Configuration, Dataset, merged
from fedgc.settings import PROJECT, WORKFLOW

TOPOLOGIES = ("chain", "fork", "loop")
# Those of simulation/families.py, in two jobs of about equal length.
FAMILIES = {
    "linear": ["loops", "slow_noisy", "wide", "mirror"],
    "rough": ["tanks", "historian", "ambient", "nonlinear"],
}


@cache
def installed_peers() -> dict[str, str]:
    """The version of each peer library that is installed."""
    names = ("statsmodels", "tigramite")
    return {name: metadata.version(name) for name in names if find_spec(name)}


def stretches_by_dataset(configuration: Configuration) -> dict[str, list[dict[str, Any]]]:
    stretches: dict[str, list[dict[str, Any]]] = {}
    for entry in configuration.settings["calibration"]["records"]:
        name = _dataset(configuration, entry["dataset"], "records").name
        stretches.setdefault(name, []).append(entry)
    return stretches


def with_known_links(configuration: Configuration) -> list[str]:
    """The data sets, entry by entry."""
    names = []
    for entry in configuration.settings["calibration"]["known_links"]:
        for name in entry["datasets"]:
            processes = _dataset(configuration, name, "known_links").processes
            if unknown := [end for link in entry["links"] for end in link if end not in processes]:
                raise FedGCError(
                    f'calibration.known_links: {name} has no process "{unknown[0]}".'
                    f"{did_you_mean(unknown[0], processes)} Correct the link, or remove it."
                )
            names.append(name)
    return names


def _dataset(configuration: Configuration, name: str, key: str) -> Dataset:
    if name not in configuration.datasets:
        raise FedGCError(
            f'calibration.{key}: there is no data set "{name}".'
            f"{did_you_mean(name, configuration.datasets)} Define it under datasets."
        )
    return configuration.datasets[name]


_NO_RIDGE = {"client_ridge": 0.0, "server_ridge": 0.0}
# What each one changes. docs/paper.md gives the reasons.
SETTINGS: dict[str, dict[str, Any]] = {
    "shifting": {},
    "ridge": {"training": {"client_ridge": 0.1, "server_ridge": 0.1}},
    "constant": {"simulation": {"rows": 2001, "shift_every": "never"}, "training": _NO_RIDGE},
    "recovery": {
        "simulation": {"rows": 200_001, "shift_every": 1000},
        "training": {**_NO_RIDGE, "server_rate": 1e-3},
    },
}
# A real record is tried as its data set is configured.
OWN_SETTING = "own"


def synthetic_setting(configuration: Configuration, name: str) -> dict[str, Any]:
    """The fields of a `study.paper.plant.Setting`. What `datasets.synthetic` gives wins."""
    dataset = configuration.datasets["synthetic"]
    names = list(dataset.processes)
    settings = merged(merged(dataset.settings, SETTINGS[name]), dataset.entry)
    is_the_case = dataset.preset == "synthetic" and dataset.simulated and len(names) == 2
    if not is_the_case or settings["simulation"]["links"] != [names]:
        raise FedGCError(
            "datasets.synthetic: the paper needs two simulated clients, of which the first drives "
            "the second. Give your variant another name, and leave this one's preset, files, "
            "processes and simulation.links as they were."
        )
    if len(settings["uncertainty"]["levels"]) < 2:
        raise FedGCError("uncertainty.levels: the paper compares levels. Give two or more.")
    sections = ("seed", "simulation", "training", "uncertainty")
    return {"name": name, "processes": names, **{key: settings[key] for key in sections}}


PLANTS = {"hai": "HAI", "swat": "SWaT"}
# A little under HAI 21.03's train1, and SWaT's normal run without its start-up.
_WHOLE_RECORD = {"hai": 200_000, "swat": 450_000}
CONTENTS = {
    "parameters": "the parameters' covariance and error",
    "cross": "the cross-covariances",
    "messages": "the messages' covariance",
    "server": "the covariance of each block of Â",
    "client": "the covariance of each client's θ",
    "error": "the error of each block of Â",
}
# The paper's text has no caption for the first seven, and that of the others breaks off.
_INFERRED = {2, 3, 10, 12, 13, 15, 16} | {7, 14, 23, 26}


@dataclass(frozen=True)
class PaperFigure:
    number: int
    preset: str
    content: str
    sweep: str

    @property
    def inferred(self) -> bool:
        return self.number in _INFERRED

    @property
    def description(self) -> str:
        return f"{CONTENTS[self.content]} by {self.sweep.replace('_', ' ')}"

    @property
    def label(self) -> str:
        note = " (caption inferred)" if self.inferred else ""
        return f"Figure {self.number}{note}: {self.description}"

    @property
    def setting(self) -> str:
        if self.preset != "synthetic":
            return OWN_SETTING
        return "shifting" if self.sweep == "data_noise" else "ridge"

    @property
    def caption(self) -> str:
        """Which of the report's captions fits."""
        return "paper_traces" if self.content in ("server", "client") else f"paper_{self.content}"

    def stem(self, dataset: str) -> str:
        """Two data sets may share a preset, so a real one's name is part of the file's."""
        suffix = "" if self.preset == "synthetic" else f"_{dataset}"
        return f"results/paper/figure_{self.number:02}{suffix}"


_NOISE, _CLIENT, _SERVER = SWEEPS
_PAPER_ORDER = (_NOISE, _SERVER, _CLIENT)
_GRIDS = ("server", "client", "error")
FIGURES = [
    PaperFigure(number, *figure)
    for number, figure in enumerate(
        [
            *(
                ("synthetic", c, s)
                for c in ("parameters", "cross", "messages")
                for s in _PAPER_ORDER
            ),
            *(("hai", content, sweep) for sweep in _PAPER_ORDER for content in _GRIDS),
            *(("swat", content, _NOISE) for content in _GRIDS),
            ("swat", "server", _SERVER),
            ("swat", "error", _SERVER),
            ("swat", "server", _CLIENT),
            ("swat", "client", _SERVER),
            ("swat", "client", _CLIENT),
            ("swat", "error", _CLIENT),
        ],
        start=1,
    )
]


def figures_of(preset: str) -> list[PaperFigure]:
    return [figure for figure in FIGURES if figure.preset == preset]


def figure_files(presets: Mapping[str, str], *suffixes: str) -> list[str]:
    """Of the data sets given as name → preset."""
    return [
        f"{figure.stem(name)}.{suffix}"
        for name, preset in presets.items()
        for figure in figures_of(preset)
        for suffix in suffixes
    ]


def caption_texts(others: Mapping[str, str]) -> dict[str, str]:
    """The report's caption of each numbered figure by its number, and of `others` by their stem."""
    names = {**{str(figure.number): figure.caption for figure in FIGURES}, **others}
    return {
        key: (WORKFLOW / "report" / f"{name}.rst").read_text(encoding="utf-8").strip()
        for key, name in names.items()
    }


def paper_datasets(configuration: Configuration) -> dict[str, str]:
    """The synthetic data set and the real ones under `run`, each with its preset."""
    presets = {name: configuration.datasets[name].preset or "" for name in configuration.run}
    real = {name: preset for name, preset in presets.items() if preset in PLANTS}
    return {"synthetic": "synthetic", **real}


def official_source(dataset: Dataset) -> str | None:
    """The name of the record, if it is a whole download that the manifest vouches for."""
    download, training = dataset.settings["download"], dataset.settings["training"]
    if dataset.preset != "hai" or dataset.files or download["checksums"] or training["max_rounds"]:
        return None
    return f"HAI {download['release']} {', '.join(download['parts'])}"


def data_label(name: str, preset: str, official: str | None, rounds: int) -> str:
    """What a figure or a claim says of a real record."""
    plant = PLANTS[preset]
    is_short = rounds < _WHOLE_RECORD[preset]
    origin = official or (f"an extract of {plant}" if is_short else f"unverified {plant} files")
    return f"{name}: {origin}, {rounds:,} rounds"


def recorded_configuration(configuration: Configuration) -> dict[str, Any]:
    """Every setting of the paper's data sets, without a password that a mirror's address holds."""
    chosen = {name: configuration.datasets[name] for name in paper_datasets(configuration)}
    datasets = {
        name: {"preset": d.preset, "files": d.files, "processes": d.processes, **d.settings}
        for name, d in chosen.items()
    }
    settings = {name: synthetic_setting(configuration, name) for name in SETTINGS}
    return _without_logins({"run": configuration.run, "datasets": datasets, "settings": settings})


def _without_logins(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _without_logins(item) for key, item in value.items()}
    return re.sub(r"^(https?://)[^/]*@", r"\1", value) if isinstance(value, str) else value


@cache
def commit() -> dict[str, Any] | None:
    """The checkout's commit, and whether tracked files differ from it; None if installed."""

    def git(*arguments: str) -> str:
        command = ["git", "--no-optional-locks", "-C", str(PROJECT), *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()

    # Without this, an install inside somebody else's repository would report that one's commit.
    if (PROJECT / ".git").exists():
        with suppress(OSError, subprocess.CalledProcessError):
            changes = git("status", "--porcelain", "--untracked-files=no")
            return {"id": git("rev-parse", "HEAD"), "modified": bool(changes)}
    return None
