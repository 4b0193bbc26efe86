"""Each data set's settings: the defaults, then the global ones, its preset's, and its own."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedgc.core.messages import FedGCError, did_you_mean
from fedgc.pipeline.settings.system_file import read_system
from fedgc.settings import WORKFLOW, config_schema, defaults, read_yaml, validated

RESERVED_NAMES = ("all", "paper", "calibration", "generalization")
_PAST_ANY_ROW = 10**12


@dataclass(frozen=True)
class Dataset:
    name: str
    preset: str | None
    files: list[str]
    processes: dict[str, list[str]]
    cache: bool
    settings: dict[str, Any]
    entry: Mapping[str, Any]  # as written under datasets.<name>
    system: str | None = None  # the file of the user's own system, which takes a preset's place

    @property
    def slugs(self) -> dict[str, str]:
        """Process names by the slug that stands for them in paths."""
        return dict(zip(slugs(self.processes), self.processes, strict=True))

    @property
    def private(self) -> bool:
        return self.settings["privacy"]["epsilon"] is not None

    @property
    def simulated(self) -> bool:
        return bool(self.system) or (self.preset in ("demo", "synthetic") and not self.files)

    @property
    def known_model(self) -> bool:
        """Whether the true model stands in for an identified one."""
        return self.simulated and self.preset != "demo"


@dataclass(frozen=True)
class Configuration:
    run: list[str]
    settings: dict[str, Any]
    datasets: dict[str, Dataset]


def resolve(config: Mapping[str, Any]) -> Configuration:
    """Validate a configuration and fill in every setting of every data set."""
    settings = merged(defaults(config_schema()), validated(config))
    run, entries = settings.pop("run"), settings.pop("datasets", {})
    datasets = {name: _dataset(name, entry, settings) for name, entry in entries.items()}
    for name in run:
        if name not in datasets:
            raise FedGCError(
                f'run: there is no data set "{name}".{did_you_mean(name, datasets)} '
                f"Define it under datasets, or choose from {', '.join(datasets)}."
            )
    return Configuration(run, settings, datasets)


def merged(base: Mapping[str, Any], override: Mapping[str, Any]) -> dict[str, Any]:
    result = dict(base)
    for key, value in override.items():
        both_nested = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        result[key] = merged(base[key], value) if both_nested else value
    return result


def slugs(names: Iterable[str]) -> list[str]:
    """Distinct lower-case ASCII stand-ins for names; a digest tells look-alikes apart."""
    plain = {name: _plain(name) for name in names}
    uses = Counter(plain.values())
    return [slug if slug and uses[slug] == 1 else unique_slug(name) for name, slug in plain.items()]


def unique_slug(name: str) -> str:
    return f"{_plain(name) or 'process'}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def _plain(name: str) -> str:
    letters = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    return re.sub(r"[^a-z0-9]+", "-", letters.lower())[:60].strip("-")


def checks_own_period(diagnose: Mapping[str, Any]) -> bool:
    """Whether the rows to check are a period of the data set's own files."""
    return bool(diagnose["start"] or diagnose["end"]) and not (
        diagnose["files"] or diagnose["parts"]
    )


def _without_checked_period(reading: dict[str, Any], diagnose: Mapping[str, Any]) -> dict[str, Any]:
    if not checks_own_period(diagnose):
        return reading
    period = [diagnose["start"] or 1, diagnose["end"] or _PAST_ANY_ROW]
    return {**reading, "exclude": [*reading["exclude"], period]}


def _system_of(name: str, entry: Mapping[str, Any], settings: Mapping[str, Any]) -> str | None:
    """A top-level system is for the data sets that have no other source than the demo's."""
    own, shared = entry.get("simulation", {}).get("system"), settings["simulation"]["system"]
    if own and (entry.get("files") or entry.get("preset") in ("hai", "swat")):
        raise FedGCError(
            f"datasets.{name} has both real data and simulation.system. Remove one of them."
        )
    is_meant = own or (not entry.get("files") and entry.get("preset") in ("demo", None))
    return str(Path(shared).expanduser()) if shared and is_meant else None


def _processes_of(system: str, name: str, entry: Mapping[str, Any]) -> dict[str, list[str]]:
    names = list(read_system(system)["states"])
    if set(entry.get("processes", names)) != set(names) or entry.get("inputs"):
        raise FedGCError(
            f"datasets.{name}: {system} sets the processes, which are {', '.join(names)}, and has "
            "no inputs. Remove processes and inputs."
        )
    return {process: [f"{process}_*"] for process in names}


def _dataset(name: str, entry: Mapping[str, Any], shared: Mapping[str, Any]) -> Dataset:
    if name in RESERVED_NAMES:
        raise FedGCError(f'datasets.{name}: "{name}" is a built-in target. Choose another name.')
    if not re.fullmatch(r"[^-.\s/\\{}][^/\\{}\n]*(?<!\s)", name):
        raise FedGCError(
            f'datasets: "{name}" cannot name a folder and a target. Leave out slashes and braces, '
            "a leading dot or hyphen, and spaces at either end."
        )
    preset_name = entry.get("preset")
    preset = read_yaml(WORKFLOW / "presets" / f"{preset_name}.yaml") if preset_name else {}
    settings = merged(merged(shared, preset), entry)
    # The user's processes replace the preset's: merging could never leave one out.
    processes = entry.get("processes", preset.get("processes", {}))
    files = settings.get("files", [])
    if system := _system_of(name, entry, settings):
        preset_name, processes = None, _processes_of(system, name, entry)
    elif not files and not preset_name:
        raise FedGCError(
            f"datasets.{name} has no data. Give it files, a preset, or simulation.system."
        )
    if len(processes) < 2:
        raise FedGCError(
            f"datasets.{name}.processes: a link needs two processes, and there is "
            f"{'only one' if processes else 'none'}. List each process with its columns."
        )
    settings["reading"] = _without_checked_period(settings["reading"], settings["diagnose"])
    is_private = settings["privacy"]["epsilon"] is not None
    # A private message cannot be conditioned on inputs.
    if "inputs" in entry or is_private:
        settings.pop("spare_inputs", None)
    is_public = preset_name not in ("swat", None) and not files
    own_keys = ("preset", "files", "processes", "cache")
    return Dataset(
        name=name,
        preset=preset_name,
        files=files,
        processes=processes,
        # Noise that anyone can read from the cache, or that two runs share, can be subtracted.
        cache=settings.get("cache", is_public) and not is_private,
        settings={key: value for key, value in settings.items() if key not in own_keys},
        entry=entry,
        system=system,
    )
