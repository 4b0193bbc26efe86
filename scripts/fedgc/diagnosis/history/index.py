"""What a history holds. Replacing this one file commits a change: a killed call loses nothing."""

from dataclasses import dataclass, field

from fedgc.core.time_axis import index_of
from fedgc.diagnosis.upsets.normal import State
from fedgc.diagnosis.upsets.server.events import Event
from fedgc.diagnosis.upsets.server.judging import Verdict
from fedgc.diagnosis.upsets.site.model import Acceptance


@dataclass(frozen=True, kw_only=True)
class Chunk:
    """The rows that one call added.

    Attributes
    ----------
    number : names its files, and is never used again
    first, last : stamps
    digest : of its values, by which rows without dates are known again
    ended : how many events had ended by its last row
    """

    number: int
    first: int
    last: int
    rows: int
    digest: str
    ended: int


@dataclass(frozen=True)
class Checkpoint:
    """After a chunk. The events that had ended are in the index, and not in each of these."""

    state: State
    verdict: Verdict | None


@dataclass(frozen=True, kw_only=True)
class Accepted:
    """A period that was taken as normal.

    Attributes
    ----------
    event : the id by which it was named, or 0
    models, rooms : by process, the name of the model that it applies to, and what it adds
    recorded, undone : when
    """

    first: int
    last: int
    event: int
    models: dict[str, str]
    rooms: dict[str, Acceptance]
    recorded: str
    undone: str = ""


@dataclass(frozen=True)
class Written:
    """Where a chunk's lines end in scores.csv, and a digest of the bytes before that place."""

    size: int
    digest: str


@dataclass(frozen=True, kw_only=True)
class Index:
    """
    Attributes
    ----------
    command : diagnose, site or combine
    told : the firm events that a finished call has reported, by start and root
    written : for the first chunks
    """

    command: str
    processes: list[str]
    is_dated: bool
    zone: str | None
    chunks: list[Chunk] = field(default_factory=list)
    ended: list[Event] = field(default_factory=list)
    accepted: list[Accepted] = field(default_factory=list)
    told: list[str] = field(default_factory=list)
    written: list[Written] = field(default_factory=list)

    @property
    def kind(self) -> tuple[str, list[str], bool, str | None]:
        """What every call into one history must share."""
        return self.command, self.processes, self.is_dated, self.zone

    def period(self, first: int, last: int) -> str:
        return " to ".join(map(str, index_of([first, last], self.is_dated, self.zone)))
