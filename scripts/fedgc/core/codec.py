"""Frozen dataclasses as npz files. They come from other people, so nothing is taken on trust.

The arrays are the archive's members, named by their place, such as ``sites/0/scales``. Everything
else is JSON, in the member ``about``.
"""

import json
import math
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import MISSING, Field, fields, is_dataclass
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np

from fedgc.core.messages import FedGCError
from fedgc.core.storage import read_arrays, write_arrays

Content = TypeVar("Content")
_hints = cache(get_type_hints)
# Fields whose key in a file is not their name. A key never changes.
_STORED_AS = {
    "innovation": "surprise",
    "innovations": "surprises",
    "window_ends": "box_ends",
    "imputation_error": "doubt",
}


def require(condition: Any, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def write_archive(path: Path, about: dict[str, Any], arrays: dict[str, Any]) -> None:
    text = json.dumps(about, allow_nan=False).encode()
    write_arrays(path, {"about": np.frombuffer(text, dtype=np.uint8), **arrays})


@contextmanager
def opened_archive(path: Path, kind: str, cure: str) -> Iterator[tuple[Any, dict[str, Any]]]:
    """The JSON and the arrays. Whatever goes wrong in the block is blamed on the file."""
    with path.open("rb"):  # A missing file is no damaged one.
        size = path.stat().st_size
    with blaming(path, kind.split()[-1], cure):
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        require(unpacked <= 100 * size, "it unpacks to far more than its size")
        arrays = read_arrays(path)
        about = json.loads(np.asarray(arrays.pop("about")).tobytes())
        require(about["kind"] == f"fedgc {kind}", "it is another kind of file")
        yield about, arrays


@contextmanager
def blaming(path: Path, noun: str, cure: str) -> Iterator[None]:
    try:
        yield
    except FedGCError:
        raise
    # zipfile, zlib, NumPy and json have a dozen kinds of error for damaged bytes.
    except Exception as error:
        fault = f"it has no {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise FedGCError(
            f"{path} is not a usable {noun} file: {fault.replace(chr(39), '')}. {cure}"
        ) from None


def about_of(path: Path) -> dict[str, Any]:
    """Empty if the file does not say. Opening it as any kind then tells what is wrong."""
    with suppress(Exception), np.load(path, allow_pickle=False) as stored:
        return dict(json.loads(stored["about"].tobytes()))
    return {}


def kind_of(path: Path) -> str:
    return str(about_of(path).get("kind", "")).removeprefix("fedgc ")


def save_dataclass(path: Path, kind: str, content: Any) -> None:
    arrays: dict[str, Any] = {}
    write_archive(path, {"kind": f"fedgc {kind}", **encoded(content, "", arrays)}, arrays)


def load_dataclass(path: Path, kind: str, expected: type[Content], cure: str) -> Content:
    with opened_archive(path, kind, cure) as (about, arrays):
        return decoded(about, expected, arrays)


def _key(field: Field[Any]) -> str:
    return _STORED_AS.get(field.name, field.name)


def encoded(value: Any, place: str, arrays: dict[str, Any]) -> Any:
    if isinstance(value, np.ndarray):
        arrays[name := place.rstrip("/")] = value
        return name
    if is_dataclass(value):
        items = ((_key(field), getattr(value, field.name)) for field in fields(value))
        return {key: encoded(item, f"{place}{key}/", arrays) for key, item in items}
    # Users' names stay out of the members' names.
    if isinstance(value, dict):
        return dict(zip(value, encoded(list(value.values()), place, arrays), strict=True))
    if isinstance(value, list | tuple):
        return [encoded(item, f"{place}{i}/", arrays) for i, item in enumerate(value)]
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float) and not math.isfinite(value):
        return None
    # A user's label for a row may be of any type.
    return value if isinstance(value, int | float | NoneType) else str(value)


def decoded(value: Any, expected: Any, arrays: dict[str, Any]) -> Any:
    if expected is Any:
        return value
    # Newer NumPy's NDArray is an alias, whose value is the real type.
    origin, arguments = get_origin(expected) or expected, get_args(expected)
    origin = get_origin(getattr(origin, "__value__", None)) or origin
    if origin in (Union, UnionType):
        (other,) = (argument for argument in arguments if argument is not NoneType)
        return None if value is None else decoded(value, other, arrays)
    if origin is np.ndarray:
        array = arrays[value]
        require(array.dtype.kind in "fib" and np.isfinite(array).all(), f"{value} is not valid")
        return array
    if isinstance(origin, type) and is_dataclass(origin):
        hints = _hints(origin)
        # A field that has a default may be younger than the file.
        wanted = [
            field
            for field in fields(origin)
            if _key(field) in value or field.default is field.default_factory is MISSING
        ]
        return origin(**{x.name: decoded(value[_key(x)], hints[x.name], arrays) for x in wanted})
    if origin is float:
        return math.nan if value is None else float(value)
    require(type(value) is (list if origin is tuple else origin), f"{value!r:.40} is misplaced")
    if origin is dict:
        return {decoded(k, str, arrays): decoded(v, arguments[1], arrays) for k, v in value.items()}
    if origin in (list, tuple):
        return origin(decoded(item, arguments[0], arrays) for item in value)
    if origin is str:
        value.encode()  # JSON can hold half a character, which no page or console takes.
    return value
