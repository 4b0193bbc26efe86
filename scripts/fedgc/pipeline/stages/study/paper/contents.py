"""List what was made and what was left out, and record where it all came from."""

import hashlib
import json
import logging
import platform
import shlex
from collections.abc import Iterable, Iterator
from importlib import metadata
from itertools import groupby
from pathlib import Path

import pandas as pd

from fedgc import __version__
from fedgc.core.storage import write_json, write_table
from fedgc.pipeline.planning.paper import FIGURES, PLANTS
from fedgc.pipeline.stages.job import Job
from fedgc.settings import PACKAGE
from fedgc.studies.paper_claims import run_behind, run_in_words

log = logging.getLogger("fedgc")

_ARTIFACTS = ("figures", "simulated", "others")
_LIBRARIES = ("matplotlib", "numba", "numpy", "pandas", "pyarrow", "scikit-learn", "scipy")


def run(job: Job) -> None:
    presets = job.settings["presets"]
    missing = [preset for preset in PLANTS if preset not in presets.values()]
    run_with_all = json.dumps([*job.settings["recorded"]["run"], *missing])
    command = f"snakemake --cores 2 paper --config {shlex.quote(f'run={run_with_all}')}"
    columns = ["artifact", "status", "data", "content", "caption_inferred", "file", "command"]
    columns += ["setting", "converged", "caption"]
    write_table(job.output("contents"), pd.DataFrame(_contents(job, command), columns=columns))
    if missing:
        plants = " and ".join(PLANTS[preset] for preset in missing)
        log.warning("The figures of %s are left out. To make them: %s", plants, command)

    versions = {name: metadata.version(name) for name in (*_LIBRARIES, "snakemake")}
    provenance = {
        "seed": job.settings["recorded"]["datasets"]["synthetic"]["seed"],
        "commit": job.settings["commit"],
        "versions": {"fedgc": __version__, "python": platform.python_version(), **versions},
        "library_sha256": _library_digest(),
        "configuration": job.settings["recorded"],
        "inputs": _digests(job.inputs["sources"]),
        "artifacts": _digests(path for role in _ARTIFACTS for path in job.inputs[role]),
    }
    write_json(job.output("provenance"), provenance)


def _contents(job: Job, command: str) -> Iterator[dict[str, object]]:
    presets, captions = job.settings["presets"], job.settings["captions"]
    for figure in FIGURES:
        row = {
            "artifact": f"Figure {figure.number}",
            "content": figure.description,
            "caption_inferred": "yes" if figure.inferred else "no",
        }
        names = [name for name, preset in presets.items() if preset == figure.preset]
        for name in names:
            stem = figure.stem(name)
            behind = run_behind(pd.read_csv(f"{stem}.csv", nrows=1))
            caption = f"{figure.label}. {captions[str(figure.number)]} {run_in_words(behind)}"
            file = f"{Path(stem).name}.pdf"
            yield {**row, **behind, "status": "made", "file": file, "caption": caption}
        if not names:
            yield {**row, "status": "left out", "data": PLANTS[figure.preset], "command": command}
    for role, data in (("simulated", "simulated"), ("others", None)):
        # One row for a figure or a table, however many formats it comes in.
        for stem, paths in groupby(sorted(job.inputs[role]), key=lambda path: path.stem):
            file = min(paths, key=lambda path: path.suffix != ".pdf").name
            artifact = stem.replace("_", " ").capitalize()
            row = {"artifact": artifact, "status": "made", "file": file}
            yield {**row, "data": data, "caption": captions.get(stem)}


def _digests(paths: Iterable[Path]) -> dict[str, str]:
    def digest(path: Path) -> str:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    return {path.as_posix(): digest(path) for path in sorted(paths)}


def _library_digest() -> str:
    """It tells the code apart where there is no commit, as in an installed package."""
    sources = _digests(PACKAGE.rglob("*.py"))
    return hashlib.sha256("".join(sources.values()).encode()).hexdigest()
