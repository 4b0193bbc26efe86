"""Gather a data set's results into report.html."""

import platform
from contextlib import suppress
from importlib import metadata

from fedgc import __version__
from fedgc.core.storage import read_arrays, read_json, read_table, write_text
from fedgc.pipeline.stages.job import Job
from fedgc.report.links import ranked_links
from fedgc.report.page import Report, render

_LIBRARIES = ("snakemake", "numpy", "scipy", "pandas", "pyarrow", "numba", "matplotlib")


def run(job: Job) -> None:
    edges = read_json(job.input("details"))
    trainings = map(read_arrays, job.inputs["trainings"])
    report = Report(
        name=job.wildcards["dataset"],
        links=ranked_links(read_table(job.input("edges")).to_dict("records"), edges["edges"]),
        edges=edges,
        card=read_json(job.input("card")),
        identification=read_json(job.input("identification")),
        generalization=read_json(job.input("generalization")),
        privacy=read_json(job.input("privacy")),
        ledger=read_table(job.input("ledger"), text=("process",)).to_dict("records"),
        training_warnings=[w for training in trainings for w in training["warnings"].tolist()],
        pictures={path.stem: path.read_bytes() for path in job.inputs["pictures"]},
        settings=job.settings,
        versions=_versions(),
    )
    write_text(job.output("page"), render(report))


def _versions() -> dict[str, str]:
    versions = {"fedgc": __version__, "Python": platform.python_version()}
    for library in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[library] = metadata.version(library)
    return versions
