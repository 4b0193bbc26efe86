"""A message of innovations and swings, for a process whose sensors each have a life of their own.

A *swing* is how far a sensor is from its usual level, to either side. It shows the couplings that
no linear term does, such as a pressure drop that goes with the square of a flow.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg.lapack import dpstrf

from fedgc.core.arrays import Indices, Mask, Matrix, Vector
from fedgc.core.regression import REPEATED, rows_since_break
from fedgc.core.time_axis import SegmentClock
from fedgc.links.message import InnovationMessage, Unsent
from fedgc.links.site.input_effect import input_share
from fedgc.links.site.own_past import fit_own_past, innovations
from fedgc.settings import MOST_SERIES

# A reading that its past predicts this closely is a fixed cycle or ramp.
_SMALLEST_INNOVATION = 1e-4
# Three deviations, squared. Unclipped, a few large readings would be all of a swing.
_LARGEST_SWING = 9.0


def innovation_message(
    process: str, names: list[str], sensors: Matrix, inputs: Matrix, clock: SegmentClock, most: int
) -> InnovationMessage:
    """Up to `most` series from standardised `sensors` and `inputs`. Swings get the spare places."""
    depth = rows_since_break(clock.segment)
    errors, deviation = np.empty(sensors.T.shape, dtype=np.float32), np.empty(len(names))
    for part in _related_parts(sensors):
        model = fit_own_past(sensors[:, part], inputs, depth)
        errors[part] = innovations(model, sensors[:, part], inputs, depth)
        deviation[part] = model.deviation
    is_warm, correlation = depth >= model.lags, model.correlation
    if len(correlation) < len(names):
        correlation = (wide := errors.astype(float)) @ wide.T / max(np.count_nonzero(is_warm), 1)
    size = deviation * (deviation > _SMALLEST_INNOVATION) * is_warm.any()
    distinct = _most_distinct(correlation * np.outer(size, size)).tolist()
    sent = distinct[:most]
    series = [errors[sensor].astype(np.float16) for sensor in sent]
    swinging = []
    for sensor in sent:
        if len(series) < most and (swing := _swing(sensors[:, sensor], is_warm)) is not None:
            series.append(swing.astype(np.float16))
            swinging.append(sensor)
    stacked = np.array(series, dtype=np.float16).reshape(len(series), len(depth))
    return InnovationMessage(
        process=process,
        sensors=names,
        series=stacked,
        clock=clock,
        sensor_of=np.array(sent + swinging, dtype=np.int64),
        swings=len(swinging),
        warm_up=model.lags,
        input_share=input_share(sensors, inputs),
        unsent=Unsent(beyond_cap=len(distinct) - len(sent)),
    )


def _related_parts(sensors: Matrix) -> Sequence[Indices | slice]:
    """Sensors predict each other only within a part, so those that move together share one."""
    if sensors.shape[1] <= MOST_SERIES:
        return [slice(None)]
    from scipy.cluster.hierarchy import leaves_list, linkage

    distances = np.maximum(1 - np.abs(sensors.T @ sensors / len(sensors)), 0)
    order = leaves_list(linkage(distances[np.triu_indices(len(distances), 1)], "average"))
    return np.array_split(order, -(-len(order) // MOST_SERIES))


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
    return now / deviation if deviation > _SMALLEST_INNOVATION else None
