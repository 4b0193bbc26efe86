"""The error that users can mend, the warning of lost data, and help with wording them."""

import difflib
import warnings
from collections.abc import Iterable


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
