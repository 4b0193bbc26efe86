"""Which claims are tried in which setting: all in the nearest, and some in one that suits them."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from fedgc.study.paper import synthetic_claims, theorem_claims
from fedgc.study.paper.claims import Claim, agreement_claim
from fedgc.study.paper.plant import SIMULATED_DATA, Setting
from fedgc.study.paper.runs import link_error, run_of
from fedgc.study.uncertainty.all_clients import Study

# A claim, after the run that it was tested on.
Tried = tuple[Mapping[str, Any], Claim]


def synthetic_trials(
    settings: Mapping[str, Setting],
    curves: Mapping[str, pd.DataFrame],
    tables: Mapping[str, Mapping[str, pd.DataFrame]],
    operations: pd.DataFrame,
    members: int,
) -> Iterator[Tried]:
    """`shifting` is nearest the paper, which has both a ridge and means that shift.

    Parameters
    ----------
    settings : shifting, ridge and constant, by name
    curves : of shifting and ridge
    tables : of shifting and constant, each by the size that grows
    """

    def at_rest(name: str, study: Study) -> Iterator[Claim]:
        yield agreement_claim(curves[name])
        yield from theorem_claims.steady_state_claims(study)
        yield from synthetic_claims.settling_claims(study, curves[name])
        yield from synthetic_claims.epistemic_claims(study, curves[name])

    def from_high_priors(name: str, study: Study) -> Iterator[Claim]:
        yield synthetic_claims.decay_claim(study)
        for size, table in tables[name].items():
            yield from synthetic_claims.scaling_claims(size, table, study.problems[1].A.size)

    def others(name: str, study: Study) -> Iterator[Claim]:
        rng = np.random.default_rng(settings[name].seed)
        yield from synthetic_claims.aleatoric_claims(study, curves[name], settings[name].shifts)
        yield from theorem_claims.printed_condition_claims(study)
        yield from theorem_claims.independence_claims(study, members, rng)
        yield from theorem_claims.complexity_claims(study, operations)

    plan = {
        "shifting": [at_rest, from_high_priors, others],
        "ridge": [at_rest],
        "constant": [from_high_priors],
    }
    for name, groups in plan.items():
        study = settings[name].study()
        run = {
            **run_of(study, SIMULATED_DATA, name),
            "nearest": "yes" if name == "shifting" else "no",
            "link_error": link_error(study),
        }
        yield from ((run, claim) for group in groups for claim in group(name, study))
