"""What the test on innovations fitted, for the questions that build on it. It holds rows."""

from dataclasses import dataclass

from fedgc.core.arrays import Indices, Mask
from fedgc.links.server.innovation_test.responses import SeriesTerms, Term
from fedgc.links.server.innovation_test.stacking import Stack
from fedgc.links.server.innovation_test.strength import BlockFit


@dataclass(frozen=True)
class ProcessModel:
    """The regression of one process's `innovations` on the `chosen` terms.

    `sources` has, for each source with a term of real use, masks of the terms given and of its own,
    and its whole gain.
    """

    innovations: Indices
    chosen: list[Term]
    fit: BlockFit
    sources: dict[str, tuple[Mask, Mask, float]]


@dataclass(frozen=True)
class InnovationModel:
    """`step` and `time` label the stack's rows; the latter is in microseconds, or None."""

    stack: Stack
    terms: SeriesTerms
    processes: dict[str, ProcessModel]
    step: Indices
    time: Indices | None
