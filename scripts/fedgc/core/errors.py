"""The error that users can mend, and help with wording it."""

import difflib
from collections.abc import Iterable


class FedGCError(ValueError):
    """Bad data or settings. The message names the cause and the cure."""


def did_you_mean(word: str, candidates: Iterable[str]) -> str:
    """A sentence that suggests the nearest candidate, with a leading space, or nothing."""
    by_folded = {candidate.casefold(): candidate for candidate in candidates}
    nearest = difflib.get_close_matches(word.casefold(), by_folded, n=1)
    return f' Did you mean "{by_folded[nearest[0]]}"?' if nearest else ""
