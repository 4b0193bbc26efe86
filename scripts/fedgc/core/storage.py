"""Reading and writing text, JSON, npz and CSV files.

Every file is written whole or not at all: under a temporary name first, which then replaces the
real one. JSON and npz files carry the format version, and a file of a later release is refused.

The Snakefile imports this module, so the numerical libraries are loaded only where they are used.
"""

from __future__ import annotations

import glob
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedgc.core.messages import FedGCError

if TYPE_CHECKING:
    import pandas as pd


# `fedgc.migrations` lists what each format changed.
FORMAT_VERSION = 4
# A spreadsheet runs a cell that begins with one of these as a formula.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_OWNER_ONLY = 0o600


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary name, which becomes `path` only if the block succeeds."""
    if path.is_dir():
        raise FedGCError(f"{path} is a folder. Give the name of a file, such as {path / 'NAME'}.")
    path.parent.mkdir(parents=True, exist_ok=True)
    # The process id keeps two writers apart; the suffix tells libraries the format.
    partial = path.with_name(f".{path.stem}.{os.getpid()}.partial{path.suffix}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def replacing_privately(path: Path) -> Iterator[Path]:
    """Do as `replacing`, for a file that only its owner may read and that outlasts a power cut."""
    with replacing(path) as partial:
        partial.touch(_OWNER_ONLY)
        yield partial
        # The writer may have put a file of its own under that name.
        partial.chmod(_OWNER_ONLY)
        _flush(partial, os.O_RDWR)
    # The new name is part of the folder. Windows and some network drives cannot flush one.
    with suppress(OSError):
        _flush(path.parent, os.O_RDONLY)


def _flush(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def check_version(path: Path, version: int) -> None:
    """Refuse a file whose format is newer than this release."""
    if version > FORMAT_VERSION:
        raise FedGCError(
            f"{path} has format version {version}, and this fedgc reads up to {FORMAT_VERSION}. "
            "Upgrade fedgc."
        )


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text, with the same line ends on every system."""
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="\n")


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    """Write JSON that begins with the format version."""
    versioned = {"format_version": FORMAT_VERSION, **content}
    write_text(path, json.dumps(versioned, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    """Read what `write_json` wrote."""
    content = json.loads(path.read_text(encoding="utf-8"))
    check_version(path, content["format_version"])
    return content


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    """Write an npz file that opens without pickle."""
    import numpy as np

    with replacing(path) as partial, partial.open("wb") as file:
        np.savez(file, allow_pickle=False, format_version=FORMAT_VERSION, **arrays)


def read_arrays(path: Path) -> dict[str, Any]:
    """Read the arrays that `write_arrays` wrote."""
    return read_versioned_arrays(path)[1]


def read_versioned_arrays(path: Path) -> tuple[int, dict[str, Any]]:
    """Read an npz file's format version and its arrays."""
    import numpy as np

    with np.load(path, allow_pickle=False) as stored:
        arrays = dict(stored)
    version = int(arrays.pop("format_version"))
    check_version(path, version)
    return version, arrays


def write_table(path: Path, table: pd.DataFrame) -> None:
    """Write a table as CSV, without its index."""
    write_text(path, table_text(table))


def table_text(table: pd.DataFrame, header: bool = True) -> str:
    """Return a table as CSV, in which text stays text when a spreadsheet opens it."""
    safe = table.copy()
    for column in table.select_dtypes(exclude=["number", "bool"]):
        safe[column] = table[column].map(_as_spreadsheet_text)
    safe = safe.rename(columns=_as_spreadsheet_text)
    return str(safe.to_csv(index=False, header=header, lineterminator="\n"))


def read_table(path: Path, text: tuple[str, ...] = ("source", "target")) -> pd.DataFrame:
    """Undo `write_table`. The `text` columns stay text, even for a name such as 1 or NA."""
    import pandas as pd

    table = pd.read_csv(
        path,
        converters=dict.fromkeys(text, _from_spreadsheet_text),
        keep_default_na=False,
        na_values=[""],
    )
    return table.rename(columns=_from_spreadsheet_text)


def _as_spreadsheet_text(cell: Any) -> Any:
    """Put an apostrophe before a name such as =1+1, so that no spreadsheet runs it."""
    needs_mark = isinstance(cell, str) and cell.lstrip("'").startswith(_FORMULA_STARTS)
    return f"'{cell}" if needs_mark else cell


def _from_spreadsheet_text(cell: Any) -> Any:
    """Undo `_as_spreadsheet_text`."""
    is_marked = isinstance(cell, str) and cell.lstrip("'").startswith(_FORMULA_STARTS)
    return cell.removeprefix("'") if is_marked else cell


def find_matching_files(patterns: Iterable[str]) -> list[str]:
    """Return the distinct files that match these paths or glob patterns.

    An existing name wins over a pattern. A pattern that matches nothing stays, to be reported.
    """
    paths = []
    for given in patterns:
        pattern = str(Path(given).expanduser())
        matches = [] if Path(pattern).exists() else glob.glob(pattern, recursive=True)  # noqa: PTH207
        paths += sorted(matches) or [pattern]
    return list(dict.fromkeys(paths))
