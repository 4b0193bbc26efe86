"""Carrying on from an earlier diagnosis in Python: which rows are new, and what they are called."""

from dataclasses import replace

import numpy as np
import pandas as pd

from fedgc.core.messages import FedGCError
from fedgc.diagnosis.upsets.later import Later
from fedgc.diagnosis.upsets.result import Diagnosis
from fedgc.diagnosis.upsets.server.gathering import interval_between
from fedgc.diagnosis.upsets.wording import counted


def following(earlier: Diagnosis, later: Later, index: pd.Index) -> tuple[Later, pd.Index]:
    """The rows that come after all of the earlier ones, and their labels."""
    if later.is_dated != earlier.verdict.is_dated:
        raise FedGCError("Give dates for both these rows and the earlier ones, or for neither.")
    end = earlier.spans[-1][1]
    if later.is_dated:
        reach = interval_between(earlier.normal.server, later.stamps, True) / 2
        is_new = later.stamps > end + reach
        firsts, lasts = np.array(earlier.spans).T
        span = np.searchsorted(lasts, later.stamps - int(reach)).clip(max=len(lasts) - 1)
        is_lost = ~is_new & (later.stamps < firsts[span] - reach)
    else:
        is_new, is_lost = np.ones(len(index), bool), np.zeros(len(index), bool)
        last = earlier.labels([end])[0]
        if index.dtype.kind == "i" and index[0] in (0, 1) and index[0] != end + 1:
            # Each file counts its own rows.
            index = index - index[0] + (last if isinstance(last, int | np.integer) else end) + 1
        elif index.dtype.kind == "i" or isinstance(index, pd.PeriodIndex):
            is_new = ~index.isin(earlier.own_labels)
        later = later.shifted(end + 1 - int(later.stamps[is_new.argmax()]))
    notes = later.notes
    if seen := int(np.sum(~is_new & ~is_lost)):
        notes = notes.with_warning(seen_before(seen))
    if lost := int(is_lost.sum()):
        notes = notes.with_loss(
            f"Not checked: {counted(lost, 'row')} from before the end of the earlier diagnosis. "
            "Check the files in order of time, or use fedgc diagnose --history."
        )
    return replace(later.take(is_new), notes=notes), index[is_new]


def seen_before(rows: int) -> str:
    return f"Skipped {counted(rows, 'row')} that had been checked before."
