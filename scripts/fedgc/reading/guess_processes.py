"""Guessing a plant's processes from its tags' names, or failing that from their values.

Finding like units, each logged in files of its own, and the words that tell those apart.
"""

import glob
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import numpy as np

from fedgc.core.messages import listing
from fedgc.core.time_axis import NO_TIME, distinct_times
from fedgc.reading.cells import read_numbers
from fedgc.reading.logs import Log, read_logs
from fedgc.reading.names import file_prefix, selected
from fedgc.reading.notes import DataSource
from fedgc.reading.record import Record
from fedgc.reading.timestamps import UNDATED
from fedgc.settings import ReadingSettings

_SEPARATORS = r"[\s_.:/\\-]"
# A rule that fits only a minority of the names has met them by chance.
_SHARE_TO_COVER = 0.6
# More groups than this are loops or instruments rather than units.
_MOST_PROCESSES = 64
# A graph of this many processes can still be read at a glance.
_FEW_COLUMNS = 8


@dataclass(frozen=True)
class Grouping:
    """`processes` maps each name to patterns for the configuration, and `basis` says why."""

    processes: dict[str, list[str]]
    basis: str


def guess_processes(record: Record, usable: Sequence[str], names: Sequence[str]) -> Grouping:
    """Group the `usable` ones among the files' `names`. The record has most of their values."""
    # What all names start with, such as the site's, tells none apart.
    ends = [separator.end() for separator in re.finditer(_SEPARATORS, usable[0])]
    start = max((e for e in ends if len({name[:e] for name in usable}) == 1), default=0)
    rules: list[tuple[str, Callable[[str, int], tuple[str, str] | None]]] = [
        ("the first digit of each tag's number", _by_stage),
        ("the start of each tag's name", _by_prefix),
    ]
    for basis, rule in rules:
        groups: dict[str, dict[str, str]] = defaultdict(dict)
        spellings: dict[str, str] = {}
        for name in usable:
            if found := rule(name, start):
                groups[spellings.setdefault(found[0].casefold(), found[0])][name] = found[1]
        covered = sum(map(len, groups.values()))
        is_coarse = 2 <= len(groups) <= min(_MOST_PROCESSES, covered - 1)
        if is_coarse and covered >= _SHARE_TO_COVER * len(usable):
            patterns = {name: _patterns(own, usable, names) for name, own in groups.items()}
            return Grouping(patterns, basis)
    if len(usable) <= _FEW_COLUMNS:
        return Grouping({name: [name] for name in usable}, "one column each, as no names are alike")
    return Grouping(_by_correlation(record), "correlation alone, as the names show no groups")


def by_unit(prefixes: Sequence[str]) -> Grouping:
    processes = {prefix: [f"{glob.escape(prefix)}_*"] for prefix in prefixes}
    return Grouping(processes, "file, as these have the same columns at the same times")


def _by_stage(name: str, start: int) -> tuple[str, str] | None:
    """The process and a pattern for it, from a tag such as FIT101, LT-203A or P3_STATE."""
    head, tag = glob.escape(name[:start]), name[start:]
    if found := re.match(r"[A-Za-z]{1,4}([ _-]?)(\d)(\d{2,3})(?!\d)", tag):
        digits = "[0-9]" * len(found[3])
        return f"stage {found[2]}", f"{head}*[A-Z]{found[1]}{found[2]}{digits}*"
    if found := re.fullmatch(r"P(\d)_STATE", tag):
        return f"stage {found[1]}", name
    return None


def _by_prefix(name: str, start: int) -> tuple[str, str] | None:
    """From a tag such as boiler.temp, 10FIC001 or drum3."""
    forms = (rf"([^\s_.:/\\-]+){_SEPARATORS}(?![\[(])", r"(\d+)(?=[A-Za-z])", r"(\D+)(?=\d+$)")
    found = next(filter(None, (re.match(form, name[start:]) for form in forms)), None)
    return (found[1], glob.escape(name[: start + found.end()]) + "*") if found else None


def _patterns(members: dict[str, str], usable: Sequence[str], names: Sequence[str]) -> list[str]:
    """Patterns if they select no other group's columns, and otherwise the names."""
    patterns = list(dict.fromkeys(members.values()))
    is_exact = set(selected(patterns, names)) & set(usable) == set(members)
    return patterns if is_exact and all(selected([p], names) for p in patterns) else list(members)


def _by_correlation(record: Record) -> dict[str, list[str]]:
    from scipy.cluster.hierarchy import cut_tree, linkage

    likeness = np.abs(record.values.T @ record.values) / len(record.values)
    distances = np.sqrt(np.maximum(1 - likeness[np.triu_indices(len(likeness), 1)], 0))
    count = int(np.clip(len(likeness) // 10, 2, _FEW_COLUMNS))
    groups = cut_tree(linkage(distances, "ward"), n_clusters=count)[:, 0]
    return {
        f"group {number + 1}": [record.columns[c] for c in np.flatnonzero(groups == number)]
        for number in range(count)
    }


def guess_file_prefixes(files: Sequence[Path], settings: ReadingSettings) -> list[str]:
    """The fewest words that part the files which disagree about one tag at one time, if any."""
    logs = read_logs(files, DataSource(listing(files, 3), settings))
    dated = [log for log in logs if log.scale not in UNDATED and (log.time != NO_TIME).any()]
    pairs = combinations(dated, 2)
    rivals = {(a.table.source.name, b.table.source.name) for a, b in pairs if _are_rivals(a, b)}
    paths = sorted({path for pair in rivals for path in pair})
    for words in sorted((list(dict.fromkeys(own)) for own in _namings(paths)), key=len):
        prefixes = {path: file_prefix(path, words) for path in paths}
        if all(prefixes.values()) and all(prefixes[a] != prefixes[b] for a, b in rivals):
            return words
    return []


def _are_rivals(a: Log, b: Log) -> bool:
    """Two exports of one unit may overlap too, but then they agree."""
    if not (shared := a.table.columns.keys() & b.table.columns.keys()):
        return False
    short, long = sorted((distinct_times([log.time]) for log in (a, b)), key=len)
    if 2 * (within := np.count_nonzero((long[0] <= short) & (short <= long[-1]))) <= len(short):
        return False
    _, rows, others = np.intersect1d(a.time, b.time, return_indices=True)
    if 2 * len(rows) < within:
        return True
    columns = ((read_numbers(a.table, name), read_numbers(b.table, name)) for name in shared)
    pairs = (np.c_[x[rows], y[others]] for x, y in columns if x is not None and y is not None)
    known = (pair[np.isfinite(pair).all(axis=1)] for pair in pairs)
    return any(len(p) and np.median(np.ptp(p, axis=1)) > 0.01 * p.std() for p in known)


def _namings(paths: list[str]) -> Iterator[list[str]]:
    """Ways to call each path: by one of its words, by two in a row, or by its stem."""
    words = [list(re.finditer(r"[^\W_]+", path))[::-1] for path in paths]
    for count in (1, 2):
        for place in range(min(map(len, words), default=0) - count + 1):
            spans = [slice(own[place + count - 1].start(), own[place].end()) for own in words]
            names = [path[span] for path, span in zip(paths, spans, strict=True)]
            # A bare number also stands in dates.
            if not any(name.isdecimal() or re.search("[./]", name) for name in names):
                yield names
    yield [Path(path).stem for path in paths]
