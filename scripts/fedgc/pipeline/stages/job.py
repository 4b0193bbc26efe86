"""What a stage is given."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any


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
        """A section of the settings as keyword arguments, in which `auto` is None."""
        items = self.settings[section].items()
        return {key: None if value == "auto" else value for key, value in items}
