"""Write a simulated plant's record as a plant would export it, and the truth beside it."""

from dataclasses import asdict

import numpy as np
import pandas as pd

from fedgc.core.errors import FedGCError
from fedgc.core.storage import replacing, write_arrays
from fedgc.pipeline.stages.job import Job
from fedgc.simulation.plants import random_plant, simulate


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
    table = pd.DataFrame(
        simulate(plant, settings["rows"], rng),
        index=pd.date_range("2000-01-01", periods=settings["rows"], freq="s", name="time"),
        columns=[f"{name}_{i + 1}" for name in names for i in range(settings["sensors"])],
    )
    with replacing(job.output("record")) as partial:
        table.to_csv(partial, float_format="%.6f", lineterminator="\n")
    write_arrays(job.output("truth"), {**asdict(plant), "processes": names})
