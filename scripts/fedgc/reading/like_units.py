"""Finding like units, each logged in files of its own, and the words that tell those apart."""

import re
from collections.abc import Iterator, Sequence
from itertools import combinations
from pathlib import Path

import numpy as np

from fedgc.core.messages import listing
from fedgc.core.time_axis import NO_TIME, distinct_times
from fedgc.reading.cleaning.numbers import read_numbers
from fedgc.reading.clocks.parsing import UNDATED
from fedgc.reading.logs import Log, read_logs
from fedgc.reading.names import file_prefix
from fedgc.reading.notes import DataSource
from fedgc.settings import ReadingSettings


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
