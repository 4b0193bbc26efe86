"""Digests of what Snakemake does not watch: imported code, library versions and file contents.

The parameter that tells a job what to do, and tells Snakemake when to do it again.
"""

import ast
import hashlib
import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from fedgc.core.storage import write_text
from fedgc.pipeline.datasets import Configuration
from fedgc.settings import PACKAGE, config_schema, defaults

_DISTRIBUTIONS = {"sklearn": "scikit-learn", "yaml": "PyYAML"}
_DIGEST_MEMO = Path(".snakemake", "fedgc", "digests")


@cache
def code_fingerprint(*modules: str) -> dict[str, str]:
    """A digest of these modules and all that they import, and the versions of the libraries."""
    found: set[str] = set()
    pending = list(modules)
    while pending:
        if (name := pending.pop()) not in found:
            found.add(name)
            pending.extend(_imports(name))
    sources = {path for name in found if (path := _source(name))}
    # Templates and other files beside a module are part of what it does.
    sources |= {
        path
        for folder in {source.parent for source in sources}
        for path in folder.iterdir()
        if path.suffix in {".html", ".css", ".j2", ".mplstyle"}
    }
    digest = hashlib.sha256()
    for path in sorted(sources):
        digest.update(path.relative_to(PACKAGE).as_posix().encode() + b"\0" + path.read_bytes())
    # A job may use a default of a section that it was not given.
    if "fedgc.settings" in found:
        digest.update(json.dumps(defaults(config_schema())).encode())
    libraries = {name.partition(".")[0] for name in found} - {"fedgc", *sys.stdlib_module_names}
    return {
        "fedgc": digest.hexdigest()[:20],
        **{name: _version(name) for name in sorted(libraries)},
    }


def content_digest(path: Path) -> str | None:
    """The file's SHA-256, or None if it is missing. It is read again only after a change.

    Snakemake goes by modification times, so it misses a file that is replaced by an older one.
    """
    if not path.is_file():
        return None
    status = path.stat()
    stamp = [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]
    memo = _DIGEST_MEMO / hashlib.sha256(os.fsencode(path.resolve())).hexdigest()
    with suppress(OSError, ValueError):
        known_stamp, digest = json.loads(memo.read_text())
        if known_stamp == stamp:
            return str(digest)
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    with suppress(OSError):
        memo.parent.mkdir(parents=True, exist_ok=True)
        memo.write_text(json.dumps([stamp, digest]))
    return digest


@cache
def _source(module: str) -> Path | None:
    top, *parts = module.split(".")
    base = PACKAGE.joinpath(*parts)
    candidates = (base / "__init__.py", base.with_suffix(".py")) if top == "fedgc" else ()
    return next((path for path in candidates if path.is_file()), None)


@cache
def _imports(module: str) -> list[str]:
    """The module's package, and every name that it imports, inside functions too."""
    if not (path := _source(module)):
        return []
    package = module.rpartition(".")[0]
    return [package or module, *_imported_names(ast.parse(path.read_bytes()))]


def _imported_names(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        assert node.module is not None and node.level == 0, "imports must be absolute"  # noqa: PT018
        yield node.module
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    elif not (isinstance(node, ast.If) and getattr(node.test, "id", "") == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            if not isinstance(child, ast.expr):
                yield from _imported_names(child)


@cache
def _version(library: str) -> str:
    try:
        return metadata.version(_DISTRIBUTIONS.get(library, library))
    except metadata.PackageNotFoundError:
        return "absent"


_DESCRIPTIONS = Path(".snakemake", "fedgc", "jobs")


def describe_job(
    configuration: Configuration, stage: str, *sections: str, **extras: Any
) -> Callable[[Any], str]:
    """A params function for a rule that runs ``fedgc.pipeline.stages.<stage>``.

    The job gets only the named `sections` of its data set's settings, so that other settings do
    not rerun it. Each of `extras` is a value, or a function of the wildcards. It all goes into
    one file, because Snakemake compares separate params as an unordered set.
    """

    def describe(wildcards: Any) -> str:
        names = dict(wildcards.items())
        dataset = configuration.datasets.get(names.get("dataset", ""))
        available = dataset.settings if dataset else configuration.settings
        settings = {section: available[section] for section in sections}
        if dataset and "process" in names:
            settings["process"] = dataset.slugs[names["process"]]
        for key, extra in extras.items():
            settings[key] = extra(wildcards) if callable(extra) else extra
        code = code_fingerprint(
            "fedgc.pipeline.runner", f"fedgc.pipeline.steps_{stage.partition('.')[0]}"
        )
        return in_a_file({"stage": stage, "wildcards": names, "settings": settings, "code": code})

    return describe


def files_by_role(wildcards: Any, input: Mapping[str, Any], output: Mapping[str, Any]) -> str:
    """A params function that hands a job its files by name, and puts the roles in the cache key."""
    return in_a_file({"inputs": paths_by_role(input), "outputs": paths_by_role(output)})


def in_a_file(description: Mapping[str, Any]) -> str:
    """The path of a file that holds the description, since a command's argument is capped.

    The file is named by its digest, so Snakemake's reruns and cache keys follow its content.
    """
    text = json.dumps(description)
    path = _DESCRIPTIONS / f"{hashlib.sha256(text.encode()).hexdigest()}.json"
    if not path.exists():
        write_text(path, text)
    return path.as_posix()


def paths_by_role(files: Mapping[str, Any]) -> dict[str, list[str]]:
    return {
        role: [str(path) for path in ([paths] if isinstance(paths, str) else paths)]
        for role, paths in files.items()
    }
