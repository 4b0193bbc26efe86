"""Test the paper's claims, and tabulate the steady states."""

from collections.abc import Iterator, Mapping
from itertools import chain

import numpy as np
import pandas as pd

from fedgc.core.storage import read_json, read_table, write_table, write_text
from fedgc.pipeline.planning.paper import PLANTS
from fedgc.pipeline.stages.job import Job
from fedgc.pipeline.stages.study.loading import load_study
from fedgc.study.paper import real_claims, synthetic_claims, theorem_claims
from fedgc.study.paper.claims import Claim, agreement_claim, claim_table
from fedgc.study.paper.latex import latex_table

_WIDTHS = {"place": 0.09, "claim": 0.2, "data": 0.1, "measure": 0.2}


def run(job: Job) -> None:
    by_preset: dict[str, list[pd.DataFrame]] = {"synthetic": [], **{name: [] for name in PLANTS}}
    for preset, path in zip(job.settings["presets"], job.inputs["curves"], strict=True):
        by_preset[preset].append(pd.read_parquet(path))
    (synthetic,) = by_preset["synthetic"]
    every = list(chain.from_iterable(by_preset.values()))
    claims = claim_table(
        [
            *((_label(curves), agreement_claim(curves)) for curves in every),
            *((_label(synthetic), claim) for claim in _on_synthetic(job, synthetic)),
            *_on_real(by_preset),
        ]
    )
    write_table(job.output("claims"), claims)
    caption = "The paper's claims, as measured."
    write_text(job.output("claims_latex"), latex_table(claims, caption, _WIDTHS))

    steady = pd.concat(map(_steady_rows, every))
    write_table(job.output("steady"), steady)
    caption = "The covariances' traces and norms in the steady state."
    write_text(job.output("steady_latex"), latex_table(steady, caption, {"data": 0.1}))


def _label(curves: pd.DataFrame) -> str:
    return str(curves["data"].iloc[0])


def _on_synthetic(job: Job, curves: pd.DataFrame) -> Iterator[Claim]:
    study, members = load_study(job), job.settings["paper"]["members"]
    rng = np.random.default_rng(job.settings["seed"])
    shifts = read_json(job.input("card"))["mean_shift_rows"]
    yield from theorem_claims.steady_state_claims(study)
    yield from synthetic_claims.aleatoric_claims(study, curves, shifts)
    yield from synthetic_claims.epistemic_claims(study, curves)
    for place, size in (("Table 2", "sensors"), ("Table 3", "clients")):
        yield from synthetic_claims.scaling_claims(place, size, read_table(job.input(size)))
    yield from theorem_claims.independence_claims(study, members, rng)
    yield theorem_claims.data_variance_claim(study, members, rng)
    yield from theorem_claims.complexity_claims(study, read_table(job.input("operations")))


def _on_real(by_preset: Mapping[str, list[pd.DataFrame]]) -> Iterator[tuple[str, Claim]]:
    """Each SWaT record is compared with the first HAI record."""

    def named(curves: pd.DataFrame | None, preset: str) -> str:
        return f"{PLANTS[preset]} is not under run" if curves is None else _label(curves)

    hais, swats = by_preset["hai"] or [None], by_preset["swat"] or [None]
    for hai in hais:
        yield from ((named(hai, "hai"), claim) for claim in real_claims.hai_claims(hai))
    for swat in swats:
        data = f"{named(swat, 'swat')}; {named(hais[0], 'hai')}"
        yield from ((data, claim) for claim in real_claims.swat_claims(swat, hais[0]))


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
    return table.reindex(columns=[*places, "kind", "steady", "radius", "last_round"])
