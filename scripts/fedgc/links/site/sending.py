"""A site's work: from its own sensors to its message."""

from dataclasses import replace

import numpy as np

from fedgc.core.arrays import Matrix
from fedgc.core.messages import FedGCError
from fedgc.core.privacy import PrivacyBudget
from fedgc.core.regression import rows_since_break
from fedgc.core.time_axis import SegmentClock
from fedgc.links.message import Message
from fedgc.links.site.glitches import without_glitches
from fedgc.links.site.innovation_message import innovation_message
from fedgc.links.site.input_effect import are_idle
from fedgc.links.site.privacy_charge import longest_reach
from fedgc.links.site.state_message import state_message, with_privacy
from fedgc.reading.record import Record
from fedgc.settings import FEW_SERIES, MOST_SERIES, EdgeSettings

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
