"""From files to logs: tags with their instants and labels, the same for wide and long tables."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fedgc.core.arrays import Indices, block_slices
from fedgc.core.errors import FedGCError
from fedgc.reading import limits
from fedgc.reading.cleaning.labels import attack_rows, is_label
from fedgc.reading.clocks.order import settle_dates
from fedgc.reading.clocks.parsing import Scale, read_clock
from fedgc.reading.clocks.units import DAY, NO_TIME
from fedgc.reading.clocks.zones import to_utc, without_repeated_hours, zone_named
from fedgc.reading.formats.arrow import distinct
from fedgc.reading.formats.cells import BAD_WORDS
from fedgc.reading.formats.files import read_tables
from fedgc.reading.formats.layout import CLOCK_NAME
from fedgc.reading.formats.table import Table
from fedgc.reading.names import folded, tidy
from fedgc.reading.notes import Notes, listing
from fedgc.reading.roles import Roles, find_roles, is_value_name, split_by_clocks
from fedgc.reading.settings import ReadingSettings

_OPC_GOOD, _OPC_UNCERTAIN = "192", 64
# Databases write the years 1 and 9999 for no date.
_FURTHEST_TIME = 300 * 365 * DAY


@dataclass(frozen=True)
class Log:
    """Tags that were logged together, with the rows in the file's order.

    Attributes
    ----------
    table : the tags' cells, without clock and labels
    time : (rows,) microseconds, or NO_TIME
    attack : (rows,) labelled as attack
    bad : (rows,) for each tag that has a quality column, the rows that it marks as bad
    """

    table: Table
    scale: Scale
    time: Indices
    attack: NDArray[np.bool_]
    bad: dict[str, NDArray[np.bool_]]

    def renamed(self, names: Mapping[str, str]) -> Self:
        """With only these tags, under their new names."""
        columns = {new: self.table.columns[old] for old, new in names.items()}
        bad = {new: self.bad[old] for old, new in names.items() if old in self.bad}
        return replace(self, table=replace(self.table, columns=columns), bad=bad)


def read_logs(
    files: Sequence[Path], settings: ReadingSettings, notes: Notes
) -> tuple[list[Log], list[dict[str, Any]]]:
    """The logs, and for the data card how each table was read."""
    if len(settings.label_files) > len(files):
        raise FedGCError(
            f"reading.label_files lists {len(settings.label_files)} files for {len(files)} data "
            "files. They are paired in order, so remove the extra ones."
        )
    parts: list[tuple[Table, Roles, NDArray[np.bool_]]] = []
    described = []
    for number, path in enumerate(files):
        for whole in read_tables(path, settings, notes):
            label_files = settings.label_files[number : number + 1]
            marked = [_labels_from(Path(file), whole, settings, notes) for file in label_files]
            for table in split_by_clocks(whole, settings):
                roles = find_roles(table, settings)
                attack = np.any([attack_rows(table, roles.labels, notes), *marked], axis=0)
                parts.append((table, roles, attack))
            described.append(_description(whole, roles, label_files))
    clocks = [read_clock(table, roles.clock, settings) for table, roles, _ in parts]
    logs: list[Log] = []
    for (table, roles, attack), clock, time in zip(
        parts, clocks, settle_dates(clocks, settings, notes), strict=True
    ):
        if clock.scale not in (Scale.ROWS, Scale.ELAPSED):
            time = np.where(np.abs(time / _FURTHEST_TIME) < 1, time, NO_TIME)
        _note_timeless_rows(table, time, notes)
        if not roles.clock and settings.clock_columns is None:
            _note_unread_clock(table, notes)
        bad = {name: _bad_quality(table, column) for name, column in roles.quality.items()}
        log = Log(table, clock.scale, time, attack, bad)
        if roles.tag:
            own = [_labels_apart(g, settings, notes) for g in _by_tag(log, roles.tag, roles.values)]
        else:
            own = [log.renamed(sensor_names(table, roles))]
        logs += [_in_one_zone(log, settings, notes) for log in own]
    return _named_alike(logs), described


def sensor_names(table: Table, roles: Roles) -> dict[str, str]:
    """A wide table's sensors by their columns. A lone "Value" takes the name of its file."""
    others = (*roles.clock, *roles.labels, *roles.spare, *roles.quality.values())
    # Trailing separators and spacer columns leave columns with neither name nor cells.
    names = [
        name
        for name in table.columns
        if name not in others and (not name.startswith("column_") or table.sample(name))
    ]
    if len(names) == 1 and is_value_name(names[0]):
        stem = table.about["sheet"] if ", sheet " in table.source else Path(table.source).stem
        return {names[0]: tidy(stem)}
    return {name: name for name in names}


def _description(table: Table, roles: Roles, label_files: Sequence[str]) -> dict[str, Any]:
    long = f"long, with tags in {roles.tag} and values in {listing(roles.values)}"
    return {
        "file": table.source,
        **table.about,
        "decimal_mark": table.decimal_mark,
        "layout": long if roles.tag else "wide",
        "rows": len(table.lines),
        "clock": roles.clock,
        "labels": [*roles.labels, *label_files],
        "quality_columns": list(roles.quality.values()),
    }


def _labels_from(
    path: Path, data: Table, settings: ReadingSettings, notes: Notes
) -> NDArray[np.bool_]:
    table = read_tables(path, replace(settings, sheets=()), notes)[0]
    if len(table.lines) != len(data.lines):
        raise FedGCError(
            f"{path} has {len(table.lines):,} labels, and {data.source} has {len(data.lines):,} "
            "rows. They are aligned by row: list reading.label_files in the order of files."
        )
    names = find_roles(table, ReadingSettings()).labels
    return attack_rows(table, names or [n for n in table.columns if table.sample(n)][-1:], notes)


def _note_timeless_rows(table: Table, time: Indices, notes: Notes) -> None:
    if NO_TIME in time and len(lines := table.lines[(time == NO_TIME) & table.filled_rows()]):
        notes.warnings.append(
            f"{table.source}: there is no time in lines {listing(lines)}, which were left out."
        )


def _note_unread_clock(table: Table, notes: Notes) -> None:
    if names := [name for name in table.columns if CLOCK_NAME.search(name)]:
        notes.warnings.append(
            f"{table.source}: {names[0]} was not recognised as a clock, so the rows were taken as "
            "they come, oldest first. Name it in reading.clock_columns, or set that to []."
        )


def _bad_quality(table: Table, name: str) -> NDArray[np.bool_]:
    words, codes = distinct(table.columns[name])
    is_bad = [
        word.startswith("bad")
        or word in BAD_WORDS
        or (_OPC_GOOD in words and word.isdecimal() and int(word) < _OPC_UNCERTAIN)
        for word in map(folded, words)
    ]
    return np.array(is_bad, dtype=bool)[codes]


def _by_tag(log: Log, tag: str, values: list[str]) -> Iterator[Log]:
    words, codes = distinct(log.table.columns[tag])
    spellings: dict[str, str] = {}
    names = [spellings.setdefault(folded(word), tidy(word)) for word in words]
    numbers = {name: number for number, name in enumerate(spellings.values())}
    limits.check_columns(log.table.source, len(numbers) * len(values))
    tags = np.array([numbers[name] for name in names], dtype=np.int64)[codes]
    order = np.argsort(tags, kind="stable")
    cells = log.table.only(values).take(order).columns
    for name, part in zip(numbers, block_slices(np.bincount(tags)), strict=True):
        if name:
            rows = order[part]
            columns = {value: column[part] for value, column in cells.items()}
            table = replace(log.table, columns=columns, lines=log.table.lines[rows])
            bad = {value: marks[rows] for value, marks in log.bad.items()}
            own = Log(table, log.scale, log.time[rows], log.attack[rows], bad)
            yield own.renamed({v: name if len(values) == 1 else f"{name}_{v}" for v in values})


def _labels_apart(log: Log, settings: ReadingSettings, notes: Notes) -> Log:
    """A long table may hold its label as one more tag."""
    labels = [name for name in log.table.columns if is_label(log.table, name)]
    if labels and settings.label_columns is None:
        notes.decisions.append(f"{log.table.source}: the tag {labels[0]} was taken as a label.")
        log = replace(log, attack=log.attack | attack_rows(log.table, labels, notes))
    return log.renamed({name: name for name in log.table.columns if name not in labels})


def _in_one_zone(log: Log, settings: ReadingSettings, notes: Notes) -> Log:
    if log.scale is not Scale.LOCAL:
        return log
    if settings.time_zone is None:
        return replace(log, time=without_repeated_hours(log.table, log.time, notes))
    time = to_utc(log.table, log.time, zone_named(settings.time_zone), notes)
    return replace(log, scale=Scale.UTC, time=time)


def _named_alike(logs: list[Log]) -> list[Log]:
    """With each name as the first file spells it, unless letter case tells two columns apart."""
    spellings: dict[str, str] = {}
    result = []
    for log in logs:
        names: dict[str, str] = {}
        for name in log.table.columns:
            known = spellings.setdefault(name.casefold(), name)
            names[name] = name if known in log.table.columns or known in names.values() else known
        result.append(log.renamed(names))
    return result
