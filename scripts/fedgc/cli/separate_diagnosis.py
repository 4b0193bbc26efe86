"""Diagnosis among separate owners: its part of ``fedgc site`` and ``fedgc combine``."""

import argparse
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fedgc.cli.diagnose import later_rows, show
from fedgc.core.archives import kind_of
from fedgc.core.errors import FedGCError
from fedgc.diagnosis.plant import load_plant
from fedgc.diagnosis.upsets import files
from fedgc.diagnosis.upsets.evidence import Evidence
from fedgc.diagnosis.upsets.normal import Normal, learn_process
from fedgc.diagnosis.upsets.result import diagnosis_of
from fedgc.diagnosis.upsets.server.judging import judge, learn_server
from fedgc.diagnosis.upsets.site.checking import check_site
from fedgc.diagnosis.upsets.site.model import SiteNormal
from fedgc.diagnosis.upsets.site.rows import site_rows
from fedgc.links.settings import EdgeSettings
from fedgc.reading.notes import listing
from fedgc.reading.record import Record


def save_model(
    record: Record, settings: EdgeSettings, reading: Mapping[str, Any], model: Path, message: Path
) -> None:
    """Beside the link `message` goes one on the normal rows."""
    output = message.with_suffix(".normal.npz")
    learned, evidence = learn_process(record, settings, reading)
    files.save(model, learned)
    files.save(output, evidence)
    print(f"Wrote {model}: keep it here, for fedgc site --model.\n{_sent(output, evidence)}")


def check_later(options: argparse.Namespace, output: Path) -> int:
    model = files.load(options.model, SiteNormal)
    if model.process != options.process:
        raise FedGCError(f'{options.model} is of "{model.process}". Give that name first.')
    later, notes = later_rows(options.files, [model], {})
    files.save(output, evidence := check_site(model, site_rows(later)))
    for warning in notes.warnings + evidence.warnings:
        print(f"Warning: {warning}", file=sys.stderr)
    print(_sent(output, evidence))
    return 0


def _sent(path: Path, evidence: Evidence) -> str:
    return (
        f"Wrote {path}, to send: for {len(evidence.score):,} rows a score, the most unusual tags, "
        f"and {len(evidence.shared)} filtered sensors, which are not confidential."
    )


def sorted_out(paths: Sequence[Path]) -> tuple[list[Path], list[Evidence], list[Path]]:
    """The link messages, the diagnosis messages, and the plant models."""
    links, evidence, plants = list[Path](), list[Evidence](), list[Path]()
    for path in paths:
        if (kind := kind_of(path)) == files.KINDS[SiteNormal]:
            raise FedGCError(f"{path} is a site's own model, and should stay there. Leave it out.")
        if kind == files.KINDS[Evidence]:
            evidence.append(files.load(path, Evidence))
        else:
            (plants if kind == "plant model" else links).append(path)
    is_later = {not site.held_out for site in evidence} | {False for _ in links}
    if (plants and (len(plants) > 1 or is_later != {True})) or (not plants and is_later != {False}):
        raise FedGCError(
            "Give either the sites' messages on their normal rows, or one plant.npz and their "
            "messages on later rows (from fedgc site --model)."
        )
    return links, evidence, plants


def normal_of(evidence: Sequence[Evidence], processes: Sequence[str]) -> Normal | None:
    if evidence and sorted(site.process for site in evidence) != sorted(processes):
        raise FedGCError(
            f"There are .normal.npz messages from {listing(x.process for x in evidence)}. Give one "
            f"from each of {listing(processes)}, or none."
        )
    return Normal(learn_server(evidence)) if evidence else None


def find_events(model: Path, evidence: Sequence[Evidence], options: argparse.Namespace) -> int:
    plant = load_plant(model)
    verdict = judge(plant.learned().server, evidence, options.false_alarms, plant.firm_pairs())
    show(diagnosis_of(verdict), plant, None, options.output)
    return 0
