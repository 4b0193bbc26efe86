"""Test the paper's claims, and tabulate the steady states."""

from collections.abc import Iterator, Mapping
from itertools import repeat

import numpy as np
import pandas as pd

from fedgc.core.storage import read_table, write_table, write_text
from fedgc.pipeline.planning.paper import PLANTS
from fedgc.pipeline.stages.job import Job
from fedgc.studies.paper_claims import (
    TABLES,
    agreement_claim,
    claim_table,
    claim_tally,
    hai_claims,
    run_behind,
    swat_claims,
)
from fedgc.studies.paper_figures import Setting
from fedgc.studies.paper_tables import latex_table
from fedgc.studies.paper_theorems import Tried, synthetic_trials

_WIDTHS = {"place": 0.08, "claim": 0.14, "data": 0.08, "measure": 0.15}
# A page has no room for these columns, and the setting implies them.
_ONLY_IN_CSV = ["nearest", "link_error"]


def run(job: Job) -> None:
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
