"""From evidence to verdicts: which links are detected, which to act on, and what to doubt."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from fedgc.core.arrays import Vector
from fedgc.links.findings import Link
from fedgc.links.server.evidence import Evidence, Pair, Tested

_FIRM_LEVEL = 1e-4
_NEGLIGIBLE = 0.01
# How much stronger another driver of the target must be to account for a link.
_DOMINANT = 1.5
_TOGETHER = 0.5
_TOO_STRONG_TO_MISS = 0.2
_FEW_ROWS = 150


def q_values(p_values: Vector) -> Vector:
    """Benjamini and Hochberg's adjusted p-values."""
    order = np.argsort(p_values)[::-1]
    adjusted = np.empty(len(order))
    ranks = np.arange(len(order), 0, -1)
    adjusted[order] = np.minimum.accumulate(p_values[order] * len(order) / ranks)
    return adjusted


def judged(
    tested: Tested,
    fdr: float,
    offsets: Sequence[str],
    drowned: Sequence[str],
    blind_spots: Mapping[str, Sequence[str]],
) -> dict[Pair, Link]:
    """`offsets` are warnings about clocks, and `drowned` the processes that sent mostly noise."""
    evidence = tested.evidence
    adjusted = q_values(np.array([found.p_value for found in evidence.values()])).tolist()
    q_of = dict(zip(evidence, adjusted, strict=True))
    detected = {pair: found for pair, found in evidence.items() if q_of[pair] < fdr}
    links = {}
    for pair, found in evidence.items():
        if is_detected := pair in detected:
            why_weak = _why_weak(pair, detected)
            doubts = [] if why_weak else [*offsets, *_doubts_of_a_link(pair, found, tested.lags)]
        else:
            why_weak, doubts = "", list(_doubts_of_an_absence(pair, found, tested.rows, drowned))
            doubts += [line for process in pair for line in blind_spots[process]]
        links[pair] = Link(
            source=pair[0],
            target=pair[1],
            status="doubtful" if doubts else "ok",
            warnings=[f"{pair[0]} → {pair[1]}: {doubt}" for doubt in doubts],
            strength=found.strength[0],
            strength_low=found.strength[1],
            strength_high=found.strength[2],
            p_value=found.p_value,
            q_value=q_of[pair],
            detected=is_detected,
            grade="weak" if why_weak else "firm" if is_detected else "",
            why_weak=why_weak,
            lag=found.lag,
            tags=found.tags if is_detected else [],
            source_sensors=found.source_sensors,
            target_sensors=found.target_sensors,
        )
    return links


def _why_weak(pair: Pair, detected: Mapping[Pair, Evidence]) -> str:
    (source, target), found = pair, detected[pair]
    strength = found.strength[0]
    if found.leads is not None:
        # A quiet target reveals a noisy source's true level, and so seems to predict it.
        reverse = detected.get((target, source))
        if reverse and reverse.strength[0] > strength and not found.leads:
            return f"mirror of {target} → {source}"
        rivals = [
            (other.strength[0], driver)
            for (driver, driven), other in detected.items()
            if driven == target
            and other.strength[0] > _DOMINANT * strength
            and ((source, driver) in detected or (driver, source) in detected)
        ]
        if rivals:
            return f"by-product of {max(rivals)[1]} → {target}"
    if strength < _NEGLIGIBLE:
        return "negligible"
    return "borderline" if found.p_value >= _FIRM_LEVEL else ""


def _doubts_of_a_link(pair: Pair, found: Evidence, lags: int) -> Iterator[str]:
    if found.together > _TOGETHER:
        yield (
            "The two also move together within one sample, so something outside may drive both. "
            "If it is recorded, list it under inputs."
        )
    if found.lag == lags > 1:
        yield f"It shows at the longest delay that was searched, {lags}. Raise max_lag."


def _doubts_of_an_absence(
    pair: Pair, found: Evidence, rows: int, drowned: Sequence[str]
) -> Iterator[str]:
    if noisy := [process for process in pair if process in drowned]:
        yield (
            f"The noise that {' and '.join(noisy)} added for privacy outweighs the signal, so "
            "even a strong link may be missed. A larger epsilon adds less."
        )
    elif rows < _FEW_ROWS:
        yield f"{rows} rows can show only a very strong link. A longer record would settle it."
    elif found.strength[2] > _TOO_STRONG_TO_MISS:
        yield (
            f"No link was found, but one as strong as {found.strength[2]:.0%} is not ruled out. "
            "A longer record would settle it."
        )
