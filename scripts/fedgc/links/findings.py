"""What the server concludes from the messages. It holds no rows, and nothing that a site kept."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Link:
    """One ordered pair. The numbers are NaN if it is untestable."""

    source: str
    target: str
    strength: float
    strength_low: float
    strength_high: float
    p_value: float
    q_value: float
    detected: bool
    status: str
    lag: int | None
    source_sensors: list[str]
    target_sensors: list[str]
    warnings: list[str]


@dataclass(frozen=True)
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


@dataclass(frozen=True)
class Removed:
    """The functions of time that were taken out of every process."""

    period: int | None
    sinusoid_periods: list[float]
    drift_terms: int
    level_changes: int


@dataclass(frozen=True)
class Findings:
    links: list[Link]
    processes: dict[str, Sender]
    fdr: float
    rows_used: int
    max_lag: int
    interval_seconds: float | None
    warnings: list[str]
    removed: Removed
