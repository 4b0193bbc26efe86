"""Lines that tell an owner what a file holds."""

import textwrap
from collections.abc import Iterator, Sequence

import numpy as np

from fedgc.core.time_axis import SegmentClock, spell_duration

Lines = Iterator[str]
_WIDTH = 100


def say(*lines: str) -> None:
    for line in lines:
        # Names come from other people, and must not steer the terminal or forge a line.
        text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)
        print(textwrap.fill(text, _WIDTH, subsequent_indent="    ", break_on_hyphens=False))


def names(what: str, items: Sequence[str]) -> Lines:
    """All of them, since all would leave."""
    if items:
        yield f"- The names of the {what} ({len(items):,}): {', '.join(map(str, items))}."


def clock(own: SegmentClock, in_utc: bool) -> Lines:
    rows = f"{own.rows.sum():,} rows with {len(own.rows) - 1:,} breaks"
    if own.span is None:
        yield f"- No times, but the places of {rows}."
        return
    first, last = (np.datetime64(int(x), "us").astype("M8[s]") for x in own.span.flat[[0, -1]])
    pace = f", every {spell_duration(own.interval)}" if own.interval else ""
    yield f"- The times of {rows}, from {first} to {last}{' UTC' * in_utc}{pace}."
