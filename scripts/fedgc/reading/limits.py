"""The sizes past which input is refused, before memory is spent on it."""

from collections.abc import Mapping
from dataclasses import dataclass

from fedgc.core.messages import FedGCError


@dataclass(frozen=True)
class Limit:
    most: int
    unit: str
    cure: str

    def check(self, place: object, count: int, cure: str = "") -> None:
        if count > self.most:
            fact = f"{place} has {count:,} {self.unit}, and the limit is {self.most:,}."
            raise FedGCError(f"{fact} {cure or self.cure}")


FILE_COLUMNS = Limit(20_000, "columns", "Export only the tags that you need.")
SENSORS = Limit(4_000, "columns in its processes", "Choose fewer, or split the plant.")
# A process's time grows with the cube of its columns.
SENSORS_OF_ONE = Limit(2_000, "columns", "Choose fewer, or split it into several processes.")
CELLS = Limit(500_000_000, "cells", "Export a shorter period.")
LINE = Limit(16_000_000, "characters or more", "Export one row for each time.")
UNPACKED = Limit(8_000_000_000, "bytes or more, unpacked", "Export a shorter period or fewer tags.")
CELL_CHARACTERS = 131_072  # the csv module's own limit, which enforces it
# The test of links takes no fewer.
FEWEST_ROWS = 30


def check_tags(place: object, counts: Mapping[str, int]) -> None:
    """`counts` has each process's number of columns."""
    SENSORS.check(place, sum(counts.values()))
    for process, count in counts.items():
        SENSORS_OF_ONE.check(f"{place}: {process}", count)
