"""Compute and draw the exact errors of the finite systems.

Draw the studies of privacy, nonlinear filters and forgetting.

Run the studies of privacy, nonlinear filters and forgetting.

Test the paper's claims, and tabulate the steady states.

Draw one data set's numbered figures, each with its numbers beside it.

Propagate and measure every quantity that the figures of a record or of a setting show.

Measure and draw FedGC's error against process noise.

List what was made and what was left out, and record where it all came from.

Count the cost of a round. The rule runs this with numba switched off.

Write Tables 2 and 3 in one setting.
"""

import hashlib
import json
import logging
import platform
import shlex
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from importlib import metadata
from itertools import groupby, repeat
from pathlib import Path

import numpy as np
import pandas as pd

from fedgc import __version__
from fedgc.core.messages import progress
from fedgc.core.plotting import save_figure
from fedgc.core.storage import read_table, replacing, write_json, write_table, write_text
from fedgc.federated.train import chosen_rates
from fedgc.pipeline.runner import Job
from fedgc.pipeline.steps_fedgc import load_study
from fedgc.pipeline.study_plans import FIGURES, OWN_SETTING, PLANTS, data_label, figures_of
from fedgc.settings import PACKAGE, as_keywords
from fedgc.studies.coins import coin_errors_figure, coin_table, coin_terms_figure, triangle_figure
from fedgc.studies.extensions import (
    forgetting_figure,
    forgetting_study,
    nonlinear_figure,
    nonlinear_study,
    privacy_figure,
    privacy_study,
)
from fedgc.studies.paper_claims import (
    TABLES,
    agreement_claim,
    claim_table,
    claim_tally,
    hai_claims,
    run_behind,
    run_in_words,
    run_of,
    swat_claims,
)
from fedgc.studies.paper_figures import (
    SIMULATED_DATA,
    Setting,
    figure_table,
    paper_figure,
    real_curves,
    recovery_figure,
    recovery_table,
    synthetic_curves,
)
from fedgc.studies.paper_tables import (
    CLIENT_COUNTS,
    SENSOR_COUNTS,
    latex_table,
    operation_table,
    scaling_table,
    second_client,
)
from fedgc.studies.paper_theorems import Tried, synthetic_trials

_COIN_FIGURES = {
    "errors": coin_errors_figure,
    "terms": coin_terms_figure,
    "triangle": triangle_figure,
}


def study_coins(job: Job) -> None:
    table = coin_table()
    write_table(job.output("table"), table)
    for role, draw in _COIN_FIGURES.items():
        save_figure(draw(table), job.outputs[role], job.settings["plots"]["dpi"])


_FIGURES = {
    "privacy": privacy_figure,
    "nonlinear": nonlinear_figure,
    "forgetting": forgetting_figure,
}


def plot_extensions(job: Job) -> None:
    for name, draw in _FIGURES.items():
        figure = draw(read_table(job.input(name)))
        save_figure(figure, job.outputs[name], job.settings["plots"]["dpi"])


_STUDIES = {"privacy": privacy_study, "nonlinear": nonlinear_study, "forgetting": forgetting_study}


def study_extensions(job: Job) -> None:
    rounds, seed = job.settings["extensions"]["rounds"], job.settings["seed"]
    for name, study in progress(_STUDIES.items(), "extensions"):
        write_table(job.output(name), study(rounds, np.random.default_rng(seed)))


_WIDTHS = {"place": 0.08, "claim": 0.14, "data": 0.08, "measure": 0.15}
# A page has no room for these columns, and the setting implies them.
_ONLY_IN_CSV = ["nearest", "link_error"]


def check_paper_claims(job: Job) -> None:
    synthetic = {name: pd.read_parquet(job.input(name)) for name in ("shifting", "ridge")}
    real = list(map(pd.read_parquet, job.inputs["real"]))
    by_preset: dict[str, list[pd.DataFrame]] = {name: [] for name in PLANTS}
    for preset, curves in zip(job.settings["presets"], real, strict=True):
        by_preset[preset].append(curves)
    on_real = [*((run_behind(c), agreement_claim(c)) for c in real), *_on_real(by_preset)]
    # A real record is tried in one setting only, which is thus its nearest.
    on_real = [({**behind, "nearest": "yes"}, claim) for behind, claim in on_real]
    claims = claim_table([*_on_synthetic(job, synthetic), *on_real])
    write_table(job.output("claims"), claims)
    shown = claims.drop(columns=_ONLY_IN_CSV)
    caption = "The paper's claims, as measured. The shifting setting is nearest the paper's."
    write_text(job.output("claims_latex"), latex_table(shown, caption, _WIDTHS))

    tally = claim_tally(claims)
    write_table(job.output("tally"), tally)
    caption = "The checks that hold, by kind, and by whether the setting is nearest the paper's."
    write_text(job.output("tally_latex"), latex_table(tally, caption, {"data": 0.3}))

    steady = pd.concat(map(_steady_rows, [synthetic["ridge"], *real]))
    write_table(job.output("steady"), steady)
    caption = "The covariances' traces and norms in the steady state."
    write_text(job.output("steady_latex"), latex_table(steady, caption, {"data": 0.1}))


def _on_synthetic(job: Job, curves: Mapping[str, pd.DataFrame]) -> Iterator[Tried]:
    settings = {name: Setting(**job.settings[name]) for name in ("shifting", "ridge", "constant")}
    tables = {
        name: dict(zip(TABLES, map(read_table, job.inputs[f"{name}_tables"]), strict=True))
        for name in ("shifting", "constant")
    }
    operations, members = read_table(job.input("operations")), job.settings["paper"]["members"]
    return synthetic_trials(settings, curves, tables, operations, members)


def _on_real(by_preset: Mapping[str, list[pd.DataFrame]]) -> Iterator[Tried]:
    """Each SWaT record is compared with the first HAI record."""

    def behind(curves: pd.DataFrame | None, preset: str) -> dict[str, str]:
        missing = {"data": f"{PLANTS[preset]} is not under run"}
        return missing if curves is None else run_behind(curves)

    hais, swats = by_preset["hai"] or [None], by_preset["swat"] or [None]
    for hai in hais:
        yield from zip(repeat(behind(hai, "hai")), hai_claims(hai))
    for swat in swats:
        both = behind(swat, "swat")
        both["data"] += f"; {behind(hais[0], 'hai')['data']}"
        yield from zip(repeat(both), swat_claims(swat, hais[0]))


def _steady_rows(curves: pd.DataFrame) -> pd.DataFrame:
    """The priors do not enter a fixed point, so the sweep over the noise holds all there is."""
    ends = curves[(curves["round"] == curves["round"].max()) & (curves["sweep"] == "data_noise")]
    if "radius" in ends:
        ends = ends.dropna(subset="radius")
        kind = np.where(ends["steady"].isna(), "no steady state", "fixed point")
    else:
        ends, kind = ends.dropna(subset="steady"), np.array("late-round average")
    table = ends.assign(kind=kind).rename(columns={"level": "data_noise", "value": "last_round"})
    places = ["data", "source", "target", "data_noise", "quantity"]
    return table.reindex(columns=[*places, "kind", "steady", "radius", "last_round", "setting"])


def plot_paper_figures(job: Job) -> None:
    curves = pd.concat(map(pd.read_parquet, job.inputs["curves"]))
    processes = list(curves["target"].unique())
    files = zip(job.outputs["pdf"], job.outputs["png"], job.outputs["table"], strict=True)
    figures = progress(figures_of(job.settings["preset"]), "figures")
    for figure, (pdf, png, csv) in zip(figures, files, strict=True):
        shown = curves[curves["setting"] == figure.setting]
        table = figure_table(shown, figure.content, figure.sweep)
        save_figure(paper_figure(table, processes), [pdf, png], job.settings["plots"]["dpi"])
        write_table(csv, table)


def propagate_for_paper(job: Job) -> None:
    members = job.settings["paper"]["members"]
    if "setting" in job.settings:
        setting = Setting(**job.settings["setting"])
        study, data, name = setting.study(), SIMULATED_DATA, setting.name
        curves = synthetic_curves(study, setting.shifts, members, setting.seed)
    else:
        study, name = load_study(job), OWN_SETTING
        origin = job.settings["preset"], job.settings["official"]
        data = data_label(job.wildcards["dataset"], *origin, study.rounds)
        curves = real_curves(study, members, job.settings["seed"])
    curves.insert(0, "data", data)
    with replacing(job.output("curves")) as partial:
        curves.assign(**run_of(study, data, name)).to_parquet(partial)


def plot_recovery(job: Job) -> None:
    table = recovery_table(Setting(**job.settings["recovery"]))
    write_table(job.output("table"), table)
    save_figure(recovery_figure(table), job.outputs["figure"], job.settings["plots"]["dpi"])


log = logging.getLogger("fedgc")

_ARTIFACTS = ("figures", "simulated", "others")
_LIBRARIES = ("matplotlib", "numba", "numpy", "pandas", "pyarrow", "scikit-learn", "scipy")


def list_paper_contents(job: Job) -> None:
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


def tabulate_operations(job: Job) -> None:
    write_table(job.output("operations"), operation_table())


def tabulate_scaling(job: Job) -> None:
    setting = Setting(**job.settings["setting"])
    study = setting.study()
    behind = run_in_words(run_of(study, SIMULATED_DATA, setting.name))
    choose_rates = partial(chosen_rates, as_keywords(setting.training))
    for size, symbol, counts in (("sensors", "d", SENSOR_COUNTS), ("clients", "M", CLIENT_COUNTS)):
        problems = {
            f"{symbol} = {count}": setting.cut_short(
                second_client(setting.seed, setting.simulation, **{size: count})
            )
            for count in counts
        }
        table = scaling_table(problems, choose_rates, study.levels, study.baseline)
        caption = f"Tr Cov(Â₂₁) by the number of {size}. {behind}"
        write_table(job.output(size), table)
        write_text(job.output(f"{size}_latex"), latex_table(table, caption))
