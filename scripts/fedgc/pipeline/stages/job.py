"""What a stage is given."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedgc.settings import as_keywords


@dataclass(frozen=True)
class Job:
    wildcards: dict[str, str]
    settings: dict[str, Any]
    inputs: dict[str, list[Path]]
    outputs: dict[str, list[Path]]

    def input(self, role: str) -> Path:
        (path,) = self.inputs[role]
        return path

    def output(self, role: str) -> Path:
        (path,) = self.outputs[role]
        return path

    def options(self, section: str) -> dict[str, Any]:
        return as_keywords(self.settings[section])
