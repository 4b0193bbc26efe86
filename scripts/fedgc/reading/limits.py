"""The sizes past which input is refused, before memory is spent on it."""

from dataclasses import dataclass

from fedgc.core.errors import FedGCError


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
SENSORS = Limit(2_000, "columns in its processes", "Narrow their patterns.")
CELLS = Limit(500_000_000, "cells", "Export a shorter period.")
LINE = Limit(16_000_000, "characters or more", "Export one row for each time.")
UNPACKED = Limit(8_000_000_000, "bytes or more, unpacked", "Export a shorter period or fewer tags.")
CELL_CHARACTERS = 131_072  # the csv module's own limit, which enforces it
FEWEST_ROWS = 30
