"""A table of contents, made from the headings that a page turned out to have.

The FedGC study's part of the page. Any of it may be missing, if its job failed.

Filling the page's template.
"""

import base64
import platform
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any

import yaml
from markupsafe import Markup

from fedgc import __version__
from fedgc.core.storage import read_arrays, read_json, read_table
from fedgc.federated.covariance import SWEEPS
from fedgc.federated.plots import covariance_sentence, error_sentence
from fedgc.links.plots import templates
from fedgc.links.tables import doubts, ledger_table
from fedgc.monitor.diagnosis import Diagnosis
from fedgc.plant import Plant
from fedgc.reading.record import Record
from fedgc.report.events import Frame, events_section
from fedgc.report.links import dynamics_section, panels

# Users' text is escaped by now, so every tag is the templates' own. An h3 needs an id to be listed.
_HEADING = re.compile(r'<h2(?: id="([^"]+)")?>(.*?)</h2>|<h3 id="([^"]+)">(.*?)</h3>', re.DOTALL)


def with_contents(page: Markup) -> Markup:
    """The contents stand before the first heading, so that the page still opens with its answer."""
    entries: list[str] = []

    def anchored(heading: re.Match[str]) -> str:
        tag, title = heading[0][1:3], heading[2] or heading[4]
        anchor = (
            heading[1] or heading[3] or "section-" + "-".join(re.findall(r"\w+", title.lower()))
        )
        entries.append(f'<li class="{tag}"><a href="#{anchor}">{title}</a></li>\n')
        return f'<{tag} id="{anchor}">{title}</{tag}>'

    answer, first, rest = _HEADING.sub(anchored, str(page)).partition("<h2")
    contents = f'<nav aria-label="Contents"><b>Contents</b><ul>\n{"".join(entries)}</ul></nav>\n'
    return Markup(answer + contents + first + rest)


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


_LIBRARIES = ("snakemake", "numpy", "scipy", "pandas", "pyarrow", "numba", "matplotlib")


@dataclass(frozen=True)
class Failure:
    """The parts that the page lacks, and why."""

    parts: Sequence[str]
    causes: Sequence[str]


@dataclass(frozen=True)
class Report:
    """What the page shows. Separate sites have a plant and settings, and nothing else."""

    name: str
    plant: Plant
    settings: Mapping[str, Any]
    card: Mapping[str, Any] = field(default_factory=dict)
    study: StudyResults = field(default_factory=StudyResults)
    failure: Failure | None = None
    record: Record | None = None
    diagnosis: Diagnosis | None = None
    newest_first: bool = False


def render(report: Report, template: str = "page.html") -> str:
    findings, dynamics = report.plant.findings, report.plant.dynamics
    seconds_each = report.card.get("seconds_between_rows", findings.interval_seconds)
    environment = templates(findings, report.plant.effects, seconds_each, Path(__file__).parent)
    environment.filters.update(
        base64=lambda content: base64.b64encode(content).decode(),
        with_contents=with_contents,
        yaml=lambda value: yaml.safe_dump(value, sort_keys=False, allow_unicode=True),
    )
    environment.globals.update(Frame=Frame)
    highs = [link.strength_high for link in findings.links if link.status != "untestable"]
    return environment.get_template(template).render(
        **vars(report),
        # The page gets passed around, and levels in the plant's own units are the owner's to share.
        card_without_values={k: v for k, v in report.card.items() if k != "mean_and_deviation"},
        dynamics=dynamics and dynamics_section(dynamics, findings, seconds_each),
        seconds_each=seconds_each,
        ledger=ledger_table(findings).to_dict("records"),
        panels=panels(report.plant.effects, report.record) if report.record else [],
        sweeps=SWEEPS,
        upsets=report.diagnosis and events_section(report.diagnosis, report.newest_first),
        versions=_versions(),
        widest=max(highs, default=0) or 1,
        warnings=_warnings(report),
    )


def render_events(diagnosis: Diagnosis, plant: Plant, newest_first: bool = False) -> str:
    """A page with the events alone."""
    report = Report("The later rows", plant, {}, diagnosis=diagnosis, newest_first=newest_first)
    return render(report, "events_page.html")


def _warnings(report: Report) -> dict[str, list[str]]:
    """Each warning once, under the step that it concerns."""
    steps, links = report.plant.warnings_by_step(), report.plant.findings.links
    shown = report.diagnosis.warnings if report.diagnosis else []
    told = tuple(steps["links"])
    groups = {
        "The links": [*steps["links"], *(x for x in doubts(links) if not x.endswith(told))],
        "The data": [*steps["data"], *report.card.get("warnings", [])],
        "The monitor": [line for line in steps["monitor"] if line not in shown],
        "FedGC and its reference model": report.study.warnings,
    }
    return {title: list(dict.fromkeys(found)) for title, found in groups.items() if found}


def _versions() -> dict[str, str]:
    versions = {"fedgc": __version__, "Python": platform.python_version()}
    for library in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[library] = metadata.version(library)
    return versions
