"""What the calibration's jobs are told."""

from functools import cache
from importlib import metadata
from importlib.util import find_spec
from typing import Any

from fedgc.core.messages import FedGCError, did_you_mean
from fedgc.pipeline.settings.datasets import Configuration, Dataset

TOPOLOGIES = ("chain", "fork", "loop")
# Those of simulation/families.py, in two jobs of about equal length.
FAMILIES = {
    "linear": ["loops", "slow_noisy", "wide", "mirror"],
    "rough": ["tanks", "historian", "ambient", "nonlinear"],
}


@cache
def installed_peers() -> dict[str, str]:
    """The version of each peer library that is installed."""
    names = ("statsmodels", "tigramite")
    return {name: metadata.version(name) for name in names if find_spec(name)}


def stretches_by_dataset(configuration: Configuration) -> dict[str, list[dict[str, Any]]]:
    stretches: dict[str, list[dict[str, Any]]] = {}
    for entry in configuration.settings["calibration"]["records"]:
        name = _dataset(configuration, entry["dataset"], "records").name
        stretches.setdefault(name, []).append(entry)
    return stretches


def with_known_links(configuration: Configuration) -> list[str]:
    """The data sets, entry by entry."""
    names = []
    for entry in configuration.settings["calibration"]["known_links"]:
        for name in entry["datasets"]:
            processes = _dataset(configuration, name, "known_links").processes
            if unknown := [end for link in entry["links"] for end in link if end not in processes]:
                raise FedGCError(
                    f'calibration.known_links: {name} has no process "{unknown[0]}".'
                    f"{did_you_mean(unknown[0], processes)} Correct the link, or remove it."
                )
            names.append(name)
    return names


def _dataset(configuration: Configuration, name: str, key: str) -> Dataset:
    if name not in configuration.datasets:
        raise FedGCError(
            f'calibration.{key}: there is no data set "{name}".'
            f"{did_you_mean(name, configuration.datasets)} Define it under datasets."
        )
    return configuration.datasets[name]
