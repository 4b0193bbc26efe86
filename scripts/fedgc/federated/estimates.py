"""Estimate the blocks of A consistently, by errors-in-variables regression (Fuller, 1987).

The docs call this estimator the *consistent step*. Unlike FedGC, it converges to the true block of
a linear plant under process noise, and it gives a confidence region. See docs/convergence.md.

Each client sends the weighted least-squares estimate z of its state from each sample alone. The
error of z is white, and the client sends its covariance once::

    z[t] = N Cᵀ R⁻¹ y[t],        N = (Cᵀ R⁻¹ C)⁻¹

Let x[t] stack all clients' z[t-1], and let N be block-diagonal over the clients. The server fits
one process's row of A by least squares, corrected for the noise in the regressors::

    Â = mean(z[t] x[t]ᵀ) H⁻¹,        H = mean(x[t] x[t]ᵀ) - N

A block's covariance is a sandwich estimate (White, 1980) with lag-1 terms, plus the effect of the
sampling error in N. It gives a Wald test for a link, and a band for the size of the error.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.linalg import block_diag, eigh, khatri_rao
from scipy.special import chdtrc, chdtri

from fedgc.core.arrays import Indices, Mask, Matrix, Vector, rows_with_predecessor
from fedgc.core.compiled import compiled
from fedgc.core.messages import FedGCError
from fedgc.core.regression import whitening_weights
from fedgc.federated.state_space import BlockModel
from fedgc.federated.train import log_spaced_rounds

CONFIDENCE = 0.95
# The level at which a process counts as a driver. It is stricter than the regions' level, since
# one false driver can cost a whole row its regions.
_DRIVER_LEVEL = 0.01

# The values of the column `region`.
REGION_GIVEN = "given"
_REGION_UNRESOLVED = "states within noise"
_REGION_UNIDENTIFIED = "noise not identified"

# A floor on a sensor's noise, relative to the model's. A sensor that seems free of noise would
# otherwise get all the weight.
_SMALLEST_NOISE_SHARE = 0.1
# Along a weaker direction of the noise's equations, sampling error would swamp the solution.
_MIN_EIGENVALUE = 1e-3
# This relative variance is added to R, since a model may give a sensor no noise at all.
_ROUNDING = 1e-12

_CHECKPOINTS = 60
# With fewer rounds per state the fit is almost exact, and its residuals say nothing of its error.
_ROUNDS_PER_STATE = 3
# No real plant is exactly of first order, so a smaller unexplained correlation gets no warning.
_NOTABLE_MEMORY = 0.05
_UNRESOLVED_WARNING = (
    "Some states do not stand above their noise, so the consistent step has no confidence region. "
    "It needs more rounds, fewer states (identification.order), or less privacy noise."
)
# This names no process, so that a run shows it once. On a real plant it holds for nearly all.
_MEMORY_WARNING = (
    "The plant has more memory than the consistent step's model, so take that step's estimates "
    "and bands as rough, and read the links from edges.csv."
)


@dataclass(frozen=True)
class SentStates:
    """All that the server receives. Unlike a Kalman state's error, these states' error is white.

    Attributes
    ----------
    states : (rows, states)
    noise : (states, states), N, the block-diagonal covariance of that error
    noise_covariance : (Σ p², Σ p²), block-diagonal, the sampling covariance of each process's vec N
    identified : (processes,), whether each process's data determine its N
    """

    states: Matrix
    noise: Matrix
    noise_covariance: Matrix
    identified: Mask

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any], model: BlockModel) -> Self:
        """Read stored arrays. Noise without a covariance, such as privacy noise, is exact."""
        size = sum(p**2 for p in model.state_dims)
        everyone = np.ones(len(model.processes), bool)
        covariance = arrays.get("noise_covariance", np.zeros((size, size)))
        identified = arrays.get("identified", everyone)
        return cls(arrays["states"], arrays["noise"], covariance, identified)


@dataclass(frozen=True)
class InstantStates(SentStates):
    """The sent states with their readout, ``z[t] = readout y[t]``, which stays with the clients."""

    readout: Matrix

    def sent(self) -> dict[str, Any]:
        """Return the arrays that go to the server."""
        return {name: value for name, value in vars(self).items() if name != "readout"}


@dataclass(frozen=True)
class SensorNoise:
    """The estimated noise variances of one process's sensors, and whether the data fix them."""

    variances: Vector
    covariance: Matrix  # of the sampling error in `variances`
    identified: bool


@dataclass(frozen=True)
class RowFit:
    """One process's row of A, with its own block, after some number of rounds.

    Attributes
    ----------
    A : (p, states)
    covariances : for each source, the covariance of its block stacked by columns
    resolved : whether the states exceed their noise in every direction
        If they do not, the estimate shrinks towards zero, and there is no confidence region.
    """

    A: Matrix
    covariances: list[Matrix]
    resolved: bool


@dataclass(frozen=True)
class RowHistory:
    """One process's `RowFit` after each number of `rounds`, with its `unbiased_blocks`."""

    rounds: Indices
    fits: list[RowFit]
    unbiased: Mask
    warnings: list[str]

    def to_arrays(self) -> dict[str, Any]:
        """Flatten the history for an npz file."""
        by_source = zip(*(fit.covariances for fit in self.fits), strict=True)
        return {
            "rounds": self.rounds,
            "A": [fit.A for fit in self.fits],
            **{f"covariance_{n}": covariances for n, covariances in enumerate(by_source)},
            "resolved": [fit.resolved for fit in self.fits],
            "unbiased": self.unbiased,
            "warnings": np.array(self.warnings, dtype=str),
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Self:
        """Undo `to_arrays`."""
        by_source = [arrays[f"covariance_{n}"] for n in range(len(arrays["unbiased"]))]
        fits = [
            RowFit(A, covariances, resolved)
            for A, resolved, *covariances in zip(
                arrays["A"], arrays["resolved"], *by_source, strict=True
            )
        ]
        return cls(arrays["rounds"], fits, arrays["unbiased"], arrays["warnings"].tolist())


@dataclass(frozen=True)
class Benchmark:
    """The A that estimates are compared with: the true one, or the identified reference."""

    name: str  # truth, or reference
    A: Matrix  # in the model's basis


def estimate_convergence(
    model: BlockModel,
    values: Matrix,
    segment: Indices,
    max_rounds: int | None = None,
    inputs: Matrix | None = None,
    benchmark: Benchmark | None = None,
) -> tuple[pd.DataFrame, list[str]]:
    """Run the clients and the server, and return the table of ``convergence.csv`` and warnings.

    Parameters
    ----------
    values : (rows, sensors), in the model's units
    segment : (rows,), each row's segment number
    inputs : (rows, states), known inputs that were added to the states
    benchmark : what errors are measured against, by default the model's own A
    """
    sent = instant_states(model, values)
    rounds = rows_with_predecessor(segment)[:max_rounds]
    histories = [fit_process(model, m, sent, rounds, inputs) for m in range(len(model.processes))]
    table = convergence_table(model, benchmark or Benchmark("reference", model.A), histories)
    return table, list(dict.fromkeys(line for history in histories for line in history.warnings))


# The clients


def instant_states(model: BlockModel, values: Matrix) -> InstantStates:
    """Estimate the states from each row of `values` alone, by weighted least squares.

    Each client needs only its own sensors and blocks.
    """
    noises = []
    covariances = []
    identified = []
    readouts = []
    for process, sensors in enumerate(model.sensors):
        _, C, _, R = model.local(process)
        own = values[:, sensors]
        R = R + _ROUNDING * np.mean(own**2) * np.eye(len(R))
        # This is the identity, unless the model says that the sensors' noises are correlated.
        decorrelate = np.sqrt(np.diag(R))[:, None] * np.linalg.inv(np.linalg.cholesky(R))
        C = decorrelate @ C
        found = sensor_noise(C, own @ decorrelate.T, np.diag(R))
        weighted = C.T / found.variances
        noises.append(np.linalg.inv(weighted @ C))
        readout = noises[-1] @ weighted
        into_noise = khatri_rao(readout, readout)
        covariances.append(into_noise @ found.covariance @ into_noise.T)
        identified.append(found.identified)
        readouts.append(readout @ decorrelate)
    readout = block_diag(*readouts)
    return InstantStates(
        states=values @ readout.T,
        noise=block_diag(*noises),
        noise_covariance=block_diag(*covariances),
        identified=np.array(identified),
        readout=readout,
    )


def sensor_noise(C: Matrix, values: Matrix, first_guess: Vector) -> SensorNoise:
    """Estimate each sensor's noise variance r by the method of moments.

    With ``U = I - C C⁺`` and Σ for the sensors' covariance, r solves ``(U ∘ U) r = diag(U Σ U)``.
    The residuals' own variances are too low, since they lack the noise that lies in C's span. With
    few sensors per state the solution is not unique, and the one nearest to `first_guess` is taken.
    """
    outside = np.eye(len(C)) - C @ np.linalg.pinv(C)
    mixing = outside**2
    squares = (values @ outside) ** 2
    # U ∘ U has eigenvalues from 0 to 1, and all are 0 if there are as many states as sensors.
    strengths, directions = np.linalg.eigh(mixing)
    seen = strengths > _MIN_EIGENVALUE
    solve = directions[:, seen] / strengths[seen] @ directions[:, seen].T
    mean = squares.mean(axis=0)
    floor = _SMALLEST_NOISE_SHARE * first_guess
    noise = first_guess + solve @ (mean - mixing @ first_guess)
    squares -= mean
    covariance = solve @ (squares.T @ squares) @ solve / len(values) ** 2
    return SensorNoise(np.maximum(noise, floor), covariance, bool(seen.all()))


# The server


def fit_process(
    model: BlockModel, process: int, sent: SentStates, rounds: Indices, inputs: Matrix | None = None
) -> RowHistory:
    """Fit one process's row of A at log-spaced checkpoints. `rounds` has each round's row t."""
    if not len(rounds):
        raise FedGCError("No two released rows follow each other. Raise training.max_rounds.")
    own = model.states[process]
    targets = sent.states[:, own] if inputs is None else sent.states[:, own] - inputs[:, own]
    checkpoints = log_spaced_rounds(len(rounds), _CHECKPOINTS)
    checkpoints = checkpoints[checkpoints >= min(_ROUNDS_PER_STATE * len(model.A), len(rounds))]
    fits = fit_row(targets, sent, model.states, rounds, checkpoints)
    warnings = []
    # Every row of A has the same regressors, so only the first process gives these warnings.
    if not sent.identified.all() and process == 0:
        warnings.append(_few_sensors_warning(model, sent.identified))
    if not fits[-1].resolved and process == 0:
        warnings.append(_UNRESOLVED_WARNING)
    if unexplained_memory(targets, sent.states, fits[-1].A, rounds) > _NOTABLE_MEMORY:
        warnings.append(_MEMORY_WARNING)
    unbiased = unbiased_blocks(fits[-1], model.states, sent.identified, process)
    return RowHistory(checkpoints, fits, unbiased, warnings)


def fit_row(
    targets: Matrix,
    sent: SentStates,
    blocks: Sequence[slice],
    rounds: Indices,
    checkpoints: Indices,
) -> list[RowFit]:
    """Fit one row of A, with each block's covariance, after each checkpoint's number of rounds.

    Parameters
    ----------
    targets : (rows, p), z, the states of the row's own process
    sent : all states, of which x is row t - 1, and their noise N
    blocks : each process's columns of the states
    rounds : the row t of each round
    """
    x = sent.states[rounds - 1]
    z = targets[rounds]
    noise = sent.noise
    follows = np.diff(rounds, prepend=rounds[0]) == 1
    square = np.zeros_like(noise)
    cross = np.zeros((z.shape[1], len(noise)))
    fits = []
    done = 0
    for stop in checkpoints:
        square += x[done:stop].T @ x[done:stop]
        cross += z[done:stop].T @ x[done:stop]
        inverse, resolved = _inverse_of_signal(square / stop, noise, stop)
        A = cross / stop @ inverse
        residuals = z[:stop] - x[:stop] @ A.T
        centre = inverse @ (cross - A @ square).T / stop
        sandwiches = [
            _long_run_sum(x[:stop] @ inverse[:, own], residuals, centre[own].ravel(), follows)
            for own in blocks
        ]
        covariances = [
            _make_positive(total) / stop**2
            + _covariance_from_noise_error(A, inverse[own], sent, blocks)
            for own, total in zip(blocks, sandwiches, strict=True)
        ]
        fits.append(RowFit(A, covariances, resolved))
        done = stop
    return fits


def unexplained_memory(targets: Matrix, states: Matrix, A: Matrix, rounds: Indices) -> float:
    """Measure how far the plant is from first order with white noise.

    The result is the largest canonical correlation between the residuals and the states two rows
    back, minus what chance would give. Coloured noise or a longer memory raises it above zero.
    """
    rows = rounds[1:][np.diff(rounds) == 1]
    if len(rows) <= len(A.T):
        return 0.0
    residuals = targets[rows] - states[rows - 1] @ A.T
    older = states[rows - 2]
    cross = (
        whitening_weights(residuals.T @ residuals).T
        @ (residuals.T @ older)
        @ whitening_weights(older.T @ older)
    )
    chance = (np.sqrt(A.shape).sum() + 2) / np.sqrt(len(rows))
    return float(np.max(np.linalg.svdvals(cross) - chance, initial=0))


def _inverse_of_signal(moments: Matrix, noise: Matrix, count: int) -> tuple[Matrix, bool]:
    """Return H⁻¹, and whether the states exceed their noise in every direction.

    H's eigenvalues, relative to N, are raised to the largest that pure noise would give in a sample
    of this `count`.
    """
    ratios, directions = eigh(moments, noise)
    # Marchenko and Pastur's upper edge, with a margin for its own scatter.
    floor = (1 + (np.sqrt(len(noise)) + 1) / np.sqrt(count)) ** 2 - 1
    signal = np.maximum(ratios - 1, floor)
    return directions / signal @ directions.T, bool(ratios[0] - 1 > floor)


def _covariance_from_noise_error(
    A: Matrix, inverse: Matrix, sent: SentStates, blocks: Sequence[slice]
) -> Matrix:
    """Return the covariance of ``A δN H⁻¹``, the change of a block under an error δN in N.

    `inverse` holds that block's rows of H⁻¹. N is estimated from the part of the sensors that the
    states leave unexplained, so this error is independent of the sandwich's.
    """
    slopes = np.hstack([np.kron(inverse[:, own], A[:, own]) for own in blocks])
    return slopes @ sent.noise_covariance @ slopes.T


def _make_positive(matrix: Matrix) -> Matrix:
    """Symmetrise a matrix, and replace its eigenvalues by their absolute values.

    In a short sample, the sandwich's lag-1 terms can outweigh its variance.
    """
    values, vectors = np.linalg.eigh((matrix + matrix.T) / 2)
    return vectors * np.abs(values) @ vectors.T


@compiled
def _long_run_sum(weights: Matrix, residuals: Matrix, centre: Vector, follows: Vector) -> Matrix:
    """Sum ``g[t] (g[t] + 2 g[t-1])ᵀ``, where ``g = weights ⊗ residuals - centre`` is the influence.

    A sample's noise enters two rounds, as target and as regressor, so only neighbouring rounds are
    correlated. `follows` marks the rounds whose row comes directly after the previous round's.
    """
    p = residuals.shape[1]
    size = len(centre)
    total = np.zeros((size, size))
    now = np.zeros(size)
    paired = np.zeros(size)
    for t in range(len(residuals)):
        carried = 2.0 if follows[t] else 0.0
        for j in range(weights.shape[1]):
            for a in range(p):
                k = j * p + a
                influence = weights[t, j] * residuals[t, a] - centre[k]
                paired[k] = influence + carried * now[k]
                now[k] = influence
        for i in range(size):
            left = now[i]
            for k in range(size):
                total[i, k] += left * paired[k]
    return total


def _few_sensors_warning(model: BlockModel, identified: Mask) -> str:
    named = ", ".join(
        f"{model.processes[m]} (sensors: {model.sensor_dims[m]}, states: {model.state_dims[m]})"
        for m in np.flatnonzero(~identified).tolist()
    )
    return (
        f"The sensors' noise cannot be told from the states in {named}. So the consistent step may "
        "be biased, and gives no band and no p-value, for links from or into such a process, and "
        "into any that it drives. One state needs 3 sensors that all follow it, and two need 5."
    )


# Tests and confidence regions


def wald_p_value(difference: Matrix, covariance: Matrix) -> float:
    """Return the Wald test's p-value for a block's `difference` from a hypothesised value.

    `covariance` is that of the block stacked by columns. The confidence region holds every value
    whose p-value is above 1 - `CONFIDENCE`.
    """
    stacked = difference.ravel(order="F")
    return float(chdtrc(stacked.size, stacked @ np.linalg.lstsq(covariance, stacked)[0]))


def error_band(covariance: Matrix) -> tuple[float, float]:
    """Return the range that holds the error's Frobenius norm with probability `CONFIDENCE`."""
    trace = np.trace(covariance)
    if not trace:
        return 0.0, 0.0
    # Satterthwaite: a weighted sum of χ² is taken as one χ² of the same mean and variance.
    freedom = trace**2 / np.sum(covariance**2)
    tail = (1 - CONFIDENCE) / 2
    low, high = np.sqrt(trace / freedom * chdtri(freedom, [1 - tail, tail]))
    return float(low), float(high)


def unbiased_blocks(fit: RowFit, blocks: Sequence[slice], identified: Mask, target: int) -> Mask:
    """Mark the sources whose blocks are unaffected by any noise that is not `identified`.

    An error δN in one process's noise moves the row by ``A δN H⁻¹``. If that process drives the
    target, the whole row moves: the other sources absorb what its noisy states fail to explain.
    """
    drives = [
        wald_p_value(fit.A[:, own], covariance) < _DRIVER_LEVEL
        for own, covariance, known in zip(blocks, fit.covariances, identified, strict=True)
        if not known
    ]
    return identified & (identified[target] and not any(drives))


# Tables of errors


def align_truth(model: BlockModel, readout: Matrix, true_A: Matrix, true_C: Matrix) -> Benchmark:
    """Express a simulated plant's A in the basis of the model's states.

    `true_C` maps the true states to the sensors, and `readout` maps those to the model's states.
    """
    change = readout @ true_C
    A = np.zeros_like(model.A)
    for target in model.states:
        for source in model.states:
            seen = change[target, target] @ true_A[target, source]
            A[target, source] = seen @ np.linalg.pinv(change[source, source])
    return Benchmark("truth", A)


def convergence_table(
    model: BlockModel, benchmark: Benchmark, histories: Sequence[RowHistory]
) -> pd.DataFrame:
    """Build the table of ``convergence.csv`` from every process's history, in the model's order."""
    rows = [
        row
        for m, history in enumerate(histories)
        for row in convergence_rows(
            model, benchmark, m, history.rounds, history.fits, history.unbiased
        )
    ]
    return pd.DataFrame(rows).astype({"covered": "boolean"})


def convergence_rows(
    model: BlockModel,
    benchmark: Benchmark,
    process: int,
    checkpoints: Indices,
    fits: list[RowFit],
    unbiased: Mask,
) -> Iterator[dict[str, Any]]:
    """Yield the rows of ``convergence.csv`` whose target is this process."""
    for source, columns in enumerate(model.states):
        if source == process:
            continue
        expected = benchmark.A[model.states[process], columns]
        for done, fit in zip(checkpoints, fits, strict=True):
            block = fit.A[:, columns]
            covariance = fit.covariances[source]
            row = {
                "source": model.processes[source],
                "target": model.processes[process],
                "round": done,
                "error": np.linalg.norm(block - expected),
                "trace_cov": np.trace(covariance),
                "reference_norm": np.linalg.norm(expected),
                "against": benchmark.name,
                "estimate_norm": np.linalg.norm(block),
                **dict.fromkeys(["band_low", "band_high", "p_value", "covered"], np.nan),
                "region": REGION_GIVEN if fit.resolved else _REGION_UNRESOLVED,
            }
            if not unbiased[source]:
                row["region"] = _REGION_UNIDENTIFIED
            elif fit.resolved:
                row["band_low"], row["band_high"] = error_band(covariance)
                row["p_value"] = wald_p_value(block, covariance)
                row["covered"] = float(wald_p_value(block - expected, covariance) > 1 - CONFIDENCE)
            yield row


def fedgc_error_table(
    model: BlockModel, benchmark: Benchmark, histories: Iterable[tuple[Indices, Matrix]]
) -> pd.DataFrame:
    """Tabulate the error of each block that FedGC trained, by round.

    `histories` has each process's checkpoints and its Â at them, in the model's order.
    """
    return pd.DataFrame(
        row
        for process, (checkpoints, A_hats) in enumerate(histories)
        for row in fedgc_error_rows(model, benchmark, process, checkpoints, A_hats)
    )


def fedgc_error_rows(
    model: BlockModel, benchmark: Benchmark, process: int, checkpoints: Indices, A_hats: Matrix
) -> Iterator[dict[str, Any]]:
    """Yield one target's rows of `fedgc_error_table`. `A_hats` is (checkpoints, p, q)."""
    own = model.states[process]
    # Â has no columns for its own process, so zeros are inserted to line it up with A.
    whole = np.insert(A_hats, [own.start] * model.state_dims[process], 0.0, axis=2)
    for source, columns in enumerate(model.states):
        errors = np.linalg.norm((whole - benchmark.A[own])[:, :, columns], axis=(1, 2))
        place = {"source": model.processes[source], "target": model.processes[process]}
        if source != process:
            for done, error in zip(checkpoints, errors, strict=True):
                yield {**place, "round": done, "error": error}
