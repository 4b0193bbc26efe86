"""Match column names with the patterns in the settings, and assign columns to processes.

A pattern is a name or a glob, in which ``|`` separates alternatives. Stray spaces and invisible
characters never count. Each match has a rank, and a lower rank is a closer match:

0. the pattern is the column's exact name;
1. it is the name in another letter case;
2. it fits as a glob;
3. it fits as a glob in another letter case.

A column that several processes select goes to the one with the closest match.
"""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase

from fedgc.core.messages import FedGCError, did_you_mean, join_first, quote_cell

# The patterns or the column names of each process.
Processes = Mapping[str, Sequence[str]]

# Control characters, the soft hyphen, zero-width and direction marks, and the byte order mark.
_INVISIBLE = dict.fromkeys([*range(9), *range(14, 32), 0x7F, 0xAD, 0x200B, 0x200E, 0x200F, 0xFEFF])


def clean_name(name: str) -> str:
    """Return the name without stray spaces and invisible characters."""
    return " ".join(unicodedata.normalize("NFC", name).translate(_INVISIBLE).split())


def fold_name(name: str) -> str:
    """Return a key that is equal for names that differ only in spaces or letter case."""
    return clean_name(name).casefold()


def select_names(patterns: Iterable[str], names: Sequence[str]) -> list[str]:
    """Return the names that match any of the patterns, in the order of `names`."""
    matched = {name for pattern in patterns for name in _rank_matches(pattern, names)}
    return [name for name in names if name in matched]


def require_matches(
    pattern: str, names: Sequence[str], where: object, setting: str, kind: str = "column"
) -> dict[str, int]:
    """Return the rank of each name that matches the pattern, or raise an error if none does.

    The error names the file (`where`), the `setting` that holds the pattern, and the `kind` of
    thing that the names belong to.
    """
    ranks = _rank_matches(pattern, names)
    if ranks:
        return ranks
    garbled = "" if pattern.isascii() else " If their names look garbled, set reading.encoding."
    raise FedGCError(
        f"{where}: no {kind} matches {quote_cell(pattern)} in {setting}."
        f"{did_you_mean(pattern, names)} Correct it or remove it. The {kind}s are "
        f"{join_first(names)}." + garbled
    )


def assign_columns(processes: Processes, names: list[str], where: object) -> dict[str, list[str]]:
    """Return each process's columns, in the order of `names`.

    The closest match wins a column, and a tie between two processes is an error.
    """
    claims: dict[str, dict[str, int]] = {name: {} for name in names}
    for process, patterns in processes.items():
        for pattern in patterns:
            ranks = require_matches(pattern, names, where, f"processes.{process}")
            for name, rank in ranks.items():
                claims[name][process] = min(rank, claims[name].get(process, rank))

    assigned: dict[str, list[str]] = {process: [] for process in processes}
    for name, ranks in claims.items():
        owners = [process for process, rank in ranks.items() if rank == min(ranks.values())]
        if len(owners) > 1:
            raise FedGCError(
                f"{where}: column {quote_cell(name)} is in two processes, {owners[0]} and "
                f"{owners[1]}. Narrow the patterns, or list it by its exact name under one process "
                "only."
            )
        if owners:
            assigned[owners[0]].append(name)
    return assigned


def find_file_prefix(path: str, words: Sequence[str]) -> str:
    """Return the prefix for a file's column names, such as ``unit1_``, or an empty string.

    Of the `words` that stand as whole words in the path, it is the one nearest to the end.
    """
    found = [
        (match.end(), len(word), f"{word}_")
        for word in words
        for match in re.finditer(rf"(?i)(?<![^\W_]){re.escape(word)}(?![^\W_])", path)
    ]
    return max(found)[-1] if found else ""


def _rank_matches(pattern: str, names: Sequence[str]) -> dict[str, int]:
    """Return the rank of each name that matches the pattern."""
    exact = clean_name(pattern)
    # A name such as "Flow [m3/h]" is not read as a glob if a column has it.
    if exact in names:
        return {exact: 0}
    loose = fold_name(pattern)
    in_other_case = {name: 1 for name in names if name.casefold() == loose}
    if in_other_case:
        return in_other_case
    return {
        name: 2 if _fits_glob(name, exact) else 3
        for name in names
        if _fits_glob(name, exact) or _fits_glob(name.casefold(), loose)
    }


def _fits_glob(name: str, pattern: str) -> bool:
    return any(fnmatchcase(name, option) for option in pattern.split("|"))
