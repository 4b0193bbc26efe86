"""One process's whole share of the study: FedGC's training, and its uncertainty over the sweeps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fedgc.core.arrays import Indices
from fedgc.core.privacy import PrivacyBudget
from fedgc.study.identification.model import Model
from fedgc.study.training.descent import train
from fedgc.study.training.privacy_channels import fedgc_channels
from fedgc.study.training.private import train_privately
from fedgc.study.training.problem import (
    ClientProblem,
    MessageNoise,
    Parameters,
    Rates,
    log_spaced_rounds,
    reference_row,
)
from fedgc.study.training.rates import check_bounded, chosen_rates, stable_rates, stalling_warnings
from fedgc.study.uncertainty.block_table import curve_table
from fedgc.study.uncertainty.shares import from_known_start, share_table
from fedgc.study.uncertainty.sweeps import run_sweeps

# The tables grow with the square of the processes, so a large plant keeps fewer rounds.
_MOST_CHECKPOINTS, _FEWEST_CHECKPOINTS, _POINTS_PER_SETTING = 200, 30, 12_800


@dataclass(frozen=True)
class ClientTraining:
    """`history` is at the `checkpoints`. Only a private training has `cross_covariances`."""

    rates: Rates
    checkpoints: Indices
    history: Parameters
    cross_covariances: Mapping[str, Any]
    curves: pd.DataFrame
    shares: pd.DataFrame
    warnings: list[str]


def train_client(
    model: Model,
    process: int,
    problem: ClientProblem,
    columns: Sequence[str],
    training: Mapping[str, Any],
    uncertainty: Mapping[str, Any],
    budget: PrivacyBudget | None = None,
) -> ClientTraining:
    """With those two sections of the settings as keywords. `columns` name the client's sensors."""
    levels, baseline = uncertainty["levels"], uncertainty["baseline"]
    stable = stable_rates(problem, max(baseline, *levels))
    rates, is_automatic = chosen_rates(training, stable), training["client_rate"] is None
    warnings = stalling_warnings(problem, model.processes[process], columns) if is_automatic else []

    count = max(_POINTS_PER_SETTING // len(model.processes) ** 2, _FEWEST_CHECKPOINTS)
    checkpoints = log_spaced_rounds(len(problem.rounds), min(count, _MOST_CHECKPOINTS))
    if budget:
        sizes = model.sensor_dims[process], model.state_dims[process]
        channels = fedgc_channels(budget, *sizes, len(problem.rounds))
        private = train_privately(problem, rates, checkpoints, channels)
        trained, messages, shared = private.history, private.messages, private.cross_covariances
    else:
        trained, messages, shared = train(problem, rates, checkpoints), MessageNoise(), {}
    # Strong noise makes the parameters large without any divergence.
    size = 1 + messages.up_variance
    check_bounded([trained.theta / size, trained.A_hat / size], rates, stable)
    setting = problem, rates, levels, baseline, checkpoints, messages
    with np.errstate(invalid="ignore", over="ignore"):
        sweeps = run_sweeps(*setting, reference_row(model, process))
    spreads = [v for run in sweeps["data_noise"] for v in (run.theta_variance, run.A_hat_variance)]
    check_bounded([spread / size for spread in spreads], rates, stable)

    curves = curve_table(model, process, sweeps, levels, checkpoints)
    noise_alone = curve_table(model, process, from_known_start(*setting), levels, checkpoints)
    shares = share_table(curves, noise_alone)
    return ClientTraining(rates, checkpoints, trained, shared, curves, shares, warnings)
