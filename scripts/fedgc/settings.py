"""Where the workflow's own files are, in a checkout and in an installed package.

The settings' defaults, which stand once: in the schema, under workflow/schemas/sections/.

The settings of diagnosis.

The settings of the test for links.

The configuration's schema, put together from workflow/schemas/, and the defaults in it.

Checking a configuration against the schema, with messages that say what to change.

The settings of reading. workflow/schemas/sections/reading.yaml describes each.
"""

import datetime
import json
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from fedgc.core.messages import FedGCError, did_you_mean

if TYPE_CHECKING:
    from jsonschema import ValidationError

PACKAGE = Path(__file__).resolve().parent
PROJECT = PACKAGE / "_project" if (PACKAGE / "_project").is_dir() else PACKAGE.parents[1]
WORKFLOW = PROJECT / "workflow"
# A command leaves this file in a results folder that it writes to.
OVERWRITTEN = ".overwritten"
# The sources of uncertainty that FedGC's study varies, one at a time. They name its figures.
SWEEPS = ("data_noise", "client_prior", "server_prior")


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


# The model keeps only this top share of the normal scores, and more alarms would be of no use.
HIGHEST_RATE = 0.2


@dataclass(frozen=True, kw_only=True)
class DiagnoseSettings:
    """`reading` has the settings in which the later files differ from the normal ones."""

    false_alarms: float = default("diagnose", "false_alarms")
    accept: Sequence[Sequence[str | int]] = ()
    reading: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not (isinstance(self.false_alarms, Real) and 0 < self.false_alarms <= HIGHEST_RATE):
            raise FedGCError(
                f"false_alarms is {self.false_alarms!r}. Give the share of normal rows that may "
                f"alarm, above 0 and at most {HIGHEST_RATE}, such as 0.005."
            )

    @classmethod
    def of_section(cls, section: Mapping[str, Any], **reading: Any) -> "DiagnoseSettings":
        """From the configuration's `diagnose`, or a command's options, which are named alike."""
        chosen = {key: section.get(key) for key in ("start", "end")} | reading
        own = {key: section[key] for key in ("false_alarms", "accept") if key in section}
        return cls(**own, reading={key: x for key, x in chosen.items() if x is not None})


# The most that one fit takes of a process. A wider one is fitted in parts, and screened.
MOST_SERIES = 64
# Above any process that can be read, so it only stops a slip or a damaged message.
MOST_SENT = 10_000
# What a site sends unless told otherwise: states, or any series from `fedgc site`.
FEW_SERIES = 8
# The lagged products grow with it. Longer delays are for the means, or for resampling.
_LONGEST_LAG = 500


@dataclass(frozen=True)
class EdgeSettings:
    """The `edges` section of the configuration, in which `auto` is None."""

    fdr: float = default("edges", "fdr")
    max_lag: int | None = default("edges", "max_lag")
    order: int | Mapping[str, int] | None = default("edges", "order")
    max_states: int | None = default("edges", "max_states")

    def __post_init__(self) -> None:
        if not (isinstance(self.fdr, Real) and 0 < self.fdr < 1):
            raise FedGCError(f"fdr is {self.fdr!r}. Set it between 0 and 1, such as 0.05.")
        orders = self.order.values() if isinstance(self.order, Mapping) else [self.order]
        for name, value, most in (
            ("max_lag", self.max_lag, _LONGEST_LAG),
            ("max_states", self.max_states, MOST_SENT),
            *(("order", order, MOST_SERIES) for order in orders),
        ):
            if value is not None and not (isinstance(value, Integral) and 1 <= value <= most):
                raise FedGCError(f"{name} is {value!r}. Set it to a whole number from 1 to {most}.")

    def order_of(self, process: str) -> int | None:
        return self.order.get(process) if isinstance(self.order, Mapping) else self.order

    def check_names(self, processes: Collection[str]) -> None:
        for name in self.order if isinstance(self.order, Mapping) else ():
            if name not in processes:
                hint = did_you_mean(str(name), processes)
                raise FedGCError(f'The edges order names "{name}", which is no process.{hint}')


Schema = dict[str, Any]


@cache
def config_schema() -> Schema:
    """The whole schema. Each file in sections/ is a top-level key that a data set may override.

    A section marked ``x-study`` belongs to a target that spans data sets, so it is global only.
    """
    schema = read_yaml(WORKFLOW / "schemas" / "config.schema.yaml")
    top_level = schema["properties"]
    per_dataset = top_level["datasets"]["additionalProperties"]["properties"]
    per_dataset["seed"] = top_level["seed"]
    paths = (WORKFLOW / "schemas" / "sections").glob("*.yaml")
    sections = {path.stem: read_yaml(path) for path in paths}
    for name in sorted(sections, key=lambda name: (sections[name].get("x-order", 99), name)):
        top_level[name] = {"type": "object", "additionalProperties": False, **sections[name]}
        if not sections[name].get("x-study"):
            per_dataset[name] = top_level[name]
    return schema


def defaults(schema: Schema) -> dict[str, Any]:
    """Every default under an object's schema, nested as in a configuration."""
    return {
        key: child["default"] if "default" in child else defaults(child)
        for key, child in schema["properties"].items()
        if "default" in child or "properties" in child
    }


def validated(config: Mapping[str, Any]) -> dict[str, Any]:
    """The configuration in plain JSON types, or an error that lists every fault."""
    from jsonschema import Draft202012Validator

    schema = config_schema()
    plain = _as_meant(config, schema)
    faults = [
        fault
        for error in Draft202012Validator(schema).iter_errors(plain)
        for fault in _describe(error)
    ]
    if faults:
        raise FedGCError("The configuration is not valid:\n" + "\n".join(f"  {f}" for f in faults))
    return plain


def _as_meant(value: Any, schema: Schema) -> Any:
    """Undo YAML's guesses: 1e-6 is read as text, 21.03 as a number, and a time as an object."""
    options = [schema, *schema.get("anyOf", [])]
    kinds = {kind for option in options for kind in _listed(option.get("type", []))}
    if isinstance(value, Mapping):
        known, other = schema.get("properties", {}), schema.get("additionalProperties") or {}
        return {str(key): _as_meant(item, known.get(key, other)) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items: Schema = next((option["items"] for option in options if "items" in option), {})
        return [_as_meant(item, items) for item in value]
    if value is None:
        return {} if kinds == {"object"} else None
    if any(value == option.get("const") for option in options):
        return value
    if kinds - {"null"} == {"array"}:
        return _as_meant([value], schema)
    if isinstance(value, datetime.date):
        return value.isoformat()
    if isinstance(value, bool):
        return value
    if not kinds & {"number", "integer"}:
        return str(value) if "string" in kinds else value
    with suppress(ValueError, TypeError):
        number = float(value)
        if not math.isfinite(number):
            return str(value)
        if "integer" in kinds and number.is_integer():
            return value if isinstance(value, int) else int(number)
        return number
    return value


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _describe(error: "ValidationError") -> Iterator[str]:
    place = ".".join(map(str, error.absolute_path))
    schema: Any = error.schema
    if error.validator == "additionalProperties" and isinstance(error.instance, dict):
        known = schema["properties"]
        for key in (key for key in error.instance if key not in known):
            path = f"{place}.{key}" if place else key
            yield f'Unknown key "{path}".{_suggest_key(key, known)}'
    elif error.validator == "enum":
        choices = [str(choice) for choice in schema["enum"]]
        hint = did_you_mean(str(error.instance), choices)
        yield f'{place}: "{error.instance}" is not one of {", ".join(choices)}.{hint}'
    else:
        reason = f"{error.instance!r} is not allowed" if error.context else error.message
        yield f"{place}: {reason}. {schema.get('description', '')}".strip()


def _suggest_key(key: str, known: Mapping[str, Schema]) -> str:
    """The nearest key here, else one that belongs a level further down, else all of them."""
    nested = {
        inner: f"{outer}.{inner}"
        for outer, child in known.items()
        for inner in child.get("properties", {})
    }
    if key in nested:
        return f' Did you mean "{nested[key]}"?'
    return (
        did_you_mean(key, known)
        or did_you_mean(key, nested.values())
        or f" The keys here are {', '.join(known)}."
    )


# These are about particular rows, and mean nothing for other files.
PASSING = ("start", "end", "exclude", "label_files")


@dataclass(frozen=True)
class ReadingSettings:
    """None stands for `auto` or for no value."""

    sheets: Sequence[str] = default("reading", "sheets")
    decimal_mark: str | None = default("reading", "decimal_mark")
    missing_values: Sequence[str] = default("reading", "missing_values")
    clock_columns: Sequence[str] | None = default("reading", "clock_columns")
    date_order: str | None = default("reading", "date_order")
    time_zone: str | None = default("reading", "time_zone")
    label_columns: Sequence[str] | None = default("reading", "label_columns")
    label_files: Sequence[str] = default("reading", "label_files")
    start: str | int | None = default("reading", "start")
    end: str | int | None = default("reading", "end")
    exclude: Sequence[Sequence[str | int]] = default("reading", "exclude")
    resample: str | None = default("reading", "resample")
    max_hold: int = default("reading", "max_hold")
    on_change: Sequence[str] | None = default("reading", "on_change")
    ignore_columns: Sequence[str] = default("reading", "ignore_columns")
    min_cross_correlation: float = default("reading", "min_cross_correlation")
    separator: str | None = default("reading", "separator")
    header_line: int | None = default("reading", "header_line")
    column_names: Sequence[str] = default("reading", "column_names")
    tag_columns: Sequence[str] | None = default("reading", "tag_columns")
    value_columns: Sequence[str] | None = default("reading", "value_columns")
    quality_columns: Sequence[str] | None = default("reading", "quality_columns")
    good_quality: Sequence[str] = default("reading", "good_quality")
    keep_placeholders: bool = default("reading", "keep_placeholders")
    time_format: str | None = default("reading", "time_format")
    interval: str | None = default("reading", "interval")
    encoding: str | None = default("reading", "encoding")
    angles: Sequence[str] = default("reading", "angles")
    file_prefixes: Sequence[str] = default("reading", "file_prefixes")

    def lasting(self) -> dict[str, Any]:
        """Those that apply to later files too, as a configuration gives them."""
        given = {k: v for k, v in vars(self).items() if v is not None and k not in PASSING}
        return dict(json.loads(json.dumps(given)))
