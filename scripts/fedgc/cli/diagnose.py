"""``fedgc diagnose``: check new files against a saved model."""

import argparse
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from fedgc.cli.judging import claim_outputs, judge_rows
from fedgc.cli.options import add_judging, add_settings, given_settings, time_or_row, with_hint
from fedgc.core.messages import FedGCError
from fedgc.monitor.model import SiteNormal
from fedgc.monitor.new_data import Later, later_of_files
from fedgc.outputs import add_force
from fedgc.pipeline.datasets import matching_files
from fedgc.plant import load_plant
from fedgc.settings import DiagnoseSettings, validated


def main(options: argparse.Namespace) -> int:
    files, labels = map(matching_files, (options.files, options.label_files))
    claim_outputs(options, [options.model, *map(Path, [*files, *labels])])
    reading = {"label_files": labels} | given_settings(options)
    settings = DiagnoseSettings.of_section(vars(options), **reading)
    plant = load_plant(options.model)
    later = later_rows(files, plant.learned().own_models().values(), settings.reading)
    return judge_rows(plant, later, settings, options)


def later_rows(
    files: list[str], models: Collection[SiteNormal], chosen: Mapping[str, Any]
) -> Later:
    """Read the files as the models' own were read, but for the `chosen` settings."""
    reading = validated({"reading": dict(chosen)})["reading"]
    try:
        later = later_of_files(list(map(Path, files)), models, reading)
    except FedGCError as error:
        raise FedGCError(with_hint(str(error))) from None
    notes = replace(later.notes, warnings=list(map(with_hint, later.notes.warnings)))
    return replace(later, notes=notes)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="plant.npz", type=Path, help="from a run, or plant.save")
    add("files", metavar="FILE", nargs="+", help="data files or glob patterns")
    add("-o", "--output", type=Path, help="the folder to write to (default: this one)")
    add_judging(parser)
    for flag, which in ("--start", "first"), ("--end", "last"):
        add(flag, type=time_or_row, help=f"the {which} row to check, as a time or a row's number")
    add("--label-files", metavar="FILE", nargs="+", default=[], help="labels, aligned by row")
    add_settings(parser)
    add_force(parser)
