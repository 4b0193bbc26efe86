"""The configuration's schema, put together from workflow/schemas/, and the defaults in it."""

from functools import cache
from typing import Any

from fedgc.core.defaults import read_yaml
from fedgc.core.locations import WORKFLOW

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
