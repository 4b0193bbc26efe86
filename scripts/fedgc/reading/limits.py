"""The sizes past which input is refused, before memory is spent on it."""

from fedgc.core.errors import FedGCError

FILE_COLUMNS = 20_000
SENSORS = 2_000
CELL_CHARACTERS = 131_072  # the csv module's own limit, which enforces it
LINE_CHARACTERS = 16_000_000
UNPACKED_BYTES = 8_000_000_000
CELLS = 500_000_000
FEWEST_ROWS = 30


def check_columns(source: str, columns: int) -> None:
    if columns > FILE_COLUMNS:
        raise FedGCError(
            f"{source} has {columns:,} columns, and the limit is {FILE_COLUMNS:,}. "
            "Export only the tags that you need."
        )


def check_cells(source: str, rows: int, columns: int, cure: str) -> None:
    if rows * columns > CELLS:
        raise FedGCError(
            f"{source} spans {rows:,} rows of {columns:,} columns, and the limit is "
            f"{CELLS:,} cells. {cure}"
        )


def check_unpacked(source: str, size: int) -> None:
    if size > UNPACKED_BYTES:
        raise FedGCError(
            f"{source} holds more than the limit of {UNPACKED_BYTES / 1e9:g} GB, unpacked. "
            "Export a shorter period or fewer tags."
        )
