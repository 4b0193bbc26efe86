"""Which files a data set is read from, and where those that are downloaded come from."""

import csv
import glob
import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from fedgc.core.messages import FedGCError, did_you_mean
from fedgc.pipeline.settings.datasets import Dataset, checks_own_period
from fedgc.settings import PROJECT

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
