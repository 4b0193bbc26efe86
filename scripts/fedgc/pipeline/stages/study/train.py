"""Train one process's share of FedGC, and propagate its uncertainty over the sweeps."""

from dataclasses import asdict, replace

import numpy as np

from fedgc.core.privacy.accounting import budget_of
from fedgc.core.storage import read_arrays, replacing, write_arrays
from fedgc.pipeline.stages.job import Job
from fedgc.pipeline.stages.runner import warn_all
from fedgc.pipeline.stages.study.loading import load_problem
from fedgc.study.identification.model import Model
from fedgc.study.training.descent import train
from fedgc.study.training.privacy_channels import fedgc_channels
from fedgc.study.training.private import train_privately
from fedgc.study.training.problem import MessageNoise, log_spaced_rounds
from fedgc.study.training.rates import check_bounded, chosen_rates, stable_rates, stalling_warnings
from fedgc.study.uncertainty.block_table import curve_table
from fedgc.study.uncertainty.shares import from_known_start, share_table
from fedgc.study.uncertainty.sweeps import run_sweeps

# The tables grow with the square of the processes, so a large plant keeps fewer rounds.
_MOST_CHECKPOINTS, _FEWEST_CHECKPOINTS, _POINTS_PER_SETTING = 200, 30, 12_800


def run(job: Job) -> None:
    name, training = job.settings["process"], job.options("training")
    levels, baseline = (job.settings["uncertainty"][key] for key in ("levels", "baseline"))
    arrays = read_arrays(job.input("model"))
    model = Model.from_arrays(arrays)
    process = model.processes.index(name)
    problem = load_problem(job, model, name, training["max_rounds"])
    budget = budget_of(job.settings["privacy"])
    if budget:
        released = read_arrays(job.input("released"))["states"]
        others = np.ascontiguousarray(np.delete(released, model.states[process], axis=1))
        problem = replace(problem, other_states=others)
    stable = stable_rates(problem, max(baseline, *levels))
    rates = chosen_rates(training, stable)
    is_automatic = training["client_rate"] is None
    columns = arrays["columns"][model.sensors[process]].tolist()
    warnings = stalling_warnings(problem, name, columns) if is_automatic else []
    warn_all(job, warnings)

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
    with np.errstate(invalid="ignore", over="ignore"):
        sweeps = run_sweeps(problem, rates, levels, baseline, checkpoints, messages)
    spreads = [v for run in sweeps["data_noise"] for v in (run.theta_variance, run.A_hat_variance)]
    check_bounded([spread / size for spread in spreads], rates, stable)

    curves = curve_table(model, process, sweeps, levels, checkpoints)
    noise_alone = from_known_start(problem, rates, levels, baseline, checkpoints, messages)
    shares = share_table(curves, curve_table(model, process, noise_alone, levels, checkpoints))
    for role, table in (("curves", curves), ("shares", shares)):
        with replacing(job.output(role)) as partial:
            table.to_parquet(partial)
    result = {
        "process": name,
        "theta": trained.theta[-1],
        "A_hat": trained.A_hat[-1],
        "rounds": len(problem.rounds),
        "checkpoints": checkpoints,
        "A_hat_history": trained.A_hat,
        **{key if "ridge" in key else f"{key}_rate": x for key, x in asdict(rates).items()},
        **shared,
        "warnings": np.array(warnings, dtype=str),
    }
    write_arrays(job.output("parameters"), result)
