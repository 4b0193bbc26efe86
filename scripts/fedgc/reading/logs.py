"""From files to logs: tags with their instants and labels, the same for wide and long tables."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fedgc.core.arrays import Indices, block_slices
from fedgc.core.errors import FedGCError
from fedgc.reading import limits
from fedgc.reading.cleaning.labels import attack_rows, is_label
from fedgc.reading.cleaning.quality import without_bad_values
from fedgc.reading.clocks.finding import find_clock
from fedgc.reading.clocks.order import settle_dates
from fedgc.reading.clocks.parsing import Scale, read_clock
from fedgc.reading.clocks.units import DAY, NO_TIME
from fedgc.reading.clocks.zones import to_utc, without_repeated_hours, zone_named
from fedgc.reading.formats.files import read_tables
from fedgc.reading.formats.layout import CLOCK_NAME
from fedgc.reading.formats.table import Table
from fedgc.reading.keys import combined, spellings
from fedgc.reading.names import tidy
from fedgc.reading.notes import Notes, listing
from fedgc.reading.roles import VALUE_NAME, Roles, find_roles, split_by_clocks
from fedgc.reading.settings import ReadingSettings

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
    labels : the same for each label by its name, in a wide table
    """

    table: Table
    scale: Scale
    time: Indices
    attack: NDArray[np.bool_]
    labels: Mapping[str, NDArray[np.bool_]] = field(default_factory=dict)

    def renamed(self, names: Mapping[str, str]) -> Self:
        """With only these tags, under their new names."""
        columns = {new: self.table.columns[old] for old, new in names.items()}
        return replace(self, table=replace(self.table, columns=columns))


def read_logs(
    files: Sequence[Path], settings: ReadingSettings, notes: Notes
) -> tuple[list[Log], list[dict[str, Any]]]:
    """The logs, and for the data card how each table was read."""
    if len(settings.label_files) > len(files):
        raise FedGCError(
            f"reading.label_files lists {len(settings.label_files)} files for {len(files)} data "
            "files. They are paired in order, so remove the extra ones."
        )
    parts = [
        (table, _clock_of(table, settings, notes), settings.label_files[number : number + 1])
        for number, path in enumerate(files)
        for whole in read_tables(path, settings, notes)
        for table in split_by_clocks(whole, settings)
    ]
    clocks = [read_clock(table, names, settings) for table, names, _ in parts]
    logs: list[Log] = []
    described = {}
    for (table, names, label_files), clock, time in zip(
        parts, clocks, settle_dates(clocks, settings, notes), strict=True
    ):
        if clock.scale not in (Scale.ROWS, Scale.ELAPSED):
            time = np.where(np.abs(time / _FURTHEST_TIME) < 1, time, NO_TIME)
        _note_timeless_rows(table, time, notes)
        roles = find_roles(table, names, time, settings)
        described[table.source] = _description(table, names, roles, label_files)
        notes.dropped |= roles.bookkeeping
        marked = [_labels_from(Path(file), table, notes) for file in label_files]
        labels = {name: attack_rows(table, [name], notes) for name in roles.labels}
        attack = np.any([np.zeros(len(time), dtype=bool), *labels.values(), *marked], axis=0)
        good = without_bad_values(table, roles.quality, settings, notes)
        log = Log(good, clock.scale, time, attack, labels)
        if roles.keys:
            own = [_labels_apart(tag, settings, notes) for tag in _by_tag(log, roles)]
        else:
            own = [log.renamed(_sensor_names(table, roles))]
        logs += [_in_one_zone(log, settings, notes) for log in own]
    return _named_alike(logs), list(described.values())


def name_of_file(table: Table) -> str:
    return tidy(table.about["sheet"] if ", sheet " in table.source else Path(table.source).stem)


def _sensor_names(table: Table, roles: Roles) -> dict[str, str]:
    """A lone "Value" takes the name of its file."""
    sensors = [name for name in roles.values if name not in roles.bookkeeping]
    if len(sensors) == 1 and VALUE_NAME.fullmatch(sensors[0]):
        return {sensors[0]: name_of_file(table)}
    return {name: name for name in roles.values}


def _clock_of(table: Table, settings: ReadingSettings, notes: Notes) -> list[str]:
    if settings.clock_columns is not None:
        return table.named(settings, "clock_columns")
    names, hinted = find_clock(table), list(filter(CLOCK_NAME.search, table.columns))
    if settings.time_format:
        return names or hinted[:1] or list(table.columns)[:1]
    if hinted and not names:
        notes.warnings.append(
            f"{table.source}: {hinted[0]} was not recognised as a clock, so the rows were taken as "
            "they come, oldest first. Give reading.time_format, or set reading.clock_columns to []."
        )
    return names


def _description(
    table: Table, clock: list[str], roles: Roles, label_files: Sequence[str]
) -> dict[str, Any]:
    long = f"long, with tags in {listing(roles.keys)} and values in {listing(roles.values)}"
    return {
        "file": table.source,
        **table.about,
        "decimal_mark": table.decimal_mark,
        "layout": long if roles.keys else "wide",
        "rows": len(table.lines),
        "clock": clock,
        "labels": [*roles.labels, *label_files],
        "quality_columns": list(roles.quality),
    }


def _labels_from(path: Path, data: Table, notes: Notes) -> NDArray[np.bool_]:
    table = read_tables(path, ReadingSettings(), notes)[0]
    if len(table.lines) != len(data.lines):
        raise FedGCError(
            f"{path} has {len(table.lines):,} labels, and {data.source} has {len(data.lines):,} "
            "rows. They are aligned by row: list reading.label_files in the order of files."
        )
    names = [name for name in table.columns if is_label(table, name)]
    return attack_rows(table, names or [n for n in table.columns if table.sample(n)][-1:], notes)


def _note_timeless_rows(table: Table, time: Indices, notes: Notes) -> None:
    if NO_TIME in time and len(lines := table.lines[(time == NO_TIME) & table.filled_rows()]):
        notes.warnings.append(
            f"{table.source}: there is no time in lines {listing(lines)}, which were left out."
        )


def _by_tag(log: Log, roles: Roles) -> Iterator[Log]:
    keys = [spellings(log.table, key) for key in roles.keys]
    tags = combined([codes for _, codes in keys])
    limits.check_columns(log.table.source, (int(tags.max()) + 1) * len(roles.values))
    order = np.argsort(tags, kind="stable")
    cells = log.table.only(roles.values).take(order).columns
    for part in sorted(block_slices(np.bincount(tags)), key=lambda part: order[part.start]):
        rows = order[part]
        if name := "_".join(filter(None, (words[codes[rows[0]]] for words, codes in keys))):
            columns = {f"{name}_{v}" if len(cells) > 1 else name: cells[v][part] for v in cells}
            table = replace(log.table, columns=columns, lines=log.table.lines[rows])
            # Without a clock, each tag counts its own rows.
            time = log.time[: len(rows)] if log.scale is Scale.ROWS else log.time[rows]
            yield Log(table, log.scale, time, log.attack[rows])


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
    first: dict[str, str] = {}
    result = []
    for log in logs:
        names: dict[str, str] = {}
        for name in log.table.columns:
            known = first.setdefault(name.casefold(), name)
            names[name] = name if known in log.table.columns or known in names.values() else known
        result.append(log.renamed(names))
    return result
