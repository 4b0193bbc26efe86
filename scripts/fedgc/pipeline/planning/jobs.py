"""The parameter that tells a job what to do, and tells Snakemake when to do it again."""

import hashlib
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from fedgc.core.storage import write_text
from fedgc.pipeline.planning.fingerprints import code_fingerprint
from fedgc.pipeline.settings.datasets import Configuration

_DESCRIPTIONS = Path(".snakemake", "fedgc", "jobs")


def describe_job(
    configuration: Configuration, stage: str, *sections: str, **extras: Any
) -> Callable[[Any], str]:
    """A params function for a rule that runs ``fedgc.pipeline.stages.<stage>``.

    The job gets only the named `sections` of its data set's settings, so that other settings do
    not rerun it. Each of `extras` is a value, or a function of the wildcards. It all goes into
    one file, because Snakemake compares separate params as an unordered set.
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
        return in_a_file({"stage": stage, "wildcards": names, "settings": settings, "code": code})

    return describe


def files_by_role(wildcards: Any, input: Mapping[str, Any], output: Mapping[str, Any]) -> str:
    """A params function that hands a job its files by name, and puts the roles in the cache key."""
    return in_a_file({"inputs": paths_by_role(input), "outputs": paths_by_role(output)})


def in_a_file(description: Mapping[str, Any]) -> str:
    """The path of a file that holds the description, since a command's argument is capped.

    The file is named by its digest, so Snakemake's reruns and cache keys follow its content.
    """
    text = json.dumps(description)
    path = _DESCRIPTIONS / f"{hashlib.sha256(text.encode()).hexdigest()}.json"
    if not path.exists():
        write_text(path, text)
    return path.as_posix()


def paths_by_role(files: Mapping[str, Any]) -> dict[str, list[str]]:
    return {
        role: [str(path) for path in ([paths] if isinstance(paths, str) else paths)]
        for role, paths in files.items()
    }
