"""How alarms and events compare with labels. No row gets credit for another's alarm.

A diagnosis in sentences.

A diagnosis as its user sees it.

Carrying on from an earlier diagnosis in Python: which rows are new, and what they are called.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fedgc.core.arrays import Indices, Mask, runs_in
from fedgc.core.messages import FedGCError, listed
from fedgc.core.storage import table_text
from fedgc.core.time_axis import index_of
from fedgc.monitor.detectors import LONG_WINDOW
from fedgc.monitor.messages import Notice
from fedgc.monitor.new_data import Later, LaterNotes
from fedgc.monitor.plant_model import Normal, State
from fedgc.monitor.root_cause import Event
from fedgc.monitor.server import Verdict
from fedgc.monitor.server_model import interval_between

if TYPE_CHECKING:
    from matplotlib.figure import Figure


_NAMING = re.compile(r"(?i)attack[ _](?!flag$|label$)(.+)")


@dataclass(frozen=True)
class Measure:
    """Beside each value stands what a detector that always alarms would get."""

    measure: str
    value: float
    always_alarm: float


def against_labels(
    alarm: Mask, events: Sequence[tuple[int, int, str]], labels: Mapping[str, Indices]
) -> list[Measure]:
    """`events` are (first row, last row, root). A label such as attack_P1 names its process."""
    if "" not in labels:
        return []
    ours = _measures(alarm, events, labels)
    always = _measures(np.ones_like(alarm), [(0, len(alarm) - 1, "")], labels)
    return [Measure(name, value, always.get(name, math.nan)) for name, value in ours.items()]


def _measures(
    alarm: Mask, events: Sequence[tuple[int, int, str]], labels: Mapping[str, Indices]
) -> dict[str, float]:
    marked = labels[""] > 0
    attacks = runs_in(marked)
    hits = int(np.sum(alarm & marked))
    recall = _share(hits, marked.sum())
    false_rate = _share(alarm.sum() - hits, int(np.sum(~marked)))
    delays = [int(alarm[rows].argmax()) for rows in attacks if alarm[rows].any()]
    waited = [np.mean(np.cumsum(alarm[rows]) == 0) for rows in attacks]
    roots = [
        next(
            (root for first, last, root in events if first < rows.stop and last >= rows.start), None
        )
        for rows in attacks
    ]
    found = {
        "attack rows that alarm": recall,
        "normal rows that alarm": false_rate,
        "precision of rows": _share(hits, alarm.sum()),
        "F1 of rows": _share(2 * hits, alarm.sum() + marked.sum()),
        "attacks": len(attacks),
        "attacks with an event": sum(root is not None for root in roots),
        "events outside attacks": sum(
            not marked[first : last + 1].any() for first, last, _ in events
        ),
        "median delay in rows": float(np.median(delays)) if delays else math.nan,
        # BATADAL's (Taormina and others, 2018): half for speed, and half for balanced accuracy.
        "competition score": (1 - np.mean(waited) + (recall + 1 - false_rate) / 2) / 2,
    }
    named = [
        {
            match[1].casefold()
            for name, own in labels.items()
            if (match := _NAMING.fullmatch(name)) and own[rows].any()
        }
        for rows in attacks
    ]
    if any(named) and "" not in roots:
        found["attacks whose labels name a process"] = sum(map(bool, named))
        found["of those, with that process as root"] = sum(
            root is not None and root.casefold() in own
            for root, own in zip(roots, named, strict=True)
        )
    return {name: float(value) for name, value in found.items()}


def _share(part: float, whole: float) -> float:
    return part / whole if whole else math.nan


# A model looks stale if this share of so many last rows alarm: most of a few, or many of many.
_STALE_ALARMS = {100: 0.8, 2000: 0.1}
# A fault moves a few tags, and a new way of running moves many.
_STALE_TAGS = 0.2
_CURE = (
    "If that is a new way of running and no fault, the model is stale: accept a stretch of it, or "
    "add one to the normal rows and fit again."
)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def standing(diagnosis: Diagnosis) -> list[Notice]:
    return [x for x in diagnosis.verdict.notices if x.end is None and not x.is_accepted]


def present_events(diagnosis: Diagnosis) -> list[Event]:
    """The events that reach into its own rows."""
    stamps = diagnosis.verdict.stamps
    return [event for event in diagnosis.verdict.events if len(stamps) and event.last >= stamps[0]]


def headline(diagnosis: Diagnosis) -> str:
    events, alarm = present_events(diagnosis), diagnosis.alarm[diagnosis.verdict.known.any(axis=0)]
    line = "No later row has a reading." if len(diagnosis.alarm) else "There are no new rows."
    if len(alarm):
        line = (
            f"{counted(len(events), 'event') if events else 'No events'} in "
            f"{counted(len(alarm), 'later row')}, of which {alarm.mean():.1%} alarm."
        )
    if events:
        firm = sum(event.firm for event in events)
        line += f" {firm or 'None'} {'are' if firm > 1 else 'is'} firm."
    if count := len(standing(diagnosis)):
        line += f" {counted(count, 'tag')} {'stands' if count == 1 else 'stand'} at a new level."
    if diagnosis.left_out:
        line += " Some data was not checked: see the warnings."
    return line


def assurance(diagnosis: Diagnosis) -> str:
    """What would have been seen."""
    table = diagnosis.normal.sensitivity(diagnosis.verdict.false_alarms)
    table = table.dropna(subset="deviations")
    if table.empty:
        return "This model cannot say how large a step it would have seen."
    worst = table.loc[table["deviations"].idxmax()]
    units = f", or {worst['step']:.3g} in its own units" if np.isfinite(worst["step"]) else ""
    least = f"{worst['deviations']:.2g}" if np.isfinite(worst["deviations"]) else "over 100"
    return (
        f"A lasting step would have been seen from {table['deviations'].median():.2g} standard "
        f"deviations in the median tag, and from {least} in the least sensitive, "
        f"{worst['sensor']} of {worst['process']}{units}."
        + " That holds only where a tag had readings."
        * bool(diagnosis.left_out)
    )


def gaps(diagnosis: Diagnosis) -> Iterator[str]:
    if found := diagnosis.gaps:
        start, end = map(diagnosis.moment, max(found, key=lambda gap: gap[1] - gap[0]))
        others = f", nor in {counted(len(found) - 1, 'shorter gap')}" * (len(found) > 1)
        yield f"There are no rows from {start} to {end}{others}. Trouble then goes unseen."


def staleness(diagnosis: Diagnosis) -> Iterator[str]:
    recent, moved = diagnosis.verdict.recent, len(standing(diagnosis))
    tags = sum(len(own.sensors) for own in diagnosis.normal.server.watched.values())
    for rows, share in _STALE_ALARMS.items():
        if len(recent) >= rows and recent[-rows:].mean() >= share:
            found = recent[-rows:].mean()
            yield f"{found:.0%} of the {rows:,} rows up to the last row alarm. {_CURE}"
            return
    if moved > 1 and moved >= _STALE_TAGS * tags:
        yield f"{moved} of the {tags} tags stand at a new level. {_CURE}"


def event_sentence(diagnosis: Diagnosis, event: Event) -> str:
    rival = f", or else in {event.runner_up}" if event.runner_up and not event.is_clear else ""
    began = "began" if event.firm else "may have begun"
    clauses = [
        f"At {diagnosis.moment(event.first)}, trouble {began} "
        f"in {event.root} (most plainly in {listed(event.sensors)}){rival}"
    ]
    if event.path:
        clauses.append(f"it spread to {listed([target for _, target in event.path])}")
    if event.unexplained:
        clauses.append(f"{listed(event.unexplained)} alarmed too")
    if event.id in diagnosis.accepted:
        clauses.append("it was accepted as normal")
    elif event.is_open:
        clauses.append("it is still open")
    elif event.last > event.first:
        clauses.append(f"the alarm lasted until {diagnosis.moment(event.last)}")
    return f"{'; '.join(clauses)}."


def notice_sentences(diagnosis: Diagnosis) -> list[str]:
    """Of those that stand, the furthest from normal first."""
    notices = sorted(
        standing(diagnosis), key=lambda x: -np.nan_to_num(abs(x.deviations), nan=np.inf)
    )
    return [_notice_sentence(diagnosis, notice) for notice in notices]


def _notice_sentence(diagnosis: Diagnosis, notice: Notice) -> str:
    level = "a new level"
    if np.isfinite(notice.level):
        level = f"{notice.level:.4g}, where {notice.normal:.4g} is normal"
    size = f" ({notice.deviations:+.3g} deviations)" if np.isfinite(notice.deviations) else ""
    return (
        f"Since about {diagnosis.moment(notice.start)}, {notice.sensor} of {notice.process} has "
        f"stayed at {level}{size}." + " Its latest readings are normal again." * notice.is_back
    )


def path_text(event: Event) -> str:
    """The tree as chains, such as ``a → b → c; a → d``."""
    chains: list[Sequence[str]] = [[event.root]]
    for source, target in event.path:
        ends = [chain[-1] for chain in chains]
        if source in ends:
            chains[ends.index(source)] = [*chains[ends.index(source)], target]
        else:
            chains.append([source, target])
    return "; ".join(" → ".join(chain) for chain in chains)


_EVENTS = [
    *("start", "end", "root", "grade", "runner_up", "sensors", "path", "also_alarmed", "peak"),
    *("id", "status"),
]
_NOTICES = ["start", "end", "process", "sensor", "status", "deviations", "normal", "level"]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Diagnosis:
    """What `plant.diagnose` found. In a notebook it shows its events, notices and warnings."""

    # The fields are private.
    verdict: Verdict
    normal: Normal
    notes: LaterNotes = field(default_factory=LaterNotes)
    later: Later | None = None  # The readings, unless the sites keep them.
    own_index: pd.Index | None = None  # The user's labels for these rows.
    own_labels: pd.Series | None = None  # Without dates, those of all rows so far, by stamp.
    accepted: frozenset[int] = frozenset()  # The ids of the events that were taken as normal.
    state: State = field(default_factory=State)  # What the next diagnosis carries on from.
    spans: tuple[tuple[int, int], ...] = ()  # The stretches checked so far.
    end_before: int | None = None  # The last stamp of the rows that these follow.

    @property
    def events(self) -> pd.DataFrame:
        """The table of ``events.csv``, with the events of the diagnoses that this carries on."""
        events = self.verdict.events
        rows = [
            (
                *(event.first, event.last, event.root, "firm" if event.firm else "weak"),
                *(event.runner_up, ", ".join(event.sensors), path_text(event)),
                *(", ".join(event.unexplained), round(event.peak, 2), event.id, self.status(event)),
            )
            for event in events
        ]
        table = pd.DataFrame(rows, columns=_EVENTS).astype({"peak": float, "id": int})
        return table.assign(start=self.labels(table["start"]), end=self.labels(table["end"]))

    @property
    def notices(self) -> pd.DataFrame:
        """The table of ``notices.csv``: the tags that have stayed at a new level."""
        notices = [notice for notice in self.verdict.notices if not notice.is_accepted]
        rows = [
            (
                *(x.start, x.start if x.end is None else x.end, x.process, x.sensor),
                *("standing" if x.end is None else "returned", round(x.deviations, 2)),
                *(float(f"{value:.6g}") for value in (x.normal, x.level)),
            )
            for x in notices
        ]
        table = pd.DataFrame(rows, columns=_NOTICES)
        end = pd.Series(self.labels(table["end"])).convert_dtypes()
        end = end.where(table["status"] == "returned")
        return table.assign(start=self.labels(table["start"]), end=end)

    @property
    def scores(self) -> pd.DataFrame:
        """For each later row and each process: above 1 is an alarm, and NaN is no reading."""
        scores = np.where(self.verdict.known, self.verdict.scores, np.nan)
        return pd.DataFrame(scores.T, self.index, self.verdict.processes)

    @property
    def alarm(self) -> pd.Series:
        """For each row, whether any process alarms."""
        return pd.Series(self.verdict.scores.max(axis=0) > 1, self.index, name="alarm")

    @property
    def warnings(self) -> list[str]:
        """What limits these results, each with its cure."""
        lines = [*self.notes.warnings, *self.verdict.warnings]
        lines += [*gaps(self), *staleness(self)]
        lines += [*self.normal.blind_spots(self.verdict.false_alarms), *self.normal.unwatched()]
        return list(dict.fromkeys(lines))

    def plot(self) -> Figure:
        """Draw each process's score, with the events shaded where they began.

        Returns
        -------
        figure : Figure
            A new pyplot figure, with a panel for each process.
        """
        from fedgc.monitor.plots import draw_scores

        return draw_scores(self)

    @property
    def left_out(self) -> list[str]:
        return [*self.notes.left_out, *self.verdict.left_out]

    @property
    def index(self) -> pd.Index:
        if self.own_index is not None:
            return self.own_index
        return index_of(self.verdict.stamps, self.verdict.is_dated, self.notes.zone)

    @property
    def gaps(self) -> list[tuple[int, int]]:
        """The stamps on either side of each long stretch without a row."""
        stamps, server = self.verdict.stamps, self.normal.server
        if self.end_before is not None:
            stamps = np.append(self.end_before, stamps)
        longest = LONG_WINDOW * interval_between(server, stamps, self.verdict.is_dated)
        return [(stamps[row], stamps[row + 1]) for row in np.flatnonzero(np.diff(stamps) > longest)]

    def labels(self, stamps: Any) -> pd.Index:
        stamps = np.asarray(stamps, dtype=np.int64)
        if self.own_labels is not None:
            # A notice can begin in a hole between two rows.
            rows = self.own_labels.index.searchsorted(stamps).clip(max=len(self.own_labels) - 1)
            return pd.Index(self.own_labels.iloc[rows])
        if not isinstance(own := self.own_index, pd.DatetimeIndex):
            return index_of(stamps, self.verdict.is_dated, self.notes.zone)
        if np.isin(stamps, self.verdict.stamps).all():
            return own[np.searchsorted(self.verdict.stamps, stamps)]
        return index_of(stamps, True, own.tz).as_unit(own.unit)

    def moment(self, stamp: int) -> str:
        (label,) = self.labels([stamp])
        return str(label) if isinstance(label, pd.Timestamp) else f"row {label}"

    def status(self, event: Event) -> str:
        return "accepted" if event.id in self.accepted else "open" if event.is_open else "ended"

    def measures(self) -> list[Measure]:
        """Against the later files' labels, if they have any."""
        stamps = self.verdict.stamps
        events = [
            (int(np.searchsorted(stamps, x.first)), int(np.searchsorted(stamps, x.last)), x.root)
            for x in present_events(self)
        ]
        labels = {name: np.isin(stamps, own) * 1 for name, own in self.notes.labels.items()}
        return against_labels(self.alarm.to_numpy(), events, labels)

    def __repr__(self) -> str:
        warnings = "".join(f"\n  Warning: {warning}" for warning in self.warnings)
        return f"<Diagnosis. {headline(self)} {assurance(self)}>{warnings}"

    def _repr_html_(self) -> str:
        parts = [f"<p><b>{escape(headline(self))}</b> {escape(assurance(self))}</p>"]
        parts += [f"<p>Warning: {escape(warning)}</p>" for warning in self.warnings]
        tables = {
            "Events, the largest first": self.events.nlargest(20, "peak"),
            "Notices": self.notices,
        }
        for title, table in tables.items():
            if len(table):
                parts.append(f"<p>{title}</p>{table.to_html(index=False, na_rep='', max_rows=20)}")
        return "".join(parts)


def following(earlier: Diagnosis, later: Later, index: pd.Index) -> tuple[Later, pd.Index]:
    """The rows that come after all of the earlier ones, and their labels."""
    if later.is_dated != earlier.verdict.is_dated:
        raise FedGCError("Give dates for both these rows and the earlier ones, or for neither.")
    end = earlier.spans[-1][1]
    if later.is_dated:
        reach = interval_between(earlier.normal.server, later.stamps, True) / 2
        is_new = later.stamps > end + reach
        firsts, lasts = np.array(earlier.spans).T
        span = np.searchsorted(lasts, later.stamps - int(reach)).clip(max=len(lasts) - 1)
        is_lost = ~is_new & (later.stamps < firsts[span] - reach)
    else:
        is_new, is_lost = np.ones(len(index), bool), np.zeros(len(index), bool)
        last = earlier.labels([end])[0]
        if index.dtype.kind == "i" and index[0] in (0, 1) and index[0] != end + 1:
            # Each file counts its own rows.
            index = index - index[0] + (last if isinstance(last, int | np.integer) else end) + 1
        elif index.dtype.kind == "i" or isinstance(index, pd.PeriodIndex):
            is_new = ~index.isin(earlier.own_labels)
        later = later.shifted(end + 1 - int(later.stamps[is_new.argmax()]))
    notes = later.notes
    if seen := int(np.sum(~is_new & ~is_lost)):
        notes = notes.with_warning(seen_before(seen))
    if lost := int(is_lost.sum()):
        notes = notes.with_loss(
            f"Not checked: {counted(lost, 'row')} from before the end of the earlier diagnosis. "
            "Check the files in order of time, or use fedgc diagnose --history."
        )
    return replace(later.take(is_new), notes=notes), index[is_new]


def seen_before(rows: int) -> str:
    return f"Skipped {counted(rows, 'row')} that had been checked before."


def score_lines(diagnosis: Diagnosis, header: bool) -> bytes:
    return table_text(_score_table(diagnosis), header).encode()


def _score_table(diagnosis: Diagnosis) -> pd.DataFrame:
    table = pd.concat([diagnosis.alarm, diagnosis.scores.round(3)], axis=1)
    if isinstance(table.index, pd.DatetimeIndex):
        table.index = table.index.map(str)
    return table.reset_index(allow_duplicates=True)


def _with_text_times(table: pd.DataFrame) -> pd.DataFrame:
    """Or a column whose times are all midnight would be written as dates."""
    times = table.select_dtypes(["datetime", "datetimetz"])
    return table.assign(**{name: x.map(str, na_action="ignore") for name, x in times.items()})
