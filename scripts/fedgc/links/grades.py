"""Which detected links to act on: at one time scale, across the scales, and beside couplings.

From graded evidence to verdicts, each with what casts doubt on it.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from heapq import heappop, heappush
from itertools import pairwise
from math import inf

import numpy as np

from fedgc.core.arrays import Vector
from fedgc.links.evidence import LinkEvidence, Pair, TimeScale
from fedgc.links.findings import Coupling, Link

# Strict, as p-values on real records are only rough. Tuned on the calibration's records.
FIRM_LEVEL = 1e-4
# A link that only the means show has had more chances, and must be surer.
_COARSE_LEVEL = 1e-5
# On a real plant nearly every pair predicts a little. Tuned on the same records.
_NEGLIGIBLE = 0.01
# How much stronger another driver of the target must be to account for a link.
_DOMINANT = 1.5
MIRROR, _BY_PRODUCT = "mirror of ", "by-product of "


@dataclass(frozen=True)
class Graded:
    """Each pair's evidence at the scale that decides it. `why_weak` is empty for a firm link, and
    lacks a pair that is not detected.
    """

    evidence: dict[Pair, LinkEvidence]
    q_values: dict[Pair, float]
    why_weak: dict[Pair, str]


def q_values(p_values: Vector) -> Vector:
    """Benjamini and Hochberg's adjusted p-values."""
    order = np.argsort(p_values)[::-1]
    adjusted = np.empty(len(order))
    ranks = np.arange(len(order), 0, -1)
    adjusted[order] = np.minimum.accumulate(p_values[order] * len(order) / ranks)
    return adjusted


def graded(scales: Sequence[TimeScale], couplings: Sequence[Coupling], fdr: float) -> Graded:
    """`scales` run from the record's own to the coarsest."""
    pairs, evidence = list(scales[0].evidence), dict(scales[0].evidence)
    why_weak = _at_one_scale(evidence, pairs, fdr).why_weak
    for finer, coarser in pairwise(scales):
        coarse = _at_one_scale(coarser.evidence, pairs, fdr)
        _revise(evidence, why_weak, coarse, finer)
        _add(evidence, why_weak, coarse, len(scales))
    final = _at_one_scale(evidence, pairs, fdr)
    why_weak = {pair: why_weak.get(pair, why) for pair, why in final.why_weak.items()}
    _beside_couplings(evidence, why_weak, couplings)
    return replace(final, why_weak=why_weak)


def _at_one_scale(evidence: dict[Pair, LinkEvidence], pairs: list[Pair], fdr: float) -> Graded:
    p_values = np.array([evidence[pair].p_value if pair in evidence else 1.0 for pair in pairs])
    q_of = dict(zip(pairs, q_values(p_values).tolist(), strict=True))
    detected = {pair: evidence[pair] for pair in pairs if q_of[pair] < fdr}
    return Graded(evidence, q_of, {pair: _why_weak(pair, detected) for pair in detected})


def _why_weak(pair: Pair, detected: Mapping[Pair, LinkEvidence]) -> str:
    (source, target), found = pair, detected[pair]
    strength = found.plain_strength
    if found.leads is not None:
        # A quiet target reveals a noisy source's true level, and so seems to predict it.
        reverse = detected.get((target, source))
        if reverse and reverse.plain_strength > strength and not found.leads:
            return f"{MIRROR}{target} → {source}"
        rivals = [
            (other.plain_strength, driver)
            for (driver, driven), other in detected.items()
            if driven == target
            and other.plain_strength > _DOMINANT * strength
            and ((source, driver) in detected or (driver, source) in detected)
        ]
        if rivals:
            return f"{_BY_PRODUCT}{max(rivals)[1]} → {target}"
    if strength < _NEGLIGIBLE:
        return "negligible"
    return "borderline" if found.p_value >= FIRM_LEVEL else ""


def _revise(
    evidence: dict[Pair, LinkEvidence], why_weak: dict[Pair, str], coarse: Graded, finer: TimeScale
) -> None:
    """What the means say of the links that are detected already."""
    for pair, why in why_weak.items():
        found = evidence[pair]
        if pair not in coarse.why_weak:
            # The way back was too long for the finer scale, which saw only its mirror image.
            path, delay = _quickest(_firm_lags(coarse.evidence, coarse.why_weak), *pair[::-1])
            if not why and found.scale == finer.rows and finer.reach < delay < inf:
                why_weak[pair] = MIRROR + " → ".join(path)
            continue
        means = coarse.evidence[pair]
        is_faint = why == "negligible" and found.p_value < FIRM_LEVEL
        if is_faint and means.plain_strength >= _NEGLIGIBLE:
            evidence[pair] = replace(means, p_value=found.p_value, lag=found.lag, tags=found.tags)
            why_weak[pair] = ""
        is_longer = means.lag > finer.reach and means.plain_strength > found.plain_strength
        if is_longer and not (why_weak[pair] or coarse.why_weak[pair]):
            evidence[pair] = replace(means, p_value=found.p_value)


def _add(
    evidence: dict[Pair, LinkEvidence], why_weak: dict[Pair, str], coarse: Graded, scales: int
) -> None:
    """Links that only the means show. Means blur a path into one step, so a path rules one out."""
    lags = _firm_lags(coarse.evidence, coarse.why_weak)
    for pair in sorted(lags, key=lags.__getitem__):
        means, firm = coarse.evidence[pair], _firm_lags(evidence, why_weak)
        is_joined = _quickest(firm, *pair)[0] or _quickest(firm, *pair[::-1])[0]
        is_explained = why_weak.get(pair, "").startswith((MIRROR, _BY_PRODUCT))
        if means.p_value < _COARSE_LEVEL and not (is_joined or is_explained):
            evidence[pair], why_weak[pair] = replace(means, p_value=means.p_value * scales), ""


def _beside_couplings(
    evidence: Mapping[Pair, LinkEvidence], why_weak: dict[Pair, str], couplings: Sequence[Coupling]
) -> None:
    coupled = dict.fromkeys([pair for x in couplings for pair in ((x.a, x.b), (x.b, x.a))], 1)
    for pair, why in why_weak.items():
        if pair in coupled:
            # Most of the link acts within the sample, and its trace at a lag gives the direction.
            if why and pair[::-1] not in why_weak:
                why_weak[pair] = ""
        elif not why and (path := _quickest(coupled, *pair)[0]) and evidence[pair].lag < len(path):
            why_weak[pair] = f"{_BY_PRODUCT}the couplings {' ~ '.join(path)}"


def _firm_lags(
    evidence: Mapping[Pair, LinkEvidence], why_weak: Mapping[Pair, str]
) -> dict[Pair, int]:
    return {pair: evidence[pair].lag for pair, why in why_weak.items() if not why}


def _quickest(lags: Mapping[Pair, int], start: str, end: str) -> tuple[list[str], float]:
    """The path with the least total lag, by Dijkstra's search. It is empty if there is none."""
    frontier: list[tuple[float, list[str]]] = [(0, [start])]
    seen = set()
    while frontier:
        delay, path = heappop(frontier)
        if path[-1] == end:
            return path, delay
        if path[-1] not in seen:
            seen.add(path[-1])
            for (source, target), lag in lags.items():
                if source == path[-1]:
                    heappush(frontier, (delay + lag, [*path, target]))
    return [], inf


# Round figures that only add warnings. Warning much sooner would bury the verdicts that need one.
_TOGETHER = 0.5
_TOO_STRONG_TO_MISS = 0.2
_NEARLY_ALL = 0.9
_FEW_ROWS = 150


@dataclass(frozen=True, kw_only=True)
class Circumstances:
    """
    Attributes
    ----------
    blind_spots : by process, why a link of it could go unseen
    input_shares : by process, the share of its variance that the inputs explain
    drowned : the processes whose privacy noise outweighs their signal
    coupled : the pairs that move together within one sample, in either order
    reach : the longest delay that was searched
    offsets : warnings about clocks
    """

    blind_spots: Mapping[str, Sequence[str]]
    input_shares: Mapping[str, float]
    drowned: Collection[str] = ()
    coupled: Collection[Pair]
    rows: int
    reach: int
    offsets: Sequence[str]


def judged(graded: Graded, known: Circumstances) -> dict[Pair, Link]:
    links = {}
    for pair, found in graded.evidence.items():
        why_weak, (strength, low, high) = graded.why_weak.get(pair, ""), found.strength()
        if not (is_detected := pair in graded.why_weak):
            doubts = list(_doubts_of_an_absence(pair, high, known))
        elif why_weak:
            doubts = list(_doubts_of_a_weak_link(why_weak))
        else:
            doubts = list(_doubts_of_a_firm_link(found, known))
        doubts += _doubts_from_inputs(pair, known)
        links[pair] = Link(
            source=pair[0],
            target=pair[1],
            status="doubtful" if doubts else "ok",
            warnings=[f"{pair[0]} → {pair[1]}: {doubt}" for doubt in doubts],
            strength=strength,
            strength_low=low,
            strength_high=high,
            p_value=found.p_value,
            q_value=graded.q_values[pair],
            detected=is_detected,
            grade="weak" if why_weak else "firm" if is_detected else "",
            why_weak=why_weak,
            lag=found.lag,
            tags=found.tags if is_detected else [],
            source_sensors=found.source_sensors,
            target_sensors=found.target_sensors,
            method=found.method,
            scale=found.scale,
        )
    return links


def _doubts_of_a_firm_link(found: LinkEvidence, known: Circumstances) -> Iterator[str]:
    yield from known.offsets
    if found.together > _TOGETHER and found.scale == 1:
        yield (
            "The two also move together within one sample, so something outside may drive both. "
            "If it is recorded, list it under inputs."
        )
    if found.lag == known.reach > 1:
        yield f"It shows at the longest delay that was searched, {known.reach}. Raise max_lag."


def _doubts_of_a_weak_link(why_weak: str) -> Iterator[str]:
    if why_weak.startswith(MIRROR):
        yield (
            "True feedback looks the same as a mirror image. The plant's drawings, or a step test, "
            "would settle it."
        )


def _doubts_of_an_absence(pair: Pair, high: float, known: Circumstances) -> Iterator[str]:
    if noisy := [process for process in pair if process in known.drowned]:
        yield (
            f"The noise that {' and '.join(noisy)} added for privacy outweighs the signal, so "
            "even a strong link may be missed. A larger epsilon adds less."
        )
    elif known.rows < _FEW_ROWS:
        yield (
            f"{known.rows} rows can show only a very strong link. A longer record would settle it."
        )
    elif high > _TOO_STRONG_TO_MISS:
        yield (
            f"No link was found, but one as strong as {high:.0%} is not ruled out. "
            "A longer record would settle it."
        )
    if pair in known.coupled or pair[::-1] in known.coupled:
        yield (
            "The two move together within one sample, where a link cannot be seen. Sample faster, "
            "or if something drives both, list it under inputs."
        )
    yield from dict.fromkeys(line for process in pair for line in known.blind_spots[process])


def _doubts_from_inputs(pair: Pair, known: Circumstances) -> Iterator[str]:
    if min(known.input_shares.get(process, 0) for process in pair) > _NEARLY_ALL:
        yield (
            f"The inputs explain over {_NEARLY_ALL:.0%} of what both do, and what is left may "
            "be their doing too. A record in which either also moves on its own would settle it."
        )
