"""A message of surprises and swings, for a process whose sensors each have a life of their own.

A *swing* is how far a sensor is from its usual level, to either side. It shows the couplings that
no linear term does, such as a pressure drop that goes with the square of a flow.
"""

import numpy as np
from scipy.linalg.lapack import dpstrf

from fedgc.core.arrays import Indices, Matrix, Vector
from fedgc.core.lagged_moments import REPEATED, Mask, rows_since_break
from fedgc.links.message import SegmentClock, SurpriseMessage, Unsent
from fedgc.links.settings import MOST_SERIES
from fedgc.links.site.input_effect import input_share
from fedgc.links.site.own_past import fit_own_past, surprises

# A reading that its past predicts this closely is a fixed cycle or ramp.
_SMALLEST_SURPRISE = 1e-4
_LARGEST_SWING = 9.0


def surprise_message(
    process: str, names: list[str], sensors: Matrix, inputs: Matrix, clock: SegmentClock, most: int
) -> SurpriseMessage:
    """Up to `most` series from standardised `sensors` and `inputs`. Swings get the spare places."""
    depth, modelled = rows_since_break(clock.segment), np.arange(len(names))
    if len(names) > MOST_SERIES:
        modelled = np.sort(_most_distinct(sensors.T @ sensors / len(sensors))[:MOST_SERIES])
        sensors = sensors[:, modelled]
    model = fit_own_past(sensors, inputs, depth)
    is_warm, is_lively = depth >= model.lags, model.deviation > _SMALLEST_SURPRISE
    size = model.deviation * is_lively * is_warm.any()
    distinct = _most_distinct(model.correlation * np.outer(size, size)).tolist()
    sent = distinct[:most]
    errors = surprises(model, sensors, inputs, depth)
    series = [errors[sensor].astype(np.float16) for sensor in sent]
    swinging = []
    for sensor in sent:
        if len(series) < most and (swing := _swing(sensors[:, sensor], is_warm)) is not None:
            series.append(swing.astype(np.float16))
            swinging.append(sensor)
    stacked = np.array(series, dtype=np.float16).reshape(len(series), len(depth))
    return SurpriseMessage(
        process=process,
        sensors=names,
        series=stacked,
        clock=clock,
        sensor_of=modelled[sent + swinging],
        swings=len(swinging),
        warm_up=model.lags,
        input_share=input_share(sensors, inputs),
        unsent=Unsent(beyond_cap=len(names) - len(modelled) + len(distinct) - len(sent)),
    )


def _most_distinct(covariance: Matrix) -> Indices:
    """Each next one has the most variance that those before leave (a pivoted Cholesky factor)."""
    variances = np.diag(covariance)
    _, pivots, rank, _ = dpstrf(covariance + REPEATED * np.diag(variances), tol=0.0)
    return np.array([i for i in pivots[:rank] - 1 if variances[i] > 0], dtype=np.int64)


def _swing(reading: Vector, is_warm: Mask) -> Vector | None:
    """The clipped square, less what its last value predicts. A two-level signal has none."""
    level = reading.astype(np.float32)
    square = level * level
    if np.mean(square * square) - 1 - np.mean(square * level) ** 2 < 1e-3:
        return None
    np.minimum(square, _LARGEST_SWING, out=square)
    square -= square.mean()
    now, before = square * is_warm, np.roll(square, 1) * is_warm
    now -= before * (now @ before / max(before @ before, 1e-12))
    deviation = np.sqrt(now @ now / np.count_nonzero(is_warm))
    return now / deviation if deviation > _SMALLEST_SURPRISE else None
