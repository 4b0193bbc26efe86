"""Release the clients' Kalman states once for all readers, and state the privacy spent."""

from typing import Any

import numpy as np

from fedgc.core.arrays import rows_with_a_past
from fedgc.core.privacy import PrivacyBudget, noise_multiplier, total_epsilon
from fedgc.core.storage import read_arrays, write_arrays, write_json
from fedgc.federated.state_space import Model
from fedgc.federated.train import Channels, fedgc_channels, release_states
from fedgc.links.site import NOT_COVERED, cost_of_holds, longest_reach
from fedgc.pipeline.stages.job import Job
from fedgc.pipeline.stages.runner import warn_all
from fedgc.reading.record import load_record

_NOT_COVERED = [
    "Normalisation and identification: the columns used, their scales, the clock, and the model.",
    f"In a site's message for the edge test: {NOT_COVERED}",
    "Whatever is computed beside the raw data: θ, the curves, errors, figures and the report.",
    "What other processes' sensors reveal about this one.",
    "Repeats: each run of a job draws new noise and spends its part of the budget again.",
]


def run(job: Job) -> None:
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
