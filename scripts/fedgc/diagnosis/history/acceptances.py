"""The periods that a history's user has taken as normal."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import datetime

import pandas as pd

from fedgc.core.messages import FedGCError
from fedgc.core.time_axis import index_of
from fedgc.diagnosis.history.index import Accepted, Index
from fedgc.diagnosis.history.store import History
from fedgc.diagnosis.upsets.server.events import Event
from fedgc.diagnosis.upsets.site.accepting import accept_rows
from fedgc.diagnosis.upsets.site.model import SiteNormal
from fedgc.diagnosis.upsets.wording import counted

Models = Mapping[str, SiteNormal]


def with_accepted(models: Models, index: Index) -> dict[str, SiteNormal]:
    def widened(process: str, model: SiteNormal) -> SiteNormal:
        name = model.name
        rooms = [x.rooms[process] for x in _in_force(index) if x.models.get(process) == name]
        return replace(model, accepted=[*model.accepted, *rooms])

    return {process: widened(process, model) for process, model in models.items()}


def lapsed(models: Models, index: Index) -> Iterator[str]:
    names = {(process, model.name) for process, model in models.items()}
    if count := sum(not names.issuperset(x.models.items()) for x in _in_force(index)):
        yield (
            f"The model has changed, so it lacks {counted(count, 'acceptance')} of accepted.csv. "
            "Accept such a period again, or undo it."
        )


def is_accepted(event: Event, index: Index) -> bool:
    return any(x.first <= event.first <= x.last and event.root in x.rooms for x in _in_force(index))


def accept(history: History, models: Models, first: int, last: int, event: int) -> Accepted | None:
    """For the processes of these `models`. None if the period has no reading of theirs."""
    if not (chunks := history.index.chunks[history.touching(first, last)]):
        return None
    rows = history.rows_in(chunks)
    rows = rows.take((first <= rows.stamps) & (rows.stamps <= last))
    rooms = {
        process: room
        for process, model in models.items()
        for room in accept_rows(model, rows).accepted[len(model.accepted) :]
    }
    if not rooms:
        return None
    names = {process: models[process].name for process in rooms}
    new = Accepted(first=first, last=last, event=event, models=names, rooms=rooms, recorded=_now())
    history.commit(accepted=[*history.index.accepted, new])
    return new


def undo(history: History, period: tuple[int, int] | None, event: int) -> Accepted:
    """The acceptances of an event or of exactly this period, and with neither the latest."""
    standing = _in_force(history.index)
    named = [x for x in standing if 0 < event == x.event or (x.first, x.last) == period]
    if not (chosen := named if period or event else standing[-1:]):
        raise FedGCError(
            f"There is no such acceptance to undo. {history.folder / 'accepted.csv'} lists any "
            "that there are: give its event, or its start and end."
        )
    history.commit(
        accepted=[
            replace(x, undone=_now()) if any(x is each for each in chosen) else x
            for x in history.index.accepted
        ]
    )
    return chosen[-1]


def accepted_table(index: Index) -> pd.DataFrame:
    rows = [
        (x.first, x.last, str(x.event or ""), ", ".join(x.rooms), x.recorded, x.undone)
        for x in index.accepted
    ]
    table = pd.DataFrame(rows, columns=["start", "end", "event", "processes", "recorded", "undone"])
    for name in "start", "end":
        table[name] = index_of(table[name], index.is_dated, index.zone).map(str)
    return table


def _in_force(index: Index) -> list[Accepted]:
    return [each for each in index.accepted if not each.undone]


def _now() -> str:
    return datetime.now().astimezone().isoformat(" ", "seconds")
