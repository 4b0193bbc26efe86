"""What the calibration's jobs are told."""

from functools import cache
from importlib import metadata
from importlib.util import find_spec
from typing import Any

from fedgc.core.errors import FedGCError, did_you_mean
from fedgc.pipeline.settings.datasets import Configuration

TOPOLOGIES = ("chain", "fork", "loop")


@cache
def installed_peers() -> dict[str, str]:
    """The version of each peer library that is installed."""
    names = ("statsmodels", "tigramite")
    return {name: metadata.version(name) for name in names if find_spec(name)}


def stretches_by_dataset(configuration: Configuration) -> dict[str, list[dict[str, Any]]]:
    stretches: dict[str, list[dict[str, Any]]] = {}
    for entry in configuration.settings["calibration"]["records"]:
        if (name := entry["dataset"]) not in configuration.datasets:
            raise FedGCError(
                f'calibration.records: there is no data set "{name}".'
                f"{did_you_mean(name, configuration.datasets)} Define it under datasets."
            )
        stretches.setdefault(name, []).append(entry)
    return stretches
