"""The steps of identification in order, for all sensors pooled or for each process alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag

from fedgc.core.arrays import Matrix, Vector, block_slices, spectral_radius
from fedgc.core.messages import FedGCError
from fedgc.reading.record import Record
from fedgc.settings import default
from fedgc.study.identification.blocks import Blocks, block_diagonalise
from fedgc.study.identification.model import Model, fit_model
from fedgc.study.identification.order import choose_order
from fedgc.study.identification.subspace import project, visible_states, window_covariance

# A customary horizon. The time grows with its cube.
_MOST_BLOCK_ROWS = 10
# Block rows × sensors, when chosen automatically and at the very most.
_LARGEST_PAST = 1000
_LARGEST_SET_PAST = 4000
# With few, the past would predict the future by chance, and that would pass for states.
_ROWS_PER_REGRESSOR = 20
# It only decides a warning. In trials, HAI's blocks kept about 0.9, and BATADAL's 0.4-0.6.
_LOW_KEPT_SHARE = 0.8


@dataclass(frozen=True)
class IdentificationSettings:
    method: str = default("identification", "method")
    order: int | Mapping[str, int] | None = default("identification", "order")
    max_states: int = default("identification", "max_states")
    block_rows: int | None = default("identification", "block_rows")
    weighting: str = default("identification", "weighting")
    threshold: float = default("identification", "threshold")


@dataclass(frozen=True)
class SubspaceFit:
    """One run of subspace identification: the whole plant's, or one process's."""

    name: str
    block_rows: int
    order: int
    order_rule: str
    singular_values: Vector
    correlations: Vector
    C: Matrix


@dataclass(frozen=True)
class Identification:
    model: Model
    fits: list[SubspaceFit]
    rotated_C: Matrix
    kept_share: float
    unassigned_states: int
    warnings: list[str]


def identify_record(record: Record, settings: IdentificationSettings) -> Identification:
    # One layout in memory, so that the workflow and a notebook round alike.
    segments = replace(record, values=np.ascontiguousarray(record.values)).segments
    return identify(
        segments, dict(zip(record.processes, record.sensor_dims, strict=True)), settings
    )


def identify(
    segments: Sequence[Matrix], sensor_dims: Mapping[str, int], settings: IdentificationSettings
) -> Identification:
    """Fit the reference model to centred segments whose columns are grouped by process."""
    names, dims = list(sensor_dims), list(sensor_dims.values())
    _check_order(settings, names)
    lagged, _ = window_covariance(segments, 2)
    if settings.method == "joint":
        groups = [("all processes", slice(0, sum(dims)), dims)]
    else:
        groups = [(n, s, [d]) for n, s, d in zip(names, block_slices(dims), dims, strict=True)]
    parts: list[Blocks] = []
    fits, unseen = [], []
    for name, columns, group_dims in groups:
        own = [segment[:, columns] for segment in segments]
        fit = _fit_subspace(name, own, len(group_dims), settings)
        most = settings.max_states if settings.order is None else fit.order
        part = block_diagonalise(
            fit.C, lagged[columns, columns], group_dims, settings.threshold, most
        )
        unseen += [names[len(parts) + m] for m in part.unseen]
        fits.append(fit)
        parts.append(part)
    model = fit_model(lagged, [block for part in parts for block in part.blocks], names)
    kept_share = min(float(part.kept_share) for part in parts)
    return Identification(
        model=model,
        fits=fits,
        rotated_C=block_diag(*(part.rotated for part in parts)),
        kept_share=kept_share,
        unassigned_states=sum(part.unassigned for part in parts),
        warnings=_warnings(model, kept_share, unseen),
    )


def _check_order(settings: IdentificationSettings, names: list[str]) -> None:
    order, is_joint = settings.order, settings.method == "joint"
    if isinstance(order, Mapping) and (is_joint or not set(order) <= set(names)):
        raise FedGCError(
            "identification.order: an order for each process needs identification.method: local, "
            f"and names among {', '.join(names)}."
        )
    if isinstance(order, int) and is_joint and order < len(names):
        raise FedGCError(
            f"identification.order is {order}, but each of the {len(names)} processes needs a "
            f"state. Set it to {len(names)} or more, or to auto."
        )


def _fit_subspace(
    name: str, segments: Sequence[Matrix], processes: int, settings: IdentificationSettings
) -> SubspaceFit:
    block_rows = settings.block_rows or _automatic_block_rows(segments)
    if block_rows > (most := _LARGEST_SET_PAST // segments[0].shape[1]):
        raise FedGCError(
            f"identification.block_rows is {block_rows}, which with {segments[0].shape[1]} sensors "
            f"would take gigabytes. Set it to {most} or less, or to auto."
        )
    subspace = project(segments, block_rows, settings.weighting)
    choice = choose_order(segments, subspace.singular_values, processes * settings.max_states)
    wanted = settings.order.get(name) if isinstance(settings.order, Mapping) else settings.order
    if wanted and wanted > subspace.sensors:
        raise FedGCError(
            f"identification.order is {wanted} for {name}, with only {subspace.sensors} usable "
            "sensors. Each state must show in the sensors, so lower the order."
        )
    order = wanted or max(choice.order, processes)
    C = visible_states(subspace, order)
    rule = "set in the configuration" if wanted else choice.rule
    return SubspaceFit(
        name, block_rows, order, rule, subspace.singular_values, choice.correlations, C
    )


def _automatic_block_rows(segments: Sequence[Matrix]) -> int:
    """The longest horizon that leaves enough windows, and matrices that fit a small job."""
    sensors, lengths = segments[0].shape[1], np.array([len(segment) for segment in segments])
    for block_rows in range(min(_MOST_BLOCK_ROWS, _LARGEST_PAST // sensors), 1, -1):
        windows = np.maximum(lengths - 2 * block_rows + 1, 0).sum()
        if windows >= max(_ROWS_PER_REGRESSOR * block_rows * sensors, lengths.sum() / 2):
            return block_rows
    return 1


def _warnings(model: Model, kept_share: float, unseen: list[str]) -> list[str]:
    warnings = [
        f"No identified state shows in {name}, so it got its first principal component. "
        "Raise identification.order, or set identification.method to local."
        for name in unseen
    ]
    if kept_share < _LOW_KEPT_SHARE:
        warnings.append(
            f"The diagonal blocks keep only {kept_share:.0%} of C: the processes share states, so "
            "the reference A is rough. Check the grouping, or set identification.method to local."
        )
    matrices = {f"The block of {name}": model.local(m)[0] for m, name in enumerate(model.processes)}
    for what, A in {"The reference A": model.A, **matrices}.items():
        if (radius := spectral_radius(A)) >= 1:
            warnings.append(
                f"{what} is unstable (spectral radius {radius:.5f}). The record may drift or "
                "include a start-up: leave that stretch out."
            )
    return warnings
