"""What a private message is charged for: the most rows that one logged reading fills.

A site's work: from its own sensors to its message.

A site's message, on every route. A site's job imports this, so it loads none of the monitor.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from fedgc.core.arrays import Matrix, Vector
from fedgc.core.codec import kind_of, opened_archive, write_archive
from fedgc.core.messages import FedGCError, listing
from fedgc.core.privacy import PrivacyBudget
from fedgc.core.regression import rows_since_break
from fedgc.core.time_axis import SegmentClock
from fedgc.exchange.disclosure import reconstruction
from fedgc.links.factor_model import state_message, with_privacy
from fedgc.links.message import InnovationMessage, Message, checked_reconstruction
from fedgc.links.oscillations import with_peaks
from fedgc.links.prewhiten import are_idle, innovation_message, without_glitches
from fedgc.reading.record import Record
from fedgc.settings import FEW_SERIES, MOST_SERIES, EdgeSettings

NOT_COVERED = (
    "the sensors' names; the clock; when each tag was logged or missing, which sets the size of "
    "the noise; the number of states; and what was decided from whole columns: the scaling and "
    "mixing that made the states, placeholders, which tags log on change, and where angles wrap. "
    "A value that the export itself repeats or interpolates counts as several readings."
)


def longest_reach(record: Record, process: str) -> int:
    """The holds of readings that share an instant start on one row, so the longest covers all."""
    return max(_held(record, process).values(), default=1)


def cost_of_holds(record: Record, process: str) -> list[str]:
    """A warning with its cure, if holding costs this process any noise."""
    if not (held := _held(record, process)):
        return []
    tags = (f"{name} ({held[name]:,})" for name in sorted(held, key=lambda name: -held[name]))
    reach = longest_reach(record, process)
    return [
        f"{process}: one reading is held for up to {reach:,} rows, so the privacy noise is "
        f"{math.sqrt(reach):.1f} times as large, to keep the stated ε. Rows by tag: "
        f"{listing(tags)}. For less noise, set reading.max_hold to 0 if these are holes, set "
        "reading.resample to a slow tag's interval, or list the tag in reading.ignore_columns."
    ]


def _held(record: Record, process: str) -> dict[str, int]:
    if record.reach is None:
        raise FedGCError(
            "The record is from an earlier release, which did not count how long readings are "
            "held, so no ε can be stated. Delete record.parquet, and run again."
        )
    return {name: record.reach[name] for name in record.processes[process] if name in record.reach}


# Above what summing a long record leaves in a mean or a deviation.
_ROUNDING = 1e-11


def site_message(
    record: Record, settings: EdgeSettings, budget: PrivacyBudget | None = None
) -> Message:
    """States if a few explain all the sensors of the record's one process, and else innovations."""
    ((process, columns),) = record.processes.items()
    clock = SegmentClock.of_rows(record.segment, record.step, record.time)
    # One layout in memory, so that the workflow and a notebook round alike.
    values, glitches = np.asfortranarray(record.values), dict[int, list[int]]()
    # A private row may depend on no other reading, and is clipped in any case.
    if not budget:
        values, glitches = without_glitches(values)
    scaled, varying = _standardised(values)
    given = np.array(list(record.inputs.values())).reshape(len(record.inputs), len(scaled)).T
    given, in_inputs = without_glitches(given)
    inputs, acting = _standardised(given)
    names = [columns[i] for i in varying]
    if budget and acting:
        raise FedGCError(
            "A private message holds states, which cannot be conditioned on inputs. Leave out "
            "inputs, or make them a process of their own."
        )
    order = settings.order_of(process)
    orders = range(order or 1, min(order or settings.max_states or FEW_SERIES, MOST_SERIES) + 1)
    # Every further series of a private message dilutes its budget.
    most = order or settings.max_states or (FEW_SERIES if budget else max(len(names), MOST_SERIES))
    message: Message
    states = state_message(
        process, names, scaled, clock, orders, min(most, MOST_SERIES), needed=bool(budget)
    )
    # Only innovations can be conditioned on inputs.
    depth = rows_since_break(clock.segment)
    if states and (not (acting and names) or are_idle(inputs, states.states, depth)):
        message = states
        if budget:
            message = with_privacy(states, budget, reach=longest_reach(record, process))
    else:
        message = innovation_message(process, names, scaled, inputs, clock, most)
    unsent = replace(
        message.unsent,
        incomplete=record.incomplete.get(process, []),
        glitches={columns[i]: rows for i, rows in glitches.items()}
        | {[*record.inputs][i]: rows for i, rows in in_inputs.items()},
    )
    return replace(message, unsent=unsent, in_utc=record.in_utc)


def _standardised(values: Matrix) -> tuple[Matrix, list[int]]:
    """The columns that vary, with mean 0 and variance 1, and their positions.

    A record's columns are so already, and are not copied, except in a stretch of it and in the
    synthetic case.
    """
    mean = values.sum(axis=0) / max(len(values), 1)
    centred = values if np.allclose(mean, 0, 0, _ROUNDING) else values - mean
    deviation = np.sqrt(np.einsum("ti,ti->i", centred, centred) / max(len(values), 1))
    varying = np.flatnonzero(deviation > _ROUNDING).tolist()
    is_scaled = np.allclose(deviation, 1, 0, _ROUNDING)
    scaled = centred if is_scaled else centred[:, varying] / deviation[varying]
    return scaled, varying


_CURE = "Have it made again, and use it unchanged."


def message_of(
    record: Record, settings: EdgeSettings, budget: PrivacyBudget | None = None
) -> Message:
    """From the record of the site's one process."""
    return with_peaks(site_message(record, settings, budget), record)


def with_reconstruction(message: Message, record: Record) -> Message:
    """For a message that goes into a file. A private one gets none, as no budget covers it."""
    if isinstance(message, InnovationMessage):
        series = message.series
    elif message.epsilon is None:
        series = message.states.T
    else:
        return message
    readings = dict(zip(record.columns, record.values.T, strict=True))
    return replace(message, reconstruction=reconstruction(series, readings))


def readings_of(record: Record) -> dict[str, Vector]:
    """The monitor also watches the columns that were set aside."""
    aside = {name: x for own in record.set_aside.values() for name, x in own.items()}
    return dict(zip(record.columns, record.values.T, strict=True)) | aside


def add_reconstruction(path: Path, innovations: Matrix, readings: Mapping[str, Vector]) -> None:
    """To a diagnosis message's file. It is for the owner, so the server's dataclass lacks it."""
    with opened_archive(path, kind_of(path), _CURE) as (about, arrays):
        watched = {name: readings[name] for name in about["sensors"] if name in readings}
    write_archive(path, about | {"reconstruction": reconstruction(innovations, watched)}, arrays)


def reconstruction_in(path: Path) -> dict[str, float]:
    with opened_archive(path, kind_of(path), _CURE) as (about, _):
        return checked_reconstruction(about) or {}
