"""The settings of the synthetic data set in which the paper's figures and claims are tried."""

from typing import Any

from fedgc.core.messages import FedGCError
from fedgc.pipeline.settings.datasets import Configuration, merged

_NO_RIDGE = {"client_ridge": 0.0, "server_ridge": 0.0}
# What each one changes. docs/paper.md gives the reasons.
SETTINGS: dict[str, dict[str, Any]] = {
    "shifting": {},
    "ridge": {"training": {"client_ridge": 0.1, "server_ridge": 0.1}},
    "constant": {"simulation": {"rows": 2001, "shift_every": "never"}, "training": _NO_RIDGE},
    "recovery": {
        "simulation": {"rows": 200_001, "shift_every": 1000},
        "training": {**_NO_RIDGE, "server_rate": 1e-3},
    },
}
# A real record is tried as its data set is configured.
OWN_SETTING = "own"


def synthetic_setting(configuration: Configuration, name: str) -> dict[str, Any]:
    """The fields of a `study.paper.plant.Setting`. What `datasets.synthetic` gives wins."""
    dataset = configuration.datasets["synthetic"]
    names = list(dataset.processes)
    settings = merged(merged(dataset.settings, SETTINGS[name]), dataset.entry)
    is_the_case = dataset.preset == "synthetic" and dataset.simulated and len(names) == 2
    if not is_the_case or settings["simulation"]["links"] != [names]:
        raise FedGCError(
            "datasets.synthetic: the paper needs two simulated clients, of which the first drives "
            "the second. Give your variant another name, and leave this one's preset, files, "
            "processes and simulation.links as they were."
        )
    if len(settings["uncertainty"]["levels"]) < 2:
        raise FedGCError("uncertainty.levels: the paper compares levels. Give two or more.")
    sections = ("seed", "simulation", "training", "uncertainty")
    return {"name": name, "processes": names, **{key: settings[key] for key in sections}}
