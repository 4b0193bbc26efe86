"""The settings of reading. workflow/schemas/sections/reading.yaml describes each."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fedgc.core.defaults import default

# These are about particular rows, and mean nothing for other files.
PASSING = ("start", "end", "exclude", "label_files")


@dataclass(frozen=True)
class ReadingSettings:
    """None stands for `auto` or for no value."""

    sheets: Sequence[str] = default("reading", "sheets")
    decimal_mark: str | None = default("reading", "decimal_mark")
    missing_values: Sequence[str] = default("reading", "missing_values")
    clock_columns: Sequence[str] | None = default("reading", "clock_columns")
    date_order: str | None = default("reading", "date_order")
    time_zone: str | None = default("reading", "time_zone")
    label_columns: Sequence[str] | None = default("reading", "label_columns")
    label_files: Sequence[str] = default("reading", "label_files")
    start: str | int | None = default("reading", "start")
    end: str | int | None = default("reading", "end")
    exclude: Sequence[Sequence[str | int]] = default("reading", "exclude")
    resample: str | None = default("reading", "resample")
    max_hold: int = default("reading", "max_hold")
    on_change: Sequence[str] | None = default("reading", "on_change")
    ignore_columns: Sequence[str] = default("reading", "ignore_columns")
    min_cross_correlation: float = default("reading", "min_cross_correlation")
    separator: str | None = default("reading", "separator")
    header_line: int | None = default("reading", "header_line")
    column_names: Sequence[str] = default("reading", "column_names")
    tag_columns: Sequence[str] | None = default("reading", "tag_columns")
    value_columns: Sequence[str] | None = default("reading", "value_columns")
    quality_columns: Sequence[str] | None = default("reading", "quality_columns")
    good_quality: Sequence[str] = default("reading", "good_quality")
    keep_placeholders: bool = default("reading", "keep_placeholders")
    time_format: str | None = default("reading", "time_format")
    interval: str | None = default("reading", "interval")
    encoding: str | None = default("reading", "encoding")
    angles: Sequence[str] = default("reading", "angles")
    file_prefixes: Sequence[str] = default("reading", "file_prefixes")

    def lasting(self) -> dict[str, Any]:
        """Those that apply to later files too, as a configuration gives them."""
        given = {k: v for k, v in vars(self).items() if v is not None and k not in PASSING}
        return dict(json.loads(json.dumps(given)))
