"""Progress bars that suit both a terminal and a log."""

import os
import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def progress(items: Iterable[Any] | None, what: str, **options: Any) -> "tqdm[Any]":
    """A tqdm bar that stays hidden for quick work. `options` go to tqdm."""
    label = os.environ.get("FEDGC_JOB_LABEL")
    return tqdm(
        items,
        desc=f"{label}: {what}" if label else what,
        **{"delay": 2, "mininterval": 0.2 if sys.stderr.isatty() else 5, **options},
    )
