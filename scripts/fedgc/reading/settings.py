"""The settings of reading. workflow/schemas/sections/reading.yaml describes each."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class ReadingSettings:
    """None stands for `auto` or for no value."""

    sheets: Sequence[str] = ()
    decimal_mark: str | None = None
    missing_values: Sequence[str] = ()
    clock_columns: Sequence[str] | None = None
    date_order: str | None = None
    time_zone: str | None = None
    label_columns: Sequence[str] | None = None
    label_files: Sequence[str] = ()
    start: str | int | None = None
    end: str | int | None = None
    exclude: Sequence[Sequence[str | int]] = ()
    resample: str | None = None
    max_hold: int = 5
    on_change: Sequence[str] | None = None
    ignore_columns: Sequence[str] = ()
    min_cross_correlation: float = 0.0
