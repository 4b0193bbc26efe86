"""The settings of diagnosis."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

from fedgc.core.defaults import default
from fedgc.core.messages import FedGCError

# The model keeps only this top share of the normal scores, and more alarms would be of no use.
HIGHEST_RATE = 0.2


@dataclass(frozen=True, kw_only=True)
class DiagnoseSettings:
    """`reading` has the settings in which the later files differ from the normal ones."""

    false_alarms: float = default("diagnose", "false_alarms")
    accept: Sequence[Sequence[str | int]] = ()
    reading: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not (isinstance(self.false_alarms, Real) and 0 < self.false_alarms <= HIGHEST_RATE):
            raise FedGCError(
                f"false_alarms is {self.false_alarms!r}. Give the share of normal rows that may "
                f"alarm, above 0 and at most {HIGHEST_RATE}, such as 0.005."
            )

    @classmethod
    def of_section(cls, section: Mapping[str, Any], **reading: Any) -> "DiagnoseSettings":
        """From the configuration's `diagnose`, or a command's options, which are named alike."""
        chosen = {key: section.get(key) for key in ("start", "end")} | reading
        own = {key: section[key] for key in ("false_alarms", "accept") if key in section}
        return cls(**own, reading={key: x for key, x in chosen.items() if x is not None})
