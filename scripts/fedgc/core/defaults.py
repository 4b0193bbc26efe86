"""The settings' defaults, which stand once: in the schema, under workflow/schemas/sections/."""

from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from fedgc.core.locations import WORKFLOW
from fedgc.core.messages import FedGCError

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def read_yaml(path: Path) -> Any:
    """An error names its line but does not quote it, as the line may hold a password."""
    try:
        loader = _Loader(path.read_text(encoding="utf-8"))
        node = loader.get_single_node()
        _refuse_repeated_keys(path, node, set())
        return node and loader.construct_document(node)
    except yaml.MarkedYAMLError as error:
        lines = [m.line + 1 for m in (error.problem_mark, error.context_mark) if m]
        context = f", {error.context} from line {lines[-1]}" if lines[0] != lines[-1] else ""
        raise FedGCError(
            f"{path}, line {lines[0]} is not valid YAML: {error.problem}{context}. Indent with "
            "spaces, and put 'single quotes' around text that has * : # or a backslash."
        ) from None
    except (yaml.YAMLError, UnicodeDecodeError):
        raise FedGCError(f"{path} is not valid YAML: save it as plain text in UTF-8.") from None


def check_yaml(paths: Iterable[Path]) -> None:
    """For the files that Snakemake reads, which may also be JSON, and whose absence it reports."""
    for path in paths:
        if path.is_file() and path.suffix != ".json":
            read_yaml(path)


def _refuse_repeated_keys(path: Path, node: yaml.Node | None, seen: set[int]) -> None:
    """YAML's libraries keep the last one without a word. An alias may lead back to its parent."""
    if not isinstance(node, yaml.MappingNode) or id(node) in seen:
        return
    seen.add(id(node))
    lines: dict[str, int] = {}
    for key, value in node.value:
        name, line = str(key.value), key.start_mark.line + 1
        if name in lines and name != "<<":
            raise FedGCError(
                f'{path}, line {line}: "{name}" is named twice, first in line {lines[name]}. '
                "Merge the two entries, or rename one."
            )
        lines[name] = line
        _refuse_repeated_keys(path, value, seen)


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
