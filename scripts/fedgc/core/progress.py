"""Progress bars that suit both a terminal and a log."""

import os
import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

# Set by fedgc run, whose one bar and closing summary stand in for what each job would say.
BRIEF_VARIABLE = "FEDGC_BRIEF"


def progress(items: Iterable[Any] | None, what: str, **options: Any) -> "tqdm[Any]":
    """A tqdm bar that stays hidden for quick work. `options` go to tqdm."""
    label = os.environ.get("FEDGC_JOB_LABEL")
    pace, stays = 0.2 if sys.stderr.isatty() else 5, BRIEF_VARIABLE not in os.environ
    return tqdm(
        items,
        desc=f"{label}: {what}" if label else what,
        **{"delay": 2, "mininterval": pace, "leave": stays, **options},
    )
