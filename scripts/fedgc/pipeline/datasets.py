"""Reading the file that simulation.system names. NumPy is loaded only if there is one.

Each data set's settings: the defaults, then the global ones, its preset's, and its own.

Which files a data set is read from, and where those that are downloaded come from.

Keeping a mirror's login out of the settings, which Snakemake copies into logs and reports.
"""

import csv
import glob
import hashlib
import json
import os
import re
import unicodedata
import zipfile
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from fedgc.core.messages import FedGCError, did_you_mean
from fedgc.settings import PROJECT, WORKFLOW, config_schema, defaults, read_yaml, validated

_MATRICES, _LAYOUT = ("A", "C", "Q", "R"), ("processes", "state_dims", "sensor_dims")


def read_system(path: str) -> dict[str, Any]:
    """The arguments of `StateSpace`, which checks them. Other arrays in the file are not read."""
    import numpy as np

    def refusal(fault: str) -> FedGCError:
        return FedGCError(
            f"simulation.system: {path} {fault}. Write it with numpy.savez(path, A=A, C=C, Q=Q, "
            'R=R, processes=["a", "b"], state_dims=[2, 2], sensor_dims=[8, 8]).'
        )

    if not Path(path).is_file():
        raise refusal(f"is not there, seen from the working folder, {Path.cwd()}")
    try:
        with Path(path).open("rb") as content, np.lib.npyio.NpzFile(content) as file:
            arrays = {key: file[key] for key in (*_MATRICES, *_LAYOUT) if key in file}
    except (OSError, ValueError, EOFError, zipfile.BadZipFile):
        raise refusal("is no npz file of plain numbers and text") from None
    if missing := [key for key in (*_MATRICES, *_LAYOUT) if key not in arrays]:
        raise refusal(f"lacks {', '.join(missing)}")
    names = arrays["processes"].astype(str).ravel().tolist()
    if {arrays[key].shape for key in _LAYOUT} != {(len(set(names)),)}:
        raise refusal("needs distinct processes, each with one of state_dims and of sensor_dims")
    return {
        **{key: arrays[key] for key in _MATRICES},
        "states": dict(zip(names, arrays["state_dims"].tolist(), strict=True)),
        "sensors": dict(zip(names, arrays["sensor_dims"].tolist(), strict=True)),
    }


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


HAI_COMMIT = "2a814cebc9a66b06c9e5cd545e2d72e65d383737"
# Files kept in git are verified by their blob id, and those in Git LFS by SHA-256.
_HAI_BASES = {
    "git-blob": f"https://raw.githubusercontent.com/icsdataset/hai/{HAI_COMMIT}",
    "sha256": f"https://media.githubusercontent.com/media/icsdataset/hai/{HAI_COMMIT}",
}
_TABLE_SUFFIXES = {".xlsx", ".csv", ".tsv", ".gz", ".zip", ".parquet"}


@dataclass(frozen=True)
class Download:
    url: str
    checksum: str
    attempts: int


@dataclass(frozen=True)
class LaterSources:
    """The files to diagnose. `seen_before` is whether they hold the rows learned as normal."""

    files: list[str]
    label_files: list[str]
    seen_before: bool


@dataclass(frozen=True)
class Sources:
    files: list[str]
    label_files: list[str] = field(default_factory=list)
    downloads: dict[str, Download] = field(default_factory=dict)
    later: LaterSources | None = None


def sources_of(dataset: Dataset) -> Sources:
    normal, settings = _normal_sources(dataset), dataset.settings["diagnose"]
    if settings["parts"] and dataset.preset != "hai":
        raise FedGCError(
            f"datasets.{dataset.name}: diagnose.parts is for the hai preset. Use diagnose.files."
        )
    groups = [
        Sources(expanded(settings["files"]), expanded(settings["label_files"])),
        _hai_sources(dataset, "diagnose") if settings["parts"] else Sources([]),
        normal if settings["labelled"] or checks_own_period(settings) else Sources([]),
    ]
    # Label files are paired with the first data files.
    labelled = {x: y for g in groups for x, y in zip(g.files, g.label_files, strict=False)}
    files = list(dict.fromkeys([*labelled, *(path for group in groups for path in group.files)]))
    if dataset.private and files:
        raise FedGCError(no_later_rows(dataset))
    if not files and dataset.simulated and dataset.preset == "demo" and not dataset.private:
        files = [f"results/{dataset.name}/simulated_later.csv"]
    seen_before = settings["labelled"] and not checks_own_period(settings)
    later = LaterSources(files, list(labelled.values()), seen_before) if files else None
    return replace(normal, downloads=normal.downloads | groups[1].downloads, later=later)


def no_later_rows(dataset: Dataset) -> str:
    if dataset.private:
        return (
            f"datasets.{dataset.name}: diagnosis sends scores that no privacy budget covers. "
            "Remove diagnose, or privacy.epsilon."
        )
    return (
        f"datasets.{dataset.name} has no later rows to check. Give it diagnose: "
        "{files: [april.csv]}, or a period as diagnose.start and diagnose.end."
    )


def _normal_sources(dataset: Dataset) -> Sources:
    if dataset.files:
        labels = dataset.settings["reading"]["label_files"]
        return Sources(expanded(dataset.files), expanded(labels))
    if dataset.preset == "hai":
        return _hai_sources(dataset, "download")
    if dataset.preset == "swat":
        return _swat_sources(dataset)
    return Sources([f"results/{dataset.name}/simulated.csv"])


def matching_files(patterns: list[str]) -> list[str]:
    """An existing name wins over a pattern. One that matches nothing stays, to be reported."""
    paths = []
    for pattern in (str(Path(pattern).expanduser()) for pattern in patterns):
        matches = [] if Path(pattern).exists() else glob.glob(pattern, recursive=True)  # noqa: PTH207
        paths += sorted(matches) or [pattern]
    return list(dict.fromkeys(paths))


def expanded(patterns: list[str]) -> list[str]:
    """The matching files, as inputs that Snakemake can take."""
    for path in (paths := matching_files(patterns)):
        if re.search(r"\{.*\}", path):
            raise FedGCError(
                f"{path}: Snakemake takes braces in a path for a wildcard. "
                "Rename the file, or link to it under another name."
            )
    return paths


def _hai_sources(dataset: Dataset, section: str) -> Sources:
    """Of the parts that this section of the settings lists."""
    settings = {**dataset.settings["download"], "parts": dataset.settings[section]["parts"]}
    with (PROJECT / "resources" / "hai_manifest.csv").open(encoding="utf-8") as file:
        manifest = {
            r["part"]: r for r in csv.DictReader(file) if r["release"] == settings["release"]
        }
    parts = [part for part in manifest if not part.startswith("label-")]
    downloads = {}

    def planned(part: str) -> str:
        path = manifest[part]["path"]
        base = settings["base_url"] or _HAI_BASES[manifest[part]["checksum"].partition(":")[0]]
        checksum = settings["checksums"].get(part, manifest[part]["checksum"])
        # With the checksum in the path, no other content can ever be taken for this file.
        target = f"resources/downloads/hai/{checksum.partition(':')[2][:12]}/{path}"
        downloads[target] = Download(f"{base.rstrip('/')}/{path}", checksum, settings["attempts"])
        return target

    for part in settings["parts"]:
        if part not in parts:
            raise FedGCError(
                f'{section}.parts: HAI {settings["release"]} has no "{part}".'
                f"{did_you_mean(part, parts)} It has {', '.join(parts)}."
            )
    # Labelled files come first: label files are paired with data files in order.
    labelled = [part for part in settings["parts"] if f"label-{part}" in manifest]
    ordered = [*labelled, *(part for part in settings["parts"] if part not in labelled)]
    files = [planned(part) for part in ordered]
    return Sources(files, [planned(f"label-{part}") for part in labelled], downloads)


def _swat_sources(dataset: Dataset) -> Sources:
    """The private download if one is set, else the user's copy, else the rule that explains."""
    checksum = dataset.settings["download"]["swat_sha256"]
    copies = [] if checksum else _local_swat_files()
    if copies:
        return Sources(copies)
    return Sources([f"resources/downloads/swat/{(checksum or 'missing').lower()}/swat"])


def _local_swat_files() -> list[str]:
    tables = sorted(
        path
        for path in [*Path("resources").glob("*"), *Path("resources").glob("[sS][wW][aA][tT]*/*")]
        if path.suffix.lower() in _TABLE_SUFFIXES
        and not path.name.startswith(("~$", ".", "hai"))
        and ("swat" in str(path).lower() or "normal" in path.name.lower())
    )
    # v1 is v0 without its first half hour, so reading both would double the record.
    for word in ("normal_v1", "normal"):
        if preferred := [path for path in tables if word in path.name.lower()]:
            return [str(preferred[0])]
    return [str(path) for path in tables]


_VARIABLE = "FEDGC_LOGINS"
# A password may hold a slash, and a path after a port may hold an @.
_WITH_LOGIN = re.compile(r"(\w+://|)([^/:]*:(?!\d+/|//).*|[^/]*)@(.*)")


def hide_logins(config: Any) -> None:
    """Move the login of each base_url from the configuration to the jobs' environment."""
    if not isinstance(config, dict):
        return
    if found := _WITH_LOGIN.fullmatch(str(config.get("base_url"))):
        config["base_url"] = found[1] + found[3]
        os.environ[_VARIABLE] = json.dumps(_logins() | {config["base_url"].rstrip("/"): found[2]})
    for section in config.values():
        hide_logins(section)


def login_for(url: str) -> tuple[str, str] | None:
    """The user and the password."""
    bases = [base for base in _logins() if url.startswith(f"{base}/")]
    if not bases:
        return None
    user, _, password = _logins()[max(bases, key=len)].partition(":")
    return unquote(user), unquote(password)


def _logins() -> dict[str, str]:
    return json.loads(os.environ.get(_VARIABLE, "{}"))
