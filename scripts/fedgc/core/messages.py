"""The error that users can mend, the warning of lost data, and help with wording them.

Progress bars that suit both a terminal and a log.

Independent pieces of work on several threads. The results keep their order.
"""

import difflib
import math
import os
import sys
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Integral
from typing import Any, TypeVar

from tqdm import tqdm


class FedGCError(ValueError):
    """Bad data or settings. The message names the cause and the cure."""


class FedGCWarning(UserWarning):
    """Some of the data was left out. The message says which, and how to keep it."""


def warn_of(left_out: Iterable[str]) -> None:
    """For a public function to call, so that each warning points at its caller."""
    for line in dict.fromkeys(left_out):
        warnings.warn(line, FedGCWarning, stacklevel=3)


def did_you_mean(word: str, candidates: Iterable[str]) -> str:
    """A sentence that suggests the nearest candidate, with a leading space, or nothing."""
    by_folded = {candidate.casefold(): candidate for candidate in candidates}
    nearest = difflib.get_close_matches(word.casefold(), by_folded, n=1)
    return f' Did you mean "{by_folded[nearest[0]]}"?' if nearest else ""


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


Item = TypeVar("Item")
Result = TypeVar("Result")

# A new thread starts with the default, so work within work takes no more of them.
_THREADS = ContextVar("threads", default=1)


@contextmanager
def threads(n_jobs: int) -> Iterator[None]:
    """How many the work may take meanwhile. As in scikit-learn, -1 is one for each core."""
    if not (isinstance(n_jobs, Integral) and (n_jobs >= 1 or n_jobs == -1)):
        raise FedGCError(f"n_jobs is {n_jobs!r}. Set it to a number of threads, or to -1 for all.")
    token = _THREADS.set(int(n_jobs) if n_jobs > 0 else os.cpu_count() or 1)
    try:
        yield
    finally:
        _THREADS.reset(token)


def mapped(
    work: Callable[[Item], Result], items: Collection[Item], what: str, **options: Any
) -> list[Result]:
    """With a progress bar, to which `what` and the `options` go."""
    return list(progress(side_by_side(work, items), what, total=len(items), **options))


def side_by_side(work: Callable[[Item], Result], items: Collection[Item]) -> Iterator[Result]:
    if (count := min(_THREADS.get(), len(items))) > 1:
        with ThreadPoolExecutor(count) as pool:
            yield from pool.map(work, items)
    else:
        yield from map(work, items)


def listing(items: Iterable[object], most: int = 8) -> str:
    """The first few items, for a sentence."""
    words = [str(item) for item in items]
    rest = f" and {len(words) - most:,} more" if len(words) > most else ""
    return ", ".join(words[:most]) + rest


def quoted(cell: object) -> str:
    """A cell as a message shows it: short, and without characters that steer a terminal."""
    text = "".join(c if c.isprintable() else "?" for c in str(cell)[:61])
    return f'"{text[:60]}…"' if len(text) > 60 else f'"{text}"'


def listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def percent(share: float) -> str:
    if math.isnan(share):
        return ""
    return f"{share:.1%}" if share >= 0.01 else f"{share:.2%}"


def probability(value: float) -> str:
    if math.isnan(value):
        return ""
    return "< 0.0001" if value < 1e-4 else f"{value:.2g}"


def duration(samples: float, seconds_each: float | None) -> str:
    """A number of samples, and the time that they take where there is a clock."""
    counted = f"{samples:.4g} sample{'' if samples == 1 else 's'}"
    if not seconds_each:
        return counted
    seconds = samples * seconds_each
    units = ((86400, "days"), (3600, "h"), (60, "min"))
    size, unit = next(((size, unit) for size, unit in units if seconds >= 2 * size), (1, "s"))
    return f"{counted} ({seconds / size:.3g} {unit})"
