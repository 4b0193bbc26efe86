"""Making C block-diagonal: each state goes to the process whose sensors show it most.

Output-only subspace identification, from lagged covariances alone.

Choosing the number of states from how the singular values decay.

The steps of identification in order, for all sensors pooled or for each process alone.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag, null_space

from fedgc.core.arrays import Matrix, Vector, block_slices, column_signs, spectral_radius
from fedgc.core.messages import FedGCError
from fedgc.core.regression import bartlett_test, embedding_moments, whitening
from fedgc.federated.state_space import Model, fit_model
from fedgc.reading.record import Record
from fedgc.settings import default

# About the root of double precision, which is all that a fit to second moments keeps.
_RANK_TOLERANCE = 1e-8


@dataclass(frozen=True)
class Blocks:
    """
    Attributes
    ----------
    blocks : each process's C_mm, with orthonormal columns
    rotated : C in the rotated basis before any entry is zeroed; states of nobody come last
    kept_share : of the assigned states' squared norm in `rotated` that lies in the blocks
    unassigned : how many states went to nobody
    unseen : the processes that no state showed in, which got their first principal component
    """

    blocks: list[Matrix]
    rotated: Matrix
    kept_share: float
    unassigned: int
    unseen: list[int]


def orthonormal_columns(matrix: Matrix) -> Matrix:
    """A basis of the column space, the strongest direction first."""
    directions, strengths, _ = np.linalg.svd(matrix, full_matrices=False)
    basis = directions[:, strengths > _RANK_TOLERANCE * strengths[0]]
    return basis * column_signs(basis)


def block_diagonalise(
    C: Matrix, covariance: Matrix, sensor_dims: Sequence[int], threshold: float, most: int
) -> Blocks:
    """Rotate the states towards the processes, then threshold the L2 norms.

    The basis that subspace identification returns is arbitrary and mixes the processes. So states
    are taken one at a time: the unit direction left in C's column space with the largest norm in
    one process's rows. Every process gets one; further ones need `threshold` of their squared norm
    there, and no process gets over `most`. `covariance` is the sensors'.
    """
    rows = block_slices(sensor_dims)
    remaining = orthonormal_columns(C)
    owned: list[list[Matrix]] = [[] for _ in rows]
    for needed, capacity in ((_RANK_TOLERANCE, 1), (threshold, most)):
        while remaining.shape[1]:
            candidates = [
                (*_strongest_direction(remaining[rows[m]]), m)
                for m in range(len(rows))
                if len(owned[m]) < min(capacity, sensor_dims[m])
            ]
            if not candidates or (best := max(candidates, key=lambda c: c[0]))[0] < needed:
                break
            _, direction, owner = best
            owned[owner].append(remaining @ direction)
            remaining = remaining @ null_space(direction[None])
    blocks, rotated, kept = [], [], 0.0
    for own_rows, states in zip(rows, owned, strict=True):
        own_covariance = covariance[own_rows, own_rows]
        if not states:
            blocks.append(orthonormal_columns(own_covariance)[:, :1])
            continue
        columns = np.column_stack(states)
        blocks.append(_by_variance(orthonormal_columns(columns[own_rows]), own_covariance))
        # The nearest rotation onto the block's basis makes before and after comparable.
        left, _, right = np.linalg.svd(columns[own_rows].T @ blocks[-1], full_matrices=False)
        rotated.append(columns @ left @ right)
        kept += float(np.sum(columns[own_rows] ** 2))
    whole = np.column_stack([*rotated, remaining])
    unseen = [m for m, states in enumerate(owned) if not states]
    return Blocks(blocks, whole, kept / sum(map(len, owned)), remaining.shape[1], unseen)


def _strongest_direction(block: Matrix) -> tuple[float, Matrix]:
    _, strengths, directions = np.linalg.svd(block, full_matrices=False)
    return float(strengths[0] ** 2), directions[0]


def _by_variance(basis: Matrix, covariance: Matrix) -> Matrix:
    """The same span, as uncorrelated states of falling variance: a basis that reruns agree on."""
    ordered = basis @ np.linalg.eigh(basis.T @ covariance @ basis).eigenvectors[:, ::-1]
    return ordered * column_signs(ordered)


@dataclass(frozen=True)
class Subspace:
    """What the past says about the future, before an order is chosen.

    Attributes
    ----------
    covariance : of windows of 2 `block_rows` samples, the past first
    singular_values : of the weighted projection of the future on the past
    state_map : (singular values, block_rows × sensors); its first n rows make n states of a past
    """

    covariance: Matrix
    singular_values: Vector
    state_map: Matrix
    sensors: int


def window_covariance(segments: Sequence[Matrix], length: int) -> tuple[Matrix, int]:
    """The second moments of all windows of `length` samples within a segment, and their number."""
    depth = np.concatenate([np.arange(len(segment)) for segment in segments])
    if not (windows := int(np.count_nonzero(depth >= length - 1))):
        raise FedGCError(
            f"No unbroken stretch of the record has {length} rows. "
            "Lower identification.block_rows, or give a record with fewer gaps."
        )
    values = segments[0] if len(segments) == 1 else np.concatenate(segments)
    return embedding_moments(values, depth, length - 1), windows


def project(segments: Sequence[Matrix], block_rows: int, weighting: str) -> Subspace:
    """Project `block_rows` future samples on as many past ones, weighted as N4SID or as CVA."""
    covariance, _ = window_covariance(segments, 2 * block_rows)
    half = len(covariance) // 2
    white_past = whitening(covariance[:half, :half]).T
    projection = covariance[half:, :half] @ white_past.T
    if weighting == "cva":
        projection = whitening(covariance[half:, half:]).T @ projection
    # Only the large singular values matter, so the quicker eigenproblem is accurate enough.
    squares, directions = np.linalg.eigh(projection.T @ projection)
    singular_values = np.sqrt(np.maximum(squares[::-1], np.finfo(float).eps * squares[-1]))
    state_map = directions[:, ::-1].T @ white_past
    return Subspace(covariance, singular_values, state_map, half // block_rows)


def realise(subspace: Subspace, order: int) -> tuple[Matrix, Matrix]:
    """A and C of the given order, by regression on states that have unit covariance."""
    to_states, d = subspace.state_map[:order], subspace.sensors
    half = to_states.shape[1]
    with_states = subspace.covariance[:, :half] @ to_states.T
    A = to_states @ with_states[d : half + d]
    C = with_states[half : half + d]
    signs = column_signs(C)
    return A * np.outer(signs, signs), C * signs


def visible_states(subspace: Subspace, order: int) -> Matrix:
    """C for the `order` states that predict the sensors best, out of twice as many.

    N4SID ranks states by variance, so sampling noise in a strong process can outrank a weak true
    state of another. The spare states let the true one in, and the whitened C tells them apart.
    """
    _, C = realise(subspace, 2 * order)
    white = whitening(subspace.covariance[: len(C), : len(C)]).T
    C = C @ np.linalg.svd(white @ C, full_matrices=False).Vh[:order].T
    return C * column_signs(C)


# Strict, since a state that is only noise would go to some process and spoil its blocks.
_FALSE_STATE_RATE = 1e-4
# Conventions for a record without a plain floor: what counts as a gap, and how much to keep.
_CLEAR_DROP = 2.0
_ENERGY_SHARE = 0.95


@dataclass(frozen=True)
class OrderChoice:
    order: int
    rule: str
    correlations: Vector


def choose_order(segments: Sequence[Matrix], singular_values: Vector, most: int) -> OrderChoice:
    """Count the singular values above the noise, or take most of their energy if there is no floor.

    The floor is judged on the whitened first block of the Hankel matrix, whose singular values are
    the lag-1 canonical correlations. Their noise is known, and their rank is that of C. Longer lags
    would also count, in a process fitted alone, the states of the processes that drive it.
    """
    covariance, pairs = window_covariance(segments, 2)
    d = len(covariance) // 2
    white = whitening(covariance[d:, d:]).T @ covariance[d:, :d] @ whitening(covariance[:d, :d])
    correlations = np.linalg.svd(white, compute_uv=False)
    count = _count_above_noise(correlations, pairs)
    # In a real plant nearly every sensor has some memory of its own, so nearly all stand out.
    has_floor = count <= len(correlations) / 2 or (
        count < len(correlations) and correlations[count - 1] > _CLEAR_DROP * correlations[count]
    )
    if has_floor and count <= most:
        return OrderChoice(max(count, 1), "singular values above the noise floor", correlations)
    energy = np.cumsum(singular_values**2) / np.sum(singular_values**2)
    order = min(int(np.searchsorted(energy, _ENERGY_SHARE)) + 1, count, most)
    return OrderChoice(order, f"up to {_ENERGY_SHARE:.0%} of the Hankel energy", correlations)


def _count_above_noise(correlations: Vector, pairs: int) -> int:
    """Bartlett's test of all that remain, or the largest of them passing the edge of pure noise."""
    evidence, p_values = bartlett_test(correlations, pairs)
    # Noise reaches 2 √left, and passes it by 2 about as rarely as the first test errs.
    alone = np.sqrt(evidence) > 2 * np.sqrt(np.arange(len(evidence), 0, -1)) + 2
    return int(np.argmin([*((p_values < _FALSE_STATE_RATE) | alone), False]))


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
