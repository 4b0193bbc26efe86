"""From later files to their rows, read as the normal files were."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from fedgc.core.time_axis import stamps_of
from fedgc.diagnosis.upsets.later import INPUTS, Later, LaterNotes
from fedgc.diagnosis.upsets.site.model import SiteNormal
from fedgc.reading.new_data import read_later


@dataclass(frozen=True)
class FilesRead:
    """Where `fedgc.read` got its rows, so that diagnosis can have all of them."""

    paths: list[Path]
    versions: list[tuple[int, int] | None]
    chosen: dict[str, Any]

    @classmethod
    def now(cls, paths: Sequence[Path], chosen: dict[str, Any]) -> Self:
        return cls([path.absolute() for path in paths], list(map(_version, paths)), chosen)

    @property
    def are_unchanged(self) -> bool:
        return list(map(_version, self.paths)) == self.versions


def _version(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_size, path.stat().st_mtime_ns) if path.is_file() else None


def later_of_files(
    files: Sequence[Path], models: Collection[SiteNormal], chosen: Mapping[str, Any]
) -> Later:
    """`chosen` has the settings of reading that override the remembered ones."""
    first = next(iter(models))
    wanted = {model.process: model.tags for model in models} | {INPUTS: first.inputs}
    names = [name for own in wanted.values() for name in own]
    logged = read_later(files, names, first.conventions, chosen)
    stamps = stamps_of(logged.step, logged.time)
    return Later(
        stamps=stamps,
        is_dated=logged.time is not None,
        readings={
            process: {name: logged.values[name] for name in own if name in logged.values}
            for process, own in wanted.items()
        },
        notes=LaterNotes(
            zone="UTC" if logged.in_utc else None,
            labels={name: stamps[marked].tolist() for name, marked in logged.labels.items()},
            holds={name: 0 if np.isinf(x) else round(x) for name, x in logged.holds.items()},
            warnings=logged.warnings,
            left_out=logged.left_out,
        ),
    )
