"""What the server concludes from the messages. It holds no rows, and nothing that a site kept."""

from dataclasses import dataclass, field
from itertools import permutations
from math import nan

from fedgc.core.arrays import Indices, Matrix, Vector
from fedgc.core.codec import require


@dataclass(frozen=True)
class TagPair:
    """Two sensors that carry a link. `p_value` allows for the search over the link's pairs."""

    source_sensor: str
    target_sensor: str
    lag: int
    strength: float
    p_value: float
    is_linear: bool = True


@dataclass(frozen=True)
class Link:
    """One ordered pair. The numbers are NaN if it is untestable, and `warnings` then says why.

    `grade` is firm, weak, or empty if it is not detected. `why_weak` is a few words. `method` names
    the test, and `scale` counts the rows in each mean that it was given.
    """

    source: str
    target: str
    status: str
    warnings: list[str]
    strength: float = nan
    strength_low: float = nan
    strength_high: float = nan
    p_value: float = nan
    q_value: float = nan
    detected: bool = False
    grade: str = ""
    why_weak: str = ""
    lag: int | None = None
    tags: list[TagPair] = field(default_factory=list)
    source_sensors: list[str] = field(default_factory=list)
    target_sensors: list[str] = field(default_factory=list)
    method: str = ""
    scale: int = 1

    def __post_init__(self) -> None:
        is_share = self.status == "untestable" or 0 <= self.strength <= 1
        require(is_share and self.grade in ("firm", "weak", ""), "a link's verdict is not valid")


@dataclass(frozen=True)
class Coupling:
    """Two processes that move together within one sample, and the sensors that do so most."""

    a: str
    b: str
    a_sensor: str
    b_sensor: str
    correlation: float
    p_value: float


@dataclass(frozen=True)
class Equation:
    """The server's prediction of one process's series from the past of all.

    A term is one series of one process: from its onset to the longest lag, fading by its pole.

    Attributes
    ----------
    processes, series, onsets, poles : (terms,)
    slopes : (terms, predicted series)
    """

    processes: list[str]
    series: Indices
    onsets: Indices
    poles: Vector
    slopes: Matrix


@dataclass(frozen=True, kw_only=True)
class Sender:
    """One process, as the server saw it. `sent` counts its series, and `order` those used."""

    sensors: list[str]
    rows: int
    sent: int
    order: int
    noise_identified: bool
    warnings: list[str]
    epsilon: float | None
    delta: float | None
    message_bytes: int | None = None
    total_bytes: int | None = None

    @property
    def bytes_sent(self) -> int | None:
        """Of all its files. `total_bytes` is None until there are more than the message."""
        return self.message_bytes if self.total_bytes is None else self.total_bytes


@dataclass(frozen=True)
class Removed:
    """The functions of time that were taken out of every process."""

    period: int | None = None
    sinusoid_periods: list[float] = field(default_factory=list)
    drift_terms: int = 0
    level_changes: int = 0


@dataclass(frozen=True, kw_only=True)
class Findings:
    """`left_out` are those of the `warnings` that tell of rows or sensors that were not used.

    `reaches` has the longest delay searched at each scale, which `max_lag` has for single rows.
    An earlier release's model has none, and its `couplings` are None, as are a sealed exchange's.
    """

    links: list[Link]
    processes: dict[str, Sender]
    fdr: float
    rows_used: int
    max_lag: int
    interval_seconds: float | None
    warnings: list[str]
    removed: Removed
    equations: dict[str, Equation]
    left_out: list[str] = field(default_factory=list)
    couplings: list[Coupling] | None = None
    reaches: dict[str, int] = field(default_factory=dict)
    is_sealed: bool = False

    def __post_init__(self) -> None:
        pairs = [(link.source, link.target) for link in self.links]
        is_whole = pairs and pairs == list(permutations(self.processes, 2))
        require(is_whole, "its links are not those of its processes")
        coupled = {(x.a, x.b) for x in self.couplings or ()}
        require(coupled <= set(pairs), "its couplings are not those of its processes")

    @property
    def reach(self) -> int:
        """The longest delay that was searched at any scale."""
        return max([self.max_lag, *self.reaches.values()])

    @property
    def is_private(self) -> bool:
        """If so, nothing that is passed around may come from the record."""
        return any(site.epsilon is not None for site in self.processes.values())
