"""Column names: how they are compared, and which process each belongs to."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase

from fedgc.core.messages import FedGCError, did_you_mean, listing, quoted

Processes = Mapping[str, Sequence[str]]
_INVISIBLE = dict.fromkeys([*range(9), *range(14, 32), 0x7F, 0xAD, 0x200B, 0x200E, 0x200F, 0xFEFF])


def tidy(name: str) -> str:
    """The name without stray spaces and invisible marks."""
    return " ".join(unicodedata.normalize("NFC", name).translate(_INVISIBLE).split())


def folded(name: str) -> str:
    """The same for every spelling that differs only in spaces or letter case."""
    return tidy(name).casefold()


def selected(patterns: Iterable[str], names: Sequence[str]) -> list[str]:
    """The names that any of the patterns select, in their own order."""
    hits = {name for pattern in patterns for name in _hits(pattern, names)}
    return [name for name in names if name in hits]


def required(
    pattern: str, names: Sequence[str], where: object, setting: str, kind: str = "column"
) -> dict[str, int]:
    """The names that the pattern selects, each with a rank that is lower for a closer match."""
    if hits := _hits(pattern, names):
        return hits
    garbled = "" if pattern.isascii() else " If their names look garbled, set reading.encoding."
    raise FedGCError(
        f"{where}: no {kind} matches {quoted(pattern)} in {setting}."
        f"{did_you_mean(pattern, names)} Correct it or remove it. The {kind}s are {listing(names)}."
        + garbled
    )


def assign_columns(processes: Processes, names: list[str], where: object) -> dict[str, list[str]]:
    """Each process's columns, in the order of the files. The closer match wins a column."""
    ranks: dict[str, dict[str, int]] = {name: {} for name in names}
    for process, patterns in processes.items():
        for pattern in patterns:
            for name, rank in required(pattern, names, where, f"processes.{process}").items():
                ranks[name][process] = min(rank, ranks[name].get(process, rank))
    assigned: dict[str, list[str]] = {process: [] for process in processes}
    for name, claims in ranks.items():
        owners = [process for process, rank in claims.items() if rank == min(claims.values())]
        if len(owners) > 1:
            raise FedGCError(
                f"{where}: column {quoted(name)} is in two processes, {owners[0]} and {owners[1]}. "
                "Narrow the patterns, or list it by its exact name under one process only."
            )
        if owners:
            assigned[owners[0]].append(name)
    return assigned


def file_prefix(path: str, words: Sequence[str]) -> str:
    """What a file's columns start with: the last of the `words` that stands whole in its path."""
    found = [
        (match.end(), len(word), f"{word}_")
        for word in words
        for match in re.finditer(rf"(?i)(?<![^\W_]){re.escape(word)}(?![^\W_])", path)
    ]
    return max(found)[-1] if found else ""


def _hits(pattern: str, names: Sequence[str]) -> dict[str, int]:
    # A name such as "Flow [m3/h]" is not a pattern if a column has it.
    if tidy(pattern) in names:
        return {tidy(pattern): 0}
    loose = folded(pattern)
    if alike := {name: 1 for name in names if name.casefold() == loose}:
        return alike
    return {
        name: 2 if _fits(name, tidy(pattern)) else 3
        for name in names
        if _fits(name, tidy(pattern)) or _fits(name.casefold(), loose)
    }


def _fits(name: str, pattern: str) -> bool:
    return any(fnmatchcase(name, option) for option in pattern.split("|"))
