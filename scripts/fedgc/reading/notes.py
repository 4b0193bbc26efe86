"""What reading has to tell the user, gathered for the data card.

The sizes past which input is refused, before memory is spent on it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from fedgc.core.messages import FedGCError, listing
from fedgc.settings import ReadingSettings


@dataclass
class Notes:
    """`decisions` are sentences on what was done; `warnings` are those that need a look.

    Attributes
    ----------
    left_out : the warnings that say that data was left out
    incomplete : the columns that were dropped for their holes, or as text
    conventions : what was decided for these files, so that later ones can be read alike
    words : for each column that has words among its numbers, how many and where
    reach : as in `Record`
    """

    dropped: dict[str, str] = field(default_factory=dict)
    decisions: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    incomplete: set[str] = field(default_factory=set)
    conventions: dict[str, Any] = field(default_factory=dict)
    words: list[str] = field(default_factory=list)
    files: dict[str, dict[str, Any]] = field(default_factory=dict)
    rows_left_out: dict[str, int] = field(default_factory=dict)
    values_held: dict[str, int] = field(default_factory=dict)
    reach: dict[str, int] = field(default_factory=dict)
    seconds_between_rows: float | None = None
    in_utc: bool = False

    def warn_of_loss(self, text: str) -> None:
        self.warnings.append(text)
        self.left_out.append(text)


@dataclass(frozen=True)
class DataSource:
    """What is being read, be it all files or one sheet. A `preview` stops after the first rows.

    Later files have `known`, the conventions of the normal ones, which may be empty.
    """

    name: str
    settings: ReadingSettings
    notes: Notes = field(default_factory=Notes)
    preview: bool = False
    is_later: bool = False
    known: Mapping[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        return self.name

    def called(self, name: object) -> Self:
        return replace(self, name=str(name))

    def recall(self, topic: str, key: str) -> Any:
        """What was decided for the normal files, or None."""
        return self.known.get(topic, {}).get(key)

    def remember(self, topic: str, key: str, decision: Any) -> Any:
        """Keep a decision for later files. The first one stands, and is returned."""
        return self.notes.conventions.setdefault(topic, {}).setdefault(key, decision)

    def warn(self, text: str) -> None:
        self.notes.warnings.append(f"{self}: {text}")

    def warn_of_loss(self, text: str) -> None:
        self.notes.warn_of_loss(f"{self}: {text}")

    def leave_out(self, columns: list[str], reason: str, explanation: str) -> None:
        self.notes.dropped |= dict.fromkeys(columns, reason)
        if columns:
            self.called(listing(columns)).warn_of_loss(f"left out, as {explanation}")

    def note(self, text: str) -> None:
        self.notes.decisions.append(f"{self}: {text}")


@dataclass(frozen=True)
class Limit:
    most: int
    unit: str
    cure: str

    def check(self, place: object, count: int, cure: str = "") -> None:
        if count > self.most:
            fact = f"{place} has {count:,} {self.unit}, and the limit is {self.most:,}."
            raise FedGCError(f"{fact} {cure or self.cure}")


COLUMN_LIMIT = Limit(20_000, "columns", "Export only the tags that you need.")
SENSOR_LIMIT = Limit(4_000, "columns in its processes", "Choose fewer, or split the plant.")
# A process's time grows with the cube of its columns.
PROCESS_SENSOR_LIMIT = Limit(2_000, "columns", "Choose fewer, or split it into several processes.")
CELL_LIMIT = Limit(500_000_000, "cells", "Export a shorter period.")
LINE_LIMIT = Limit(16_000_000, "characters or more", "Export one row for each time.")
UNPACKED_LIMIT = Limit(
    8_000_000_000, "bytes or more, unpacked", "Export a shorter period or fewer tags."
)
CELL_CHARACTERS = 131_072  # the csv module's own limit, which enforces it
# The test of links takes no fewer.
FEWEST_ROWS = 30


def check_tags(place: object, counts: Mapping[str, int]) -> None:
    """`counts` has each process's number of columns."""
    SENSOR_LIMIT.check(place, sum(counts.values()))
    for process, count in counts.items():
        PROCESS_SENSOR_LIMIT.check(f"{place}: {process}", count)
