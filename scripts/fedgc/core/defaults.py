"""The settings' defaults, which stand once: in the schema, under workflow/schemas/sections/."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from fedgc.core.locations import WORKFLOW

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def read_yaml(path: Path) -> Any:
    return yaml.load(path.read_text(encoding="utf-8"), _Loader)


def as_keywords(section: Mapping[str, Any]) -> dict[str, Any]:
    """A section of the settings as keyword arguments, in which `auto` is None."""
    return {key: None if value == "auto" else value for key, value in section.items()}


@cache
def section_defaults(section: str) -> dict[str, Any]:
    settings = read_yaml(WORKFLOW / "schemas" / "sections" / f"{section}.yaml")["properties"]
    return as_keywords({key: setting["default"] for key, setting in settings.items()})


def default(section: str, key: str) -> Any:
    """A value that a frozen dataclass can take as a field's default."""
    value = section_defaults(section)[key]
    return tuple(value) if isinstance(value, list) else value
