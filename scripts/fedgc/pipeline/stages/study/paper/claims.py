"""Test the paper's claims, and tabulate the steady states."""

from collections.abc import Iterator, Mapping
from itertools import repeat

import numpy as np
import pandas as pd

from fedgc.core.storage import read_table, write_table, write_text
from fedgc.pipeline.planning.paper import PLANTS
from fedgc.pipeline.stages.job import Job
from fedgc.study.paper import real_claims, synthetic_claims, theorem_claims
from fedgc.study.paper.claims import Claim, agreement_claim, claim_table
from fedgc.study.paper.latex import latex_table
from fedgc.study.paper.plant import SIMULATED_DATA, Setting
from fedgc.study.paper.runs import run_behind, run_of
from fedgc.study.uncertainty.all_clients import Study

_WIDTHS = {"place": 0.08, "claim": 0.16, "data": 0.08, "measure": 0.16}

Tried = tuple[Mapping[str, str], Claim]


def run(job: Job) -> None:
    shifting, ridge = (pd.read_parquet(job.input(name)) for name in ("shifting", "ridge"))
    real = list(map(pd.read_parquet, job.inputs["real"]))
    by_preset: dict[str, list[pd.DataFrame]] = {name: [] for name in PLANTS}
    for preset, curves in zip(job.settings["presets"], real, strict=True):
        by_preset[preset].append(curves)
    claims = claim_table(
        [
            *((run_behind(curves), agreement_claim(curves)) for curves in (shifting, ridge, *real)),
            *_on_synthetic(job, shifting, ridge),
            *_on_real(by_preset),
        ]
    )
    write_table(job.output("claims"), claims)
    caption = "The paper's claims, as measured."
    write_text(job.output("claims_latex"), latex_table(claims, caption, _WIDTHS))

    steady = pd.concat(map(_steady_rows, [ridge, *real]))
    write_table(job.output("steady"), steady)
    caption = "The covariances' traces and norms in the steady state."
    write_text(job.output("steady_latex"), latex_table(steady, caption, {"data": 0.1}))


def _on_synthetic(job: Job, shifting: pd.DataFrame, ridge: pd.DataFrame) -> Iterator[Tried]:
    """Each claim in the setting in which it can hold."""

    def with_ridge(setting: Setting, study: Study) -> Iterator[Claim]:
        yield from theorem_claims.steady_state_claims(study)
        yield from synthetic_claims.settling_claims(study, ridge)
        yield from synthetic_claims.epistemic_claims(study, ridge)

    def with_constant_mean(setting: Setting, study: Study) -> Iterator[Claim]:
        yield synthetic_claims.decay_claim(study)
        for place, size in (("Table 2", "sensors"), ("Table 3", "clients")):
            yield from synthetic_claims.scaling_claims(place, size, read_table(job.input(size)))

    def with_shifts(setting: Setting, study: Study) -> Iterator[Claim]:
        members, rng = job.settings["paper"]["members"], np.random.default_rng(setting.seed)
        yield from synthetic_claims.aleatoric_claims(study, shifting, setting.shifts)
        yield from theorem_claims.independence_claims(study, members, rng)
        yield from theorem_claims.complexity_claims(study, read_table(job.input("operations")))

    hearings = {"ridge": with_ridge, "constant": with_constant_mean, "shifting": with_shifts}
    for name, claims_of in hearings.items():
        setting = Setting(**job.settings[name])
        study = setting.study()
        yield from zip(repeat(run_of(study, SIMULATED_DATA, name)), claims_of(setting, study))


def _on_real(by_preset: Mapping[str, list[pd.DataFrame]]) -> Iterator[Tried]:
    """Each SWaT record is compared with the first HAI record."""

    def behind(curves: pd.DataFrame | None, preset: str) -> dict[str, str]:
        missing = {"data": f"{PLANTS[preset]} is not under run"}
        return missing if curves is None else run_behind(curves)

    hais, swats = by_preset["hai"] or [None], by_preset["swat"] or [None]
    for hai in hais:
        yield from zip(repeat(behind(hai, "hai")), real_claims.hai_claims(hai))
    for swat in swats:
        both = behind(swat, "swat")
        both["data"] += f"; {behind(hais[0], 'hai')['data']}"
        yield from zip(repeat(both), real_claims.swat_claims(swat, hais[0]))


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
