"""Choosing what a data set's estimates are held against.

Fit one process's row of A from the states that the server was sent, and nothing else.

Loading one of a data set's clients, or all of them for the stages that study them together.

Draw the error of the consistent step beside that of FedGC's training.

Collect every block's error and covariance by round into convergence.csv.

Identify the reference model, and give each client's states: filtered, and sample by sample.

Draw the singular values, and C before and after thresholding.

Draw the aleatoric and epistemic shares of each block's variance.

Draw one sweep's grids of covariance and error.

Release the clients' Kalman states once for all readers, and state the privacy spent.

Say that a data set's messages have no privacy guarantee.

Collect every block's last round into blocks.csv.

Train one process's share of FedGC, and propagate its uncertainty over the sweeps.
"""

import logging
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from fedgc.core.arrays import Matrix, rows_with_a_past, spectral_radius
from fedgc.core.plotting import dataset_title, save_figure
from fedgc.core.privacy import PrivacyBudget, budget_of, noise_multiplier, total_epsilon
from fedgc.core.storage import (
    read_arrays,
    read_json,
    read_table,
    replacing,
    write_arrays,
    write_json,
    write_table,
)
from fedgc.federated.covariance import POINTS_PER_DECADE, window_means
from fedgc.federated.estimates import (
    Benchmark,
    Course,
    SentStates,
    aligned_truth,
    convergence_table,
    fedgc_error_rows,
    fit_process,
    instant_states,
)
from fedgc.federated.identify import Identification, IdentificationSettings, identify_record
from fedgc.federated.kalman import client_states, kalman_gain
from fedgc.federated.plots import (
    QUANTITIES,
    convergence_figure,
    observation_figure,
    observation_table,
    share_figure,
    singular_value_figure,
    singular_value_table,
    sweep_figure,
)
from fedgc.federated.result import Study, last_blocks, study_of, train_client
from fedgc.federated.state_space import Model
from fedgc.federated.train import (
    Channels,
    ClientProblem,
    client_problem,
    fedgc_channels,
    release_states,
)
from fedgc.links.site import NOT_COVERED, cost_of_holds, longest_reach
from fedgc.pipeline.runner import Job, warn_all
from fedgc.reading.record import Record, load_record

log = logging.getLogger("fedgc")


def load_benchmark(job: Job) -> tuple[Model, Benchmark]:
    """The true A if the inputs have one that can be aligned, and otherwise the reference."""
    arrays = read_arrays(job.input("model"))
    model = Model.from_arrays(arrays)
    if not job.inputs.get("truth"):
        return model, Benchmark("reference", model.A)
    truth = read_arrays(job.input("truth"))
    if job.settings["resample"] or tuple(truth["state_dims"]) != model.state_dims:
        log.info("The model's step or states are not the plant's, so the reference stands in.")
        return model, Benchmark("reference", model.A)
    sensors = pd.read_csv(job.input("raw"), nrows=0).columns[-len(truth["C"]) :]
    scales = read_json(job.input("card"))["mean_and_deviation"]
    deviations = np.array([scales[column][1] for column in arrays["columns"]])
    true_C = truth["C"][sensors.get_indexer(arrays["columns"])]
    return model, aligned_truth(truth["A"], arrays["readout"] / deviations @ true_C, model)


def estimate_blocks(job: Job) -> None:
    name, model = job.settings["process"], Model.from_arrays(read_arrays(job.input("model")))
    arrays = read_arrays(job.input("sent"))
    course = fit_process(
        model,
        model.processes.index(name),
        SentStates.from_arrays(arrays, model),
        arrays["rounds"][: job.settings["max_rounds"]],
        arrays.get("inputs"),
    )
    warn_all(job, course.warnings)
    write_arrays(job.output("fit"), {"process": name, **course.to_arrays()})


def load_problem(job: Job, model: Model, name: str, max_rounds: int | None) -> ClientProblem:
    """From the inputs record and states. No other process's sensors are read."""
    record, filtered = load_record(job.input("record"), [name]), read_arrays(job.input("states"))
    return client_problem(
        model,
        model.processes.index(name),
        record.values,
        filtered["states"],
        record.segment,
        max_rounds,
        filtered.get("inputs"),
    )


def load_shifts(job: Job, rounds: int) -> list[int]:
    """From the input card: where a synthetic record's mean shifts within so many rounds."""
    return [row for row in read_json(job.input("card")).get("mean_shift_rows", []) if row <= rounds]


def load_study(job: Job) -> Study:
    """From the inputs record, model and states, and the sections training and uncertainty."""
    training, model = job.options("training"), Model.from_arrays(read_arrays(job.input("model")))
    problems = [load_problem(job, model, name, training["max_rounds"]) for name in model.processes]
    return study_of(model, problems, training, job.settings["uncertainty"])


def plot_convergence(job: Job) -> None:
    (model, benchmark), consistent = load_benchmark(job), read_table(job.input("consistent"))
    fedgc = pd.DataFrame(
        row
        for process, trained in enumerate(map(read_arrays, job.inputs["trainings"]))
        for row in fedgc_error_rows(
            model, benchmark, process, trained["checkpoints"], trained["A_hat_history"]
        )
    )
    title = dataset_title(job.wildcards["dataset"], job.settings["simulated"])
    figure = convergence_figure(
        consistent, fedgc, title, load_shifts(job, consistent["round"].max())
    )
    save_figure(figure, job.outputs["figure"], job.settings["plots"]["dpi"])
    shown = consistent[[*fedgc.columns, "band_low", "band_high", "reference_norm"]]
    table = pd.concat([shown.assign(method="consistent"), fedgc.assign(method="fedgc")])
    write_table(job.output("table"), table)


def tabulate_convergence(job: Job) -> None:
    courses = [Course.from_arrays(read_arrays(path)) for path in job.inputs["fits"]]
    write_table(job.output("table"), convergence_table(*load_benchmark(job), courses))


def identify_model(job: Job) -> None:
    record = load_record(job.input("record"))
    settings = IdentificationSettings(**job.options("identification"))
    result = identify_record(record, settings)
    warn_all(job, result.warnings)
    write_identification(job, record, result, settings.method)


def write_identification(
    job: Job, record: Record, result: Identification, method: str, inputs: Matrix | None = None
) -> None:
    """Write the outputs model, states, instant and summary. The clients know any `inputs`."""
    model, known = result.model, {} if inputs is None else {"inputs": inputs}
    instant = instant_states(model, record.values)
    sent = {**instant.sent(), **known}
    write_arrays(job.output("instant"), {**sent, "rounds": rows_with_a_past(record.segment)})
    clients = {name: model.local(m) for m, name in enumerate(model.processes)}
    arrays = {
        **asdict(model),
        "columns": record.columns,
        "K": block_diag(*(kalman_gain(*client) for client in clients.values())),
        "readout": instant.readout,
        "C_identified": block_diag(*(fit.C for fit in result.fits)),
        "C_rotated": result.rotated_C,
    }
    write_arrays(job.output("model"), arrays)
    states = client_states(model, record.values, record.segment, inputs)
    write_arrays(job.output("states"), {"states": states, **known})
    summary = {
        "method": method,
        "states": dict(zip(model.processes, model.state_dims, strict=True)),
        "unassigned_states": result.unassigned_states,
        "kept_share": result.kept_share,
        "spectral_radius": spectral_radius(model.A),
        "block_spectral_radius": {name: spectral_radius(A) for name, (A, *_) in clients.items()},
        "warnings": result.warnings,
        "fits": [
            {
                "name": fit.name,
                "block_rows": fit.block_rows,
                "order": fit.order,
                "order_rule": fit.order_rule,
                "singular_values": fit.singular_values.tolist(),
                "correlations": fit.correlations.tolist(),
            }
            for fit in result.fits
        ],
    }
    write_json(job.output("summary"), summary)


def plot_identification(job: Job) -> None:
    title = dataset_title(job.wildcards["dataset"], job.settings["simulated"])
    dpi = job.settings["plots"]["dpi"]
    summary, arrays = read_json(job.input("summary")), read_arrays(job.input("model"))

    save_figure(singular_value_figure(summary["fits"], title), job.outputs["spectrum"], dpi)
    write_table(job.output("spectrum_table"), singular_value_table(summary["fits"]))

    matrices = {
        "as identified": arrays["C_identified"],
        "rotated towards the processes": arrays["C_rotated"],
        "block-diagonal": arrays["C"],
    }
    title += (
        ": the observation matrix C, made block-diagonal\n"
        f"The blocks keep {summary['kept_share']:.1%} of their states' squared norm"
    )
    figure = observation_figure(matrices, Model.from_arrays(arrays), title)
    save_figure(figure, job.outputs["observation"], dpi)
    table = observation_table(matrices, arrays["columns"].tolist())
    write_table(job.output("observation_table"), table)


def plot_shares(job: Job) -> None:
    shares = pd.concat(map(pd.read_parquet, job.inputs["shares"]), ignore_index=True)
    name = dataset_title(job.wildcards["dataset"], job.settings["simulated"])
    shifts, is_captioned = load_shifts(job, shares["round"].max()), job.settings.get("captioned")
    title, drawn = f"{name}: the share of FedGC's variance that comes from the data's noise", shares
    # An average would blur what a shift of the mean does.
    if not (shifts or is_captioned):
        title += f"\nVariances are averaged over windows of rounds, {POINTS_PER_DECADE} to a decade"
        drawn = window_means(shares, ["aleatoric", "epistemic"])
    figure = share_figure(drawn, "" if is_captioned else title, shifts)
    save_figure(figure, job.outputs["figure"], job.settings["plots"]["dpi"])
    write_table(job.output("table"), shares)


def plot_sweep(job: Job) -> None:
    curves = pd.concat(map(pd.read_parquet, job.inputs["curves"]), ignore_index=True)
    curves = curves[curves["sweep"] == job.wildcards["sweep"]]
    name = dataset_title(job.wildcards["dataset"], job.settings["simulated"])
    against = "truth" if job.settings["known_model"] else "reference"
    for quantity in QUANTITIES:
        figure = sweep_figure(quantity, curves, name, against)
        save_figure(figure, job.outputs[quantity], job.settings["plots"]["dpi"])
    write_table(job.output("table"), curves)


_NOT_COVERED = [
    "Normalisation and identification: the columns used, their scales, the clock, and the model.",
    f"In a site's message for the edge test: {NOT_COVERED}",
    "Whatever is computed beside the raw data: θ, the curves, errors, figures and the report.",
    "What other processes' sensors reveal about this one.",
    "Repeats: each run of a job draws new noise and spends its part of the budget again.",
]


def release_private_states(job: Job) -> None:
    budget = PrivacyBudget(**job.settings["privacy"])
    model = Model.from_arrays(read_arrays(job.input("model")))
    segment = load_record(job.input("record"), model.processes[:1]).segment
    rounds = rows_with_a_past(segment)[: job.settings["max_rounds"]]
    sizes = zip(model.sensor_dims, model.state_dims, strict=True)
    channels = [fedgc_channels(budget, sensors, states, len(rounds)) for sensors, states in sizes]
    states = read_arrays(job.input("states"))["states"]
    released = release_states(states, model.state_dims, rounds, channels)
    noise = np.diag(np.repeat([own.states.deviation**2 for own in channels], model.state_dims))
    # A round of the consistent step needs its target's row released as well.
    complete = np.intersect1d(rounds, rounds - 1)
    write_arrays(job.output("released"), {"states": released, "noise": noise, "rounds": complete})
    statement = _statement(budget, dict(zip(model.processes, channels, strict=True)))
    warn_all(job, statement["warnings"])
    # The sites' own jobs have warned of these.
    statement["edges"]["rows_charged"] = {}
    for process in model.processes:
        record = load_record(job.input("record"), [process])
        statement["edges"]["rows_charged"][process] = longest_reach(record, process)
        statement["warnings"] += cost_of_holds(record, process)
    write_json(job.output("statement"), statement)


def _statement(budget: PrivacyBudget, channels: dict[str, Channels]) -> dict[str, Any]:
    """The guarantee, added up again from the noise that the channels really use."""

    def spent(*releases: list[tuple[int, float]], unit: str) -> dict[str, Any]:
        worst = max(total_epsilon(own, budget.delta) for own in releases)
        return {"epsilon": float(f"{worst:.9g}"), "delta": budget.delta, "unit": unit}

    fedgc = [[(n, kind.multiplier) for n, kind in own.upward.values()] for own in channels.values()]
    # A site's k rows, each with √k times the noise, spend what one row does.
    site = [(1, noise_multiplier(budget))]
    row = "any one row of one process's sensors"
    return {
        "total": spent(*(own + site for own in fedgc), unit=row),
        "fedgc": spent(*fedgc, unit="one process's whole record"),
        "edges": spent(site, unit=row),
        "messages": {process: _messages(own) for process, own in channels.items()},
        "not_covered": _NOT_COVERED,
        "warnings": _warnings(budget, next(iter(channels.values()))),
    }


def _messages(channels: Channels) -> dict[str, dict[str, float]]:
    kinds = {**channels.upward, "residuals": (channels.rounds, channels.residuals)}
    return {
        name: {"count": count, "bound": kind.bound, "noise_deviation": kind.deviation}
        for name, (count, kind) in kinds.items()
    }


def _warnings(budget: PrivacyBudget, channels: Channels) -> list[str]:
    typical = channels.states.bound / budget.clip
    if (ratio := channels.states.deviation / typical) < 1:
        return []
    return [
        f"With privacy.epsilon {budget.epsilon:g} over {channels.rounds} rounds, the noise on "
        f"FedGC's messages is {ratio:,.1f} times their typical size, so its estimates are mostly "
        "noise. The edge test needs far less noise at the same epsilon: see docs/privacy.md."
    ]


def state_no_privacy(job: Job) -> None:
    statement: dict[str, object] = {
        **dict.fromkeys(("total", "fedgc", "edges")),
        "messages": {},
        "not_covered": ["Everything: privacy.epsilon is null, so no message has any noise."],
        "warnings": [],
    }
    write_json(job.output("statement"), statement)


def tabulate_blocks(job: Job) -> None:
    curves = pd.concat(map(pd.read_parquet, job.inputs["curves"]))
    write_table(job.output("blocks"), last_blocks(curves))


def train_process(job: Job) -> None:
    name, training = job.settings["process"], job.options("training")
    arrays = read_arrays(job.input("model"))
    model = Model.from_arrays(arrays)
    process = model.processes.index(name)
    problem = load_problem(job, model, name, training["max_rounds"])
    if budget := budget_of(job.settings["privacy"]):
        released = read_arrays(job.input("released"))["states"]
        others = np.ascontiguousarray(np.delete(released, model.states[process], axis=1))
        problem = replace(problem, other_states=others)
    columns = arrays["columns"][model.sensors[process]].tolist()
    trained = train_client(
        model, process, problem, columns, training, job.settings["uncertainty"], budget
    )
    warn_all(job, trained.warnings)
    for role, table in (("curves", trained.curves), ("shares", trained.shares)):
        with replacing(job.output(role)) as partial:
            table.to_parquet(partial)
    result = {
        "process": name,
        "theta": trained.history.theta[-1],
        "A_hat": trained.history.A_hat[-1],
        "rounds": len(problem.rounds),
        "checkpoints": trained.checkpoints,
        "A_hat_history": trained.history.A_hat,
        **{k if "ridge" in k else f"{k}_rate": x for k, x in asdict(trained.rates).items()},
        **trained.cross_covariances,
        "warnings": np.array(trained.warnings, dtype=str),
    }
    write_arrays(job.output("parameters"), result)
