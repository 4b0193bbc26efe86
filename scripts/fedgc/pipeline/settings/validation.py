"""Checking a configuration against the schema, with messages that say what to change."""

import datetime
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from jsonschema import Draft202012Validator, ValidationError

from fedgc.core.messages import FedGCError, did_you_mean
from fedgc.pipeline.settings.schema import Schema, config_schema


def validated(config: Mapping[str, Any]) -> dict[str, Any]:
    """The configuration in plain JSON types, or an error that lists every fault."""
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


def _describe(error: ValidationError) -> Iterator[str]:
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
