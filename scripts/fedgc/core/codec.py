"""The codec that stores frozen dataclasses in files, and checks them when they are read.

A stored object is split into JSON and arrays. In an npz archive, the JSON is the member ``about``,
and each array is a member that is named after its place, such as ``sites/0/scales``. The JSON holds
that name where the array belongs. Keys are the dataclasses' field names.

Files come from other people, so nothing in them is trusted. Reading takes three steps:

1. `fedgc.migrations` brings the raw JSON and arrays to the current format.
2. `decode` builds the dataclasses, and checks each value against its field's type.
3. `validate` checks what the fields declare with `Shape`, `Range` and `IndexInto`.

For example::

    @dataclass(frozen=True)
    class Scores:
        tags: Annotated[list[str], Shape("tags")]
        values: Annotated[Matrix, Shape("tags", "rows"), Range(0, 1)]
        highest: Annotated[Indices, Shape("rows"), IndexInto("tags")]

An axis takes its length where it first appears, and must have that length in all later fields and
in the dataclasses that they contain. A class may also define two methods. ``axis_lengths()``
returns the lengths that follow from its values. ``check_values()`` runs last, and calls `require`
for whatever cannot be declared.
"""

import json
import math
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import MISSING, dataclass, fields, is_dataclass
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np

from fedgc.core.messages import FedGCError
from fedgc.core.storage import read_versioned_arrays, write_arrays
from fedgc.migrations import migrate

Content = TypeVar("Content")

# fedgc's archives are not compressed, so one that unpacks to far more would only exhaust memory.
_LARGEST_COMPRESSION = 100


class Shape:
    """Declares the axes of an array, or the length of a list. Each is a name or a fixed length.

    An array that declares its shape must also hold the kind of number that its type names.
    """

    def __init__(self, *axes: str | int):
        self.axes = axes


@dataclass(frozen=True)
class Range:
    """Declares that a number, or every number of an array, lies between two inclusive bounds."""

    low: float
    high: float = math.inf


@dataclass(frozen=True)
class IndexInto:
    """Declares that an array holds positions along an axis, whose items are called `noun`."""

    axis: str
    noun: str = "tag"


POSITIVE = Range(math.ulp(0.0))


def require(condition: Any, fault: str) -> None:
    """Refuse the file that is being read, unless the `condition` holds."""
    if not condition:
        raise ValueError(fault)


def save_dataclass(path: Path, kind: str, content: Any) -> None:
    """Write a dataclass as an archive of this `kind`, such as "site model"."""
    arrays: dict[str, Any] = {}
    about = encode(content, arrays)
    write_archive(path, {"kind": f"fedgc {kind}", **about}, arrays)


def load_dataclass(path: Path, kind: str, expected: type[Content], cure: str) -> Content:
    """Read and check what `save_dataclass` wrote. The error for a damaged file ends with `cure`."""
    with open_archive(path, kind, cure) as (about, arrays):
        content = decode(about, expected, arrays)
        validate(content)
        return content


def write_archive(path: Path, about: dict[str, Any], arrays: dict[str, Any]) -> None:
    """Write JSON and arrays into one npz file."""
    text = json.dumps(about, allow_nan=False).encode()
    write_arrays(path, {"about": np.frombuffer(text, dtype=np.uint8), **arrays})


@contextmanager
def open_archive(path: Path, kind: str, cure: str) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Yield an archive's JSON and arrays, in the current format.

    Any error in the ``with`` block is reported as damage to the file.
    """
    with path.open("rb"):  # A missing file must not be reported as a damaged one.
        size = path.stat().st_size
    with report_damage(path, kind.split()[-1], cure):
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        require(unpacked <= _LARGEST_COMPRESSION * size, "it unpacks to far more than its size")
        version, arrays = read_versioned_arrays(path)
        about = json.loads(np.asarray(arrays.pop("about")).tobytes())
        require(about["kind"] == f"fedgc {kind}", "it is another kind of file")
        migrate(about, arrays, version)
        yield about, arrays


@contextmanager
def report_damage(path: Path, noun: str, cure: str) -> Iterator[None]:
    """Turn any error in the ``with`` block into a `FedGCError` that names the file."""
    try:
        yield
    except FedGCError:
        raise
    # zipfile, zlib, NumPy and json have a dozen kinds of error for damaged bytes.
    except Exception as error:
        fault = f"it has no {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        fault = fault.replace("'", "")
        raise FedGCError(f"{path} is not a usable {noun} file: {fault}. {cure}") from None


def peek_metadata(path: Path) -> dict[str, Any]:
    """Return an archive's JSON as it is stored, without migrating or checking it.

    The result is empty if the file cannot be read. Loading the file then tells what is wrong.
    """
    with suppress(Exception), np.load(path, allow_pickle=False) as stored:
        return dict(json.loads(stored["about"].tobytes()))
    return {}


def archive_kind(path: Path) -> str:
    """Return the kind that an archive claims to be, or "" for any other file."""
    return str(peek_metadata(path).get("kind", "")).removeprefix("fedgc ")


def encode(value: Any, arrays: dict[str, Any], place: str = "") -> Any:
    """Return the JSON for a `value`, and add its arrays to `arrays`, named from `place` on."""
    if isinstance(value, np.ndarray):
        name = place.rstrip("/")
        arrays[name] = value
        return name
    if is_dataclass(value):
        return {
            field.name: encode(getattr(value, field.name), arrays, f"{place}{field.name}/")
            for field in fields(value)
        }
    if isinstance(value, dict):
        # The values are numbered, so that users' names stay out of the members' names.
        return dict(zip(value, encode(list(value.values()), arrays, place), strict=True))
    if isinstance(value, list | tuple):
        return [encode(item, arrays, f"{place}{i}/") for i, item in enumerate(value)]
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return None
    # A user's label for a row may be of any type.
    return value if isinstance(value, int | float | NoneType) else str(value)


def decode(value: Any, expected: Any, arrays: dict[str, Any], name: str = "its content") -> Any:
    """Build an object of the `expected` type from what `encode` gave. Errors use the `name`."""
    if expected is Any:
        return value
    origin, arguments = _split_type(expected)
    if origin is Annotated:
        return decode(value, arguments[0], arrays, name)
    if origin is Union:
        return None if value is None else decode(value, arguments[0], arrays, name)
    if origin is np.ndarray:
        array = arrays[value]
        require(array.dtype.kind in "fib", f"{name} holds the wrong kind of number")
        require(np.isfinite(array).all(), f"{name} holds a missing or huge value")
        return array
    if is_dataclass(origin):
        require(type(value) is dict, f"{name} is not valid")
        return _decode_dataclass(value, origin, arrays)
    if origin is float:
        require(isinstance(value, int | float | NoneType), f"{name} is not valid")
        return math.nan if value is None else float(value)
    if origin is str:
        require(type(value) is str, f"{name} is not text")
        value.encode()  # JSON can hold half a character, which no page or console takes.
        return value
    require(type(value) is (list if origin is tuple else origin), f"{name} is not valid")
    if origin is dict:
        return {
            decode(key, str, arrays, name): decode(item, arguments[1], arrays, name)
            for key, item in value.items()
        }
    if origin in (list, tuple):
        return origin(decode(item, arguments[0], arrays, name) for item in value)
    return value


def validate(content: Any, lengths: Mapping[str, int] | None = None) -> None:
    """Check what a dataclass's fields declare. `lengths` has the axes that are known already."""
    lengths = dict(lengths or {})
    if hasattr(content, "axis_lengths"):
        lengths |= content.axis_lengths()
    for name, expected in _field_types(content.__class__).items():
        validate_value(getattr(content, name), expected, name, lengths)
    if hasattr(content, "check_values"):
        content.check_values()


def validate_value(value: Any, expected: Any, name: str, lengths: dict[str, int]) -> None:
    """Check what one type declares, and add the lengths of any new axes to `lengths`."""
    if value is None or not _declares_checks(expected):
        return
    origin, arguments = _split_type(expected)
    if origin is Annotated:
        for declaration in arguments[1:]:
            _check_declaration(value, arguments[0], declaration, name, lengths)
    if origin in (Annotated, Union):
        validate_value(value, arguments[0], name, lengths)
    elif is_dataclass(origin):
        validate(value, lengths)
    else:
        for item in value.values() if origin is dict else value:
            validate_value(item, arguments[1 if origin is dict else 0], name, lengths)


def _decode_dataclass(value: dict[str, Any], cls: Any, arrays: dict[str, Any]) -> Any:
    """Ignore unknown keys. A field with a default may be absent, since it may be the younger."""
    types = _field_types(cls)
    content = {}
    for field in fields(cls):
        has_default = field.default is not MISSING or field.default_factory is not MISSING
        if field.name in value or not has_default:
            content[field.name] = decode(value[field.name], types[field.name], arrays, field.name)
    return cls(**content)


def _check_declaration(
    value: Any, expected: Any, declaration: Any, name: str, lengths: dict[str, int]
) -> None:
    """Check a value of the `expected` type against one `Shape`, `Range` or `IndexInto`."""
    is_array = isinstance(value, np.ndarray)
    if isinstance(declaration, Shape):
        if is_array:
            is_right_kind = value.dtype.kind == _number_kind(expected)
            require(is_right_kind, f"{name} holds the wrong kind of number")
        shape = value.shape if is_array else (len(value),)
        fits = len(shape) == len(declaration.axes) and all(
            length == (lengths.setdefault(axis, length) if isinstance(axis, str) else axis)
            for axis, length in zip(declaration.axes, shape, strict=True)
        )
        require(fits, f"the shape of {name}, {shape}, does not fit the rest")
    elif isinstance(declaration, IndexInto):
        is_inside = np.all((value >= 0) & (value < lengths[declaration.axis]))
        require(is_inside, f"it names an unknown {declaration.noun}")
    elif not is_array:
        require(declaration.low <= value <= declaration.high, f"{name} is not valid")
    elif value.size:
        # Python's numbers are compared, since a bound may not fit the array's precision.
        is_inside = declaration.low <= value.min().item() and value.max().item() <= declaration.high
        fault = "a missing or huge value" if declaration.low < 0 else "a value out of range"
        require(is_inside, f"{name} holds {fault}")


@cache
def _field_types(cls: Any) -> dict[str, Any]:
    types = get_type_hints(cls, include_extras=True)
    return {field.name: types[field.name] for field in fields(cls)}


@cache
def _split_type(expected: Any) -> tuple[Any, tuple[Any, ...]]:
    """Return a type's origin and arguments. ``X | None`` gives ``Union`` and ``(X,)``."""
    origin = get_origin(expected) or expected
    arguments = get_args(expected)
    if origin in (Union, UnionType):
        (other,) = (argument for argument in arguments if argument is not NoneType)
        return Union, (other,)
    # Newer NumPy's NDArray is an alias, whose value is the real type.
    return get_origin(getattr(origin, "__value__", None)) or origin, arguments


@cache
def _declares_checks(expected: Any) -> bool:
    """Tell whether `validate` has any work in a type, so that it can skip long lists of links."""
    origin, arguments = _split_type(expected)
    if origin is Annotated or hasattr(origin, "check_values"):
        return True
    if is_dataclass(origin):
        return any(map(_declares_checks, _field_types(expected).values()))
    return origin in (Union, dict, list, tuple) and any(map(_declares_checks, arguments))


def _number_kind(array_type: Any) -> str:
    """Return "f", "i" or "b", for an ``NDArray`` of floats, integers or booleans."""
    scalar = get_args(array_type)[-1]
    if get_origin(scalar) is np.dtype:
        (scalar,) = get_args(scalar)
    scalar = get_origin(scalar) or scalar
    return "f" if issubclass(scalar, np.floating) else np.dtype(scalar).kind
