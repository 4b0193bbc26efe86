"""The parameter that tells a job what to do, and tells Snakemake when to do it again."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from fedgc.pipeline.planning.fingerprints import code_fingerprint
from fedgc.pipeline.settings.datasets import Configuration


def describe_job(
    configuration: Configuration, stage: str, *sections: str, **extras: Any
) -> Callable[[Any], str]:
    """A params function for a rule that runs ``fedgc.pipeline.stages.<stage>``.

    The job gets only the named `sections` of its data set's settings, so that other settings do
    not rerun it. Each of `extras` is a value, or a function of the wildcards. It all goes into
    one text, because Snakemake compares separate params as an unordered set.
    """

    def describe(wildcards: Any) -> str:
        names = dict(wildcards.items())
        dataset = configuration.datasets.get(names.get("dataset", ""))
        available = dataset.settings if dataset else configuration.settings
        settings = {section: available[section] for section in sections}
        if dataset and "process" in names:
            settings["process"] = dataset.slugs[names["process"]]
        for key, extra in extras.items():
            settings[key] = extra(wildcards) if callable(extra) else extra
        code = code_fingerprint("fedgc.pipeline.stages.runner", f"fedgc.pipeline.stages.{stage}")
        return json.dumps({"stage": stage, "wildcards": names, "settings": settings, "code": code})

    return describe


def files_by_role(wildcards: Any, input: Mapping[str, Any], output: Mapping[str, Any]) -> str:
    """A params function that hands a job its files by name, and puts the roles in the cache key."""
    return json.dumps({"inputs": _paths(input), "outputs": _paths(output)})


def _paths(files: Mapping[str, Any]) -> dict[str, list[str]]:
    return {
        role: [str(path) for path in ([paths] if isinstance(paths, str) else paths)]
        for role, paths in files.items()
    }
