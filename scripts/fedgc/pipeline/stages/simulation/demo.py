"""Write a simulated plant's record and later rows with an upset as exports, and the truth."""

from dataclasses import asdict

import numpy as np
import pandas as pd

from fedgc.core.messages import FedGCError
from fedgc.core.storage import replacing, write_arrays
from fedgc.federated.simulate import random_plant, simulate, upset_response
from fedgc.pipeline.stages.job import Job

_LATER_ROWS, _UPSET = 600, slice(300, 400)


def run(job: Job) -> None:
    settings, names = job.settings["simulation"], job.settings["processes"]
    for link in settings["links"]:
        if not set(link) <= set(names):
            raise FedGCError(f"simulation.links: {link} must name two of {', '.join(names)}.")
    rng = np.random.default_rng(job.settings["seed"])
    plant = random_plant(
        rng,
        [settings["states"]] * len(names),
        [settings["sensors"]] * len(names),
        [(names.index(source), names.index(target)) for source, target in settings["links"]],
        sensor_noise=settings["sensor_noise"],
    )
    normal = simulate(plant, settings["rows"], rng)
    later = simulate(plant, _LATER_ROWS, rng) + upset_response(plant, _LATER_ROWS, _UPSET)
    table = pd.DataFrame(
        np.vstack([normal, later]),
        index=pd.date_range("2000-01-01", periods=len(normal) + len(later), freq="s", name="time"),
        columns=[f"{name}_{i + 1}" for name in names for i in range(settings["sensors"])],
    )
    for role, rows in ("record", table[: len(normal)]), ("later", table[len(normal) :]):
        with replacing(job.output(role)) as partial:
            rows.to_csv(partial, float_format="%.6f", lineterminator="\n")
    write_arrays(job.output("truth"), {**asdict(plant), "processes": names})
