"""Columns that number batches or runs. They are no sensors, and no lag spans two batches.

The columns that mark rows as attack, and what their cells mean.

The columns of a long table that say which sensor or machine a row belongs to.

What each column of a table is: a label, a key, a quality, bookkeeping or a sensor.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np

from fedgc.core.arrays import Indices, Mask
from fedgc.core.time_axis import NO_TIME
from fedgc.reading.bad_values import NAME as QUALITY_NAME
from fedgc.reading.bad_values import find_quality
from fedgc.reading.cells import BLANK_WORDS, CellKind, Table
from fedgc.reading.names import folded, selected, tidy
from fedgc.reading.record import distinct
from fedgc.reading.time_columns import field_of, is_numeric_clock

_NUMBER = r"(id|n[or]\.?|num(ber|mer)?|index|code|name|#)"
_WORDS = r"(.*([\W_]|(?-i:[a-z](?=[A-Z]))))?"
_SURE_BATCH_NAME = re.compile(
    rf"(?i){_WORDS}((batch|lote?|los|work.?order)[\W_]*({_NUMBER}|count(er)?|ref)?"
    rf"|(run|cycle|chargen?|heat|order|job|experiment|trial|test|session|campaign)[\W_]*{_NUMBER})"
)
# A pump runs, and a battery has a charge.
_LIKELY_BATCH_NAME = re.compile(
    rf"(?i)cycle|charge|{_WORDS}(run|experiment|trial|session|campaign|episode)"
)
# In rows, on average. A column that changes more often would break the record into scraps.
_SHORTEST_BATCH = 5


def is_batch(table: Table, name: str, time: Indices) -> bool:
    """Such a column stays at a level for many rows, and mostly moves on to a new one."""
    is_sure = _SURE_BATCH_NAME.fullmatch(name)
    if not (is_sure or _LIKELY_BATCH_NAME.fullmatch(name)):
        return False
    if table.kinds[name] is not CellKind.TEXT and not table.whole_numbers(name):
        return False
    levels, codes = table.levels(name)
    if not is_sure and set(levels) <= {0, 1, ""}:
        return False
    blocks = 1 + len(_changes(table, name, time))
    return blocks <= len(codes) / _SHORTEST_BATCH and (bool(is_sure) or blocks < 2 * len(levels))


def new_batches(table: Table, name: str, time: Indices) -> Mask:
    """The rows at whose time a batch begins."""
    if len(starts := _changes(table, name, time)):
        table.source.note(f"{name} changes {len(starts):,} times, and no lag spans two batches.")
    return np.isin(time, time[starts])


def _changes(table: Table, name: str, time: Indices) -> Indices:
    """A report may name a batch only in its first row."""
    levels, codes = table.levels(name)
    rows = np.flatnonzero((time != NO_TIME) & np.array([level != "" for level in levels])[codes])
    rows = rows[np.argsort(time[rows], kind="stable")]
    return rows[1:][np.diff(codes[rows]) != 0]


_SURE_NAME = re.compile(r"(?i)(is[ _]?)?attack([ _](p\d+|flag|lab.*))?|normal ?/ ?attack|att_flag")
_LIKELY_NAME = re.compile(r"(?i)labels?|(is[ _]?)?anomaly")
# These are no sensors either, but they do not say which rows are normal.
FURTHER_LABEL = re.compile(
    r"(?i)(is.?)?(change.?point|anomal(y|ous)|attack|label|outlier|class|fault|failure|ground.?truth)"
    r"s?([\W_]*(type|id|number|class|flag|label))?|.*[\W_](label|anomaly|attack)"
)
_NORMAL = frozenset(["normal", "benign", "ok", "false", "no", "off", "inactive", "noattack"])
_ATTACK = frozenset(["attack", "anomaly", "abnormal", "fault", "true", "yes", "on", "active"])
_UNLABELLED = -999  # as in BATADAL
_UNKNOWN = (
    "neither normal (0) nor attack (1). Fix the cell, or set reading.label_columns to [] to use "
    "every row."
)


def is_label(table: Table, name: str) -> bool:
    is_likely = _LIKELY_NAME.fullmatch(name) and {*map(_meaning, table.levels(name)[0])} <= {0, 1}
    return bool(is_likely or _SURE_NAME.fullmatch(name))


def attack_rows(table: Table, names: list[str]) -> Mask:
    """The rows that any of these columns marks. An empty label means normal."""
    attack = np.zeros(len(table.lines), dtype=bool)
    for name in names:
        words, codes = table.levels(name)
        levels = list(map(_meaning, words))
        table.refuse(
            name, np.array([isinstance(level, str) for level in levels], bool)[codes], _UNKNOWN
        )
        if _UNLABELLED in levels:
            table.source.warn(f"rows in which {name} is {_UNLABELLED} were used as normal.")
        # Some data sets write 1 for normal and -1 for attack.
        normal = (1,) if set(levels) == {1, -1} else (0, _UNLABELLED)
        attack |= np.array([level not in normal for level in levels], dtype=bool)[codes]
    return attack


def _meaning(level: float | str) -> float | str:
    word = str(level).replace(" ", "")
    return 0 if word in _NORMAL or word in BLANK_WORDS else 1 if word in _ATTACK else level


_QUANTITY = "tag|variable|var|sensor|signal|point|item|parameter|channel|metric|field|quantity"
_TAG = re.compile(
    rf"(?i)_?({_QUANTITY}|name|id|entity|device|asset|equipment|machine)[\W_]*(name|id|index|path)?"
)
_IDENTIFIER = re.compile(rf"{_TAG.pattern}|.*(id|name|n[or]\.?|number|unit|node|host|station|site)")
# Two tags that are logged at random instants take turns in half of the rows.
_MANY, _NEARLY_ALL = 1 / 3, 0.9


def find_keys(table: Table, time: Indices, names: Sequence[str], has_value: bool) -> list[str]:
    """The fewest of these columns that tell the series apart, with the quantity's name last.

    `has_value` says that one more column is called "value" or the like.
    """
    numbers = [name for name in names if table.kinds[name] in (CellKind.NUMBER, CellKind.WORD)]
    may_be_coded = len(numbers) <= 2 or (time[1:] <= time[:-1]).any()
    codes = {
        name: own
        for name in names
        if table.kinds[name] is CellKind.TEXT
        or ((may_be_coded or _IDENTIFIER.fullmatch(name)) and table.whole_numbers(name))
        if (own := spellings(table, name)[1]).max() < len(own) / 2
    }
    ranked = sorted(codes, key=lambda n: (n in numbers, not _TAG.fullmatch(n), -codes[n].max()))
    # A number called "id" counts batches more often than it names tags.
    named = [n for n in ranked if _TAG.fullmatch(n) and (n not in numbers or folded(n) != "id")]
    keys = named[:1] if has_value else []

    def series_of(keys: Iterable[str]) -> Indices:
        return combined([np.zeros_like(time), *(codes[key] for key in keys)])

    while rest := [name for name in ranked if name not in keys]:
        series = _Series(series_of(keys), time)
        lone = {n: has_value or len(set(numbers) - {*keys, n}) == 1 for n in rest}
        splitting = (n for n in rest if series.is_split_by(n, codes[n], n in numbers, lone[n]))
        if (key := next(splitting, None)) is None:
            break
        keys.append(key)
    for key in reversed([name for name in ranked if name in keys]):
        rest = [other for other in keys if other != key]
        keys = rest if rest and series_of(rest).max() == series_of(keys).max() else keys
    return sorted(keys, key=lambda n: (bool(re.search(_QUANTITY, n.casefold())), names.index(n)))


def spellings(table: Table, name: str) -> tuple[list[str], Indices]:
    """A key's distinct names, each as it is first spelled, and every row's place among them."""
    words, codes = distinct(table.columns[name])
    if table.kinds[name] is CellKind.NUMBER:
        words = [re.sub(r"^0+(?=\d)|[.,]0*$", "", word.strip()) for word in words]
    _, first, places = np.unique(list(map(folded, words)), return_index=True, return_inverse=True)
    return [tidy(words[word]) for word in first], places[codes]


def combined(codes: Sequence[Indices]) -> Indices:
    """One number for each combination that occurs."""
    return reduce(lambda a, b: np.unique(a * len(a) + b, return_inverse=True)[1], codes)


class _Series:
    """Each series's rows in the order of time. The arrays describe pairs of neighbours."""

    def __init__(self, series: Indices, time: Indices) -> None:
        rows = np.lexsort((time, series))
        within = np.diff(series[rows]) == 0
        self.earlier, self.later = rows[:-1][within], rows[1:][within]
        gaps = time[self.later] - time[self.earlier]
        self.series, self.is_same_time = series[self.later], gaps == 0
        self.is_steady = np.count_nonzero(np.diff(gaps)) < len(gaps) / 5

    def is_split_by(self, name: str, codes: Indices, is_number: bool, is_lone: bool) -> bool:
        """Whether the column's levels run side by side, where a batch's or a state's do not.

        `is_lone` says that just one column of values would remain.
        """
        turns = codes[self.earlier] != codes[self.later]
        is_hinted = bool(_IDENTIFIER.fullmatch(name))
        is_shared = self._share(turns & self.is_same_time) > _MANY
        is_in_blocks = turns.sum() > 2 * np.count_nonzero(np.diff(codes)) + 10
        if is_number and not is_hinted:
            # A sensor's whole numbers differ too, but now and then one comes twice.
            is_unique = is_shared and turns[self.is_same_time].all()
            moves = np.unique(codes[self.earlier] * len(codes) + codes[self.later])
            # Two levels in turn are a heartbeat.
            is_ordered = (codes.max() > 1 or self.series.any()) and len(moves) <= 3 * codes.max()
            rotates = is_lone and is_ordered and self._share(turns) > _NEARLY_ALL
            takes_turns = rotates or (self._share(turns) > _MANY and is_in_blocks)
            return takes_turns or (is_unique and codes.max() < len(codes) / 20)
        is_likely = is_lone and ((is_hinted and not self.is_steady) or not self.series.any())
        is_likely |= bool(_TAG.fullmatch(name)) and not is_number
        needed = _MANY if is_likely else _NEARLY_ALL if is_hinted or is_lone else 1
        return is_shared or is_in_blocks or self._share(turns) > needed

    def _share(self, pairs: Mask) -> float:
        """In the series that has most of them. A handful of rows proves nothing."""
        shares = np.bincount(self.series, pairs) / (np.bincount(self.series) + 10)
        return shares.max(initial=0)


VALUE_NAME = re.compile(
    r"(?i)_?(tag|var|num(eric)?|mess)?[\W_]*(v|val|value|reading|wert|valeur|valor)"
)
_COUNTER = re.compile(
    r"(?i)#|(row|rec(ord)?|line|scan|sample|seq(uence)?|index|idx|lfd|id|n[or]\b)"
    r"[\W_]*(n[or]\.?|num(ber)?|id|index)?"
)
_PANDAS_INDEX = re.compile(r"__index_level_\d+__|Unnamed: 0(\.\d+)?")


@dataclass(frozen=True)
class Roles:
    """The columns beside the clock.

    Attributes
    ----------
    labels : those that are obeyed
    keys : those that name a long table's tags, or with several values its machines
    values : the sensors
    quality : a quality column → the values that it speaks for
    batches : those whose changes are breaks
    bookkeeping : what else holds numbers → what it is
    """

    labels: list[str]
    keys: list[str]
    values: list[str]
    quality: dict[str, list[str]]
    batches: list[str]
    bookkeeping: dict[str, str]


def find_roles(table: Table, clock: list[str], time: Indices, is_dated: bool) -> Roles:
    """A later table's columns have the roles that they had, whatever its few rows suggest."""
    settings, before = table.source.settings, _roles_before(table)
    known = {*clock, *before.get("values", ())}
    unknown = [name for name in table.columns if name not in known]
    found = [name for name in unknown if is_label(table, name)]
    labels = found if settings.label_columns is None else table.named("label_columns")
    keys, given = table.named("tag_columns"), table.named("value_columns")
    # Trailing separators and spacer columns leave columns with neither name nor cells.
    empty = [
        n for n, kind in table.kinds.items() if kind is CellKind.EMPTY and n.startswith("column_")
    ]
    taken = {*clock, *labels, *found, *keys, *empty}
    rest = [n for n, kind in table.kinds.items() if n not in taken and kind is not CellKind.TIME]
    aside = {n: why for n in rest if n not in given and (why := _bookkeeping(table, n, clock))}
    # Where the clock may start again with each batch, only the order of the rows tells them apart.
    order = time if is_dated else np.arange(len(time))
    spoken_for = {*given, *selected(settings.ignore_columns, rest)}
    open_to = [name for name in rest if name not in spoken_for]
    batches = [
        n
        for n in open_to
        if (n in before.get("batches", ()) if before else is_batch(table, n, order))
    ]
    aside |= dict.fromkeys(batches, "a batch's number")
    free = [name for name in rest if name not in aside and not QUALITY_NAME.fullmatch(name)]
    numbers = [name for name in free if table.kinds[name] in (CellKind.NUMBER, CellKind.WORD)]
    named = [name for name in free if VALUE_NAME.fullmatch(name) or name == "state"]
    # Beside other numbers, v is a speed and state a machine's.
    named = [n for n in named if n not in ("v", "V", "state") or numbers in ([], [n])][:1]
    if settings.tag_columns is None and before:
        keys = before["keys"]
    elif settings.tag_columns is None and (clock or named):
        others = [name for name in free if name not in named and not QUALITY_NAME.search(name)]
        keys = find_keys(table, time, others, bool(named))
    rest = [name for name in rest if name not in keys]
    quality = find_quality(table, rest, bool(keys))
    if before and settings.quality_columns is None:
        quality = {n: own for n, own in (quality | before["quality"]).items() if n in unknown}
    usual = named or [n for n in numbers if not n.casefold().endswith(("quality", "status"))]
    values = given or (before.get("values", usual) if keys else rest)
    values = [name for name in values if name in rest and name not in quality]
    quality = {mark: [name for name in own if name in values] for mark, own in quality.items()}
    unused = {n: "not in value_columns" for n in numbers if n not in (*keys, *values, *quality)}
    layout = {
        "clock": clock,
        "keys": keys,
        "values": values,
        "quality": quality,
        "batches": batches,
    }
    if layout not in (layouts := table.source.notes.conventions.setdefault("tables", [])):
        layouts.append(layout)
    return Roles(
        labels=labels,
        keys=keys,
        values=values,
        quality=quality,
        batches=batches,
        bookkeeping=unused if keys else aside,
    )


def _roles_before(table: Table) -> dict[str, Any]:
    """Those in the first normal table whose keys this one has, and some of its values."""
    names = table.columns.keys()
    layouts = table.source.known.get("tables", ())
    return next((t for t in layouts if names >= {*t["keys"]} and names & {*t["values"]}), {})


def split_by_clocks(table: Table) -> list[Table]:
    """Some trend exports give every tag its own clock: time, value, time, value."""
    names = [name for name, kind in table.kinds.items() if kind is not CellKind.EMPTY]
    starts = [number for number, name in enumerate(names) if table.kinds[name] is CellKind.TIME]
    widths = {stop - start for start, stop in pairwise([*starts, len(names)])}
    is_regular = len(starts) > 1 and starts[0] == 0 and len(widths) == 1 and widths != {1}
    if not is_regular or table.source.settings.clock_columns is not None:
        return [table]
    return [table.only(names[start:stop]) for start, stop in pairwise([*starts, len(names)])]


def _bookkeeping(table: Table, name: str, clock: list[str]) -> str | None:
    if clock and is_numeric_clock(table, name):
        return "a second clock" if len(set(table.sample(name, spread=True))) > 20 else None
    if not table.whole_numbers(name):
        return None
    first, spread = (np.diff(table.whole_numbers(name, spread)) for spread in (False, True))
    # Unlike a sensor called "min", a part of the clock mostly moves one way.
    moves_on = 3 * abs(np.sign(first).sum()) >= np.count_nonzero(first)
    if clock and (field := field_of(name)) and (moves_on or field == "millisecond"):
        return "a part of the clock"
    if FURTHER_LABEL.fullmatch(name):
        return "a label"
    is_varied = len(distinct(table.columns[name])[0]) > len(table.lines) / 20
    if _PANDAS_INDEX.fullmatch(name) or (table.about.get("index") == [name] and is_varied):
        return "a row counter"
    is_named = _COUNTER.fullmatch(name) or (name == "column_1" and table.about.get("header_line"))
    if is_named and is_varied:
        return "a row counter" if abs(np.sign(first).sum()) > 0.9 * len(first) else None
    # Rows without values leave gaps in a counter, which then no longer looks like a ramp.
    counts = len(first) > 10 and np.mean(np.abs(first) == 1) > 0.9
    return "a noise-free ramp" if counts and abs(np.sign(spread).sum()) == len(spread) else None
