"""The server's work: from the sites' messages to a verdict on every ordered pair."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import permutations

from fedgc.core.messages import FedGCError
from fedgc.core.time_axis import Aligned, align
from fedgc.links.evidence import Pair, Tested, TimeScale
from fedgc.links.findings import Findings, Link, Sender
from fedgc.links.grades import Circumstances, graded, judged
from fedgc.links.granger import coarser_evidence, innovation_evidence, innovation_stack
from fedgc.links.message import InnovationMessage, Message, StateMessage, blind_spots, glitch_notes
from fedgc.links.state_test import state_evidence
from fedgc.links.strength import InnovationModel
from fedgc.settings import EdgeSettings

_NOTHING_TO_TEST = (
    "No sensor of {} varies, but as a fixed cycle or ramp, or as a copy of other columns."
)


def conclude(
    messages: Sequence[Message], settings: EdgeSettings, offsets: Sequence[str] = ()
) -> tuple[Findings, InnovationModel | None]:
    """Test and measure each link, conditional on all other processes. States leave no model.

    `offsets` are warnings about clocks that were lined up before the messages were made.
    """
    names = [message.process for message in messages]
    if len(names) < 2 or len(set(names)) < len(names):
        raise FedGCError(
            f"Links need two or more processes with different names, not {', '.join(names)}."
        )
    # By name, so that the order of the messages cannot settle a tie.
    active = sorted((m for m in messages if m.order), key=lambda message: message.process)
    tested, interval, scales = Tested(), None, list[TimeScale]()
    notes = (line for m in messages for line in (*blind_spots(m), *glitch_notes(m)))
    left_out = list(dict.fromkeys(notes))
    if len(active) > 1:
        aligned = align({message.process: message.clock for message in active})
        (tested, scales), interval = _tested(active, aligned, settings.max_lag), aligned.interval
        offsets = [*offsets, *aligned.offsets]
        left_out += aligned.warnings
    warnings, verdicts = [*offsets, *left_out], {}
    if tested.evidence:
        known = Circumstances(
            blind_spots={m.process: blind_spots(m) for m in messages},
            input_shares={
                m.process: m.input_share for m in messages if isinstance(m, InnovationMessage)
            },
            drowned=[
                m.process for m in messages if isinstance(m, StateMessage) and m.added_variance > 1
            ],
            coupled={(x.a, x.b) for x in tested.couplings},
            rows=tested.rows,
            reach=max(scale.reach for scale in scales),
            offsets=offsets,
        )
        verdicts = judged(graded(scales, tested.couplings, settings.fdr), known)
        if tested.lags < (settings.max_lag or 0):
            warnings.append(f"The record allows delays of up to {known.reach} samples only.")
    silent: dict[str | Pair, str] = {
        m.process: _NOTHING_TO_TEST.format(m.process) for m in messages if not m.order
    }
    tested = replace(tested, obstacles={**tested.obstacles, **silent})
    return Findings(
        links=[verdicts.get(pair) or _untestable(pair, tested) for pair in permutations(names, 2)],
        processes={message.process: _sender(message, tested) for message in messages},
        fdr=settings.fdr,
        rows_used=tested.rows,
        max_lag=tested.lags,
        interval_seconds=interval,
        warnings=warnings,
        removed=tested.removed,
        equations=tested.equations,
        left_out=left_out,
        couplings=tested.couplings,
        reaches={str(scale.rows): scale.reach for scale in scales},
    ), tested.model


def innovation_model(messages: Sequence[Message], max_lag: int | None) -> InnovationModel | None:
    """The model on innovations, whichever test gave the verdicts."""
    active = sorted((m for m in messages if m.order), key=lambda message: message.process)
    if len(active) < 2:
        return None
    aligned = align({message.process: message.clock for message in active})
    return innovation_evidence(*innovation_stack(active, aligned, max_lag), aligned).model


def _tested(
    messages: Sequence[Message], aligned: Aligned, max_lag: int | None
) -> tuple[Tested, list[TimeScale]]:
    """The test on states allows for sensor noise, but only if it knows every process that way."""
    states = [message for message in messages if isinstance(message, StateMessage)]
    if len(states) == len(messages):
        tested = state_evidence(states, aligned, max_lag)
        stack = innovation_stack(messages, aligned, max_lag)[0] if tested.evidence else None
    else:
        stack, tested = innovation_stack(messages, aligned, max_lag)
        tested = innovation_evidence(stack, tested, aligned)
    return tested, [TimeScale(1, tested.lags, tested.evidence), *coarser_evidence(stack, max_lag)]


def _untestable(pair: Pair, tested: Tested) -> Link:
    reasons = [tested.obstacles[key] for key in (*pair, pair) if key in tested.obstacles]
    return Link(*pair, "untestable", list(dict.fromkeys(reasons)))


def _sender(message: Message, tested: Tested) -> Sender:
    name = message.process
    warnings = (
        [tested.obstacles[name]] if name in tested.obstacles else tested.warnings.get(name, [])
    )
    budget = (message.epsilon, message.delta) if isinstance(message, StateMessage) else (None, None)
    return Sender(
        sensors=message.sensors,
        rows=int(message.clock.rows.sum()),
        sent=message.order,
        order=tested.used.get(name, 0),
        noise_identified=name in tested.noise_known,
        warnings=warnings,
        epsilon=budget[0],
        delta=budget[1],
        message_bytes=message.file_bytes,
    )
