"""What reading has to tell the user, gathered for the data card."""

from collections.abc import Iterable
from dataclasses import dataclass, field


@dataclass
class Notes:
    """`decisions` are sentences on what was done; `warnings` are those that need a look."""

    dropped: dict[str, str] = field(default_factory=dict)
    decisions: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def listing(items: Iterable[object], most: int = 8) -> str:
    """The first few items, for a sentence."""
    words = [str(item) for item in items]
    rest = f" and {len(words) - most:,} more" if len(words) > most else ""
    return ", ".join(words[:most]) + rest


def quoted(cell: object) -> str:
    """A cell as a message shows it: short, and without characters that steer a terminal."""
    text = "".join(c if c.isprintable() else "?" for c in str(cell)[:61])
    return f'"{text[:60]}…"' if len(text) > 60 else f'"{text}"'
