"""The rows in which a process does not run, in a message and at the server.

A site learns from its running rows alone, but sends its series on the clock of its whole record.
They are zero in the *idle* rows, which is their expected value. Sites that stop at different times
therefore line up as any others do, and a sealed or private message shows no stop in its clock.

The server tests the rows in which every process runs, if those are most of the useful ones.
Otherwise, as with a duty pump and its standby, it keeps every row in which two processes run.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import permutations

import numpy as np

from fedgc.core.arrays import Mask, run_bounds
from fedgc.core.regression import rows_since_break
from fedgc.core.time_axis import AlignedRows, SegmentClock
from fedgc.links.message import Message, StateMessage

# The rows in which all processes run are preferred, since zeros dilute the strengths and rule out
# the test on states. They must be this share of the rows in which two processes run.
_ENOUGH_IN_COMMON = 0.75


def on_whole_clock(message: Message, is_used: Mask, clock: SegmentClock) -> Message:
    """Spread a message of the rows that `is_used` marks over the whole record's `clock`."""
    if is_used.all():
        return message
    has_value = is_used.copy()
    if isinstance(message, StateMessage):
        states = np.zeros((len(is_used), message.order))
        states[is_used] = message.states
        message = replace(message, states=states)
    else:
        series = np.zeros((message.order, len(is_used)), np.float16)
        series[:, is_used] = message.series
        has_value[is_used] = rows_since_break(message.clock.segment) >= message.warm_up
        message = replace(message, series=series)
    return replace(message, clock=clock, idle=run_bounds(~has_value).tolist())


def is_active(message: Message) -> Mask:
    """Mark the rows of a message that are not idle."""
    has_value = np.ones(message.clock.rows.sum(), bool)
    for first, after in message.idle:
        has_value[first:after] = False
    return has_value


def active_rows(messages: Sequence[Message], aligned: AlignedRows) -> Mask:
    """Mark where each process is active, as an array of (messages, aligned rows)."""
    return np.array([is_active(message)[aligned.rows[message.process]] for message in messages])


def mostly_run_together(active: Mask) -> bool:
    """Tell whether the rows in which every process is active are enough to test on."""
    count = active.sum(axis=0)
    return bool(np.sum(count == len(active)) >= _ENOUGH_IN_COMMON * np.sum(count > 1))


def rows_to_test(active: Mask) -> Mask:
    """Choose the rows of the test. `active` has the shape (processes, rows)."""
    return active.sum(axis=0) >= (len(active) if mostly_run_together(active) else 2)


def count_rows_together(names: Sequence[str], active: Mask) -> dict[tuple[str, str], int]:
    """Count the rows in which both of each ordered pair of processes are active."""
    # Rows change seldom, so each run of equal ones is counted at once.
    firsts = np.flatnonzero(np.diff(active, prepend=~active[:, :1]).any(axis=0))
    runs = active[:, firsts].astype(float)
    counts = runs * np.diff(firsts, append=active.shape[1]) @ runs.T
    return {(names[a], names[b]): int(counts[a, b]) for a, b in permutations(range(len(names)), 2)}
