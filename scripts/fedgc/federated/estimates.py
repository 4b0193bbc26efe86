"""A fitted row of A, and what a block's covariance says: a test, and the error to expect.

What an estimate of A is held against, and the table of its errors.

What a client sends: its state as each sample alone shows it, and once, that state's noise.

The server's fit of one row of A: least squares, corrected for the noise in its regressors.

The whole step: from rows and a model to the table of convergence.csv and its warnings.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.linalg import block_diag, eigh, khatri_rao
from scipy.special import chdtrc, chdtri

from fedgc.core.arrays import Indices, Mask, Matrix, Vector, rows_with_a_past
from fedgc.core.compiled import compiled
from fedgc.core.messages import FedGCError
from fedgc.core.regression import whitening
from fedgc.federated.state_space import Model
from fedgc.federated.train import log_spaced_rounds

CONFIDENCE = 0.95
# Stricter than the regions' level, since one false driver costs a whole row its regions.
_DRIVES = 0.01


@dataclass(frozen=True)
class RowFit:
    """One process's row of A, its own block included, after some number of rounds.

    Attributes
    ----------
    A : (p, all states)
    covariances : for each source, that of its block stacked by columns
    resolved : whether the states stand above their noise in every direction. If they do not,
        the estimate is drawn towards zero, and its covariance is no confidence region.
    """

    A: Matrix
    covariances: list[Matrix]
    resolved: bool


def unbiased_blocks(fit: RowFit, blocks: Sequence[slice], identified: Mask, target: int) -> Mask:
    """For each source, whether its block is clear of all noise that is not `identified`.

    An error δN in one process's noise moves the row by ``A δN H⁻¹``. That is all of the row if
    the process drives the target: what its noisy states fail to explain goes to the others.
    """
    drives = [
        wald_p_value(fit.A[:, own], covariance) < _DRIVES
        for own, covariance, known in zip(blocks, fit.covariances, identified, strict=True)
        if not known
    ]
    return identified & (identified[target] and not any(drives))


def wald_p_value(difference: Matrix, covariance: Matrix) -> float:
    """The chance of so large a `difference` from a block, whose covariance is by columns.

    The confidence region is every block for which this is above 1 - `CONFIDENCE`.
    """
    stacked = difference.ravel(order="F")
    return float(chdtrc(stacked.size, stacked @ np.linalg.lstsq(covariance, stacked)[0]))


def error_band(covariance: Matrix) -> tuple[float, float]:
    """The range that holds the error's Frobenius norm with probability `CONFIDENCE`."""
    if not (trace := np.trace(covariance)):
        return 0.0, 0.0
    # Satterthwaite: a weighted sum of χ² is taken as one χ² of the same mean and variance.
    freedom = trace**2 / np.sum(covariance**2)
    tail = (1 - CONFIDENCE) / 2
    low, high = np.sqrt(trace / freedom * chdtri(freedom, [1 - tail, tail]))
    return float(low), float(high)


GIVEN, _UNRESOLVED_IN_BENCHMARK, _UNIDENTIFIED = (
    "given",
    "states within noise",
    "noise not identified",
)


@dataclass(frozen=True)
class Benchmark:
    name: str  # truth, or reference
    A: Matrix  # in the model's basis


def aligned_truth(true_A: Matrix, change: Matrix, model: Model) -> Benchmark:
    """`change` is block-diagonal, and takes the true states to the model's."""
    A = np.zeros_like(model.A)
    for target in model.states:
        for source in model.states:
            seen = change[target, target] @ true_A[target, source]
            A[target, source] = seen @ np.linalg.pinv(change[source, source])
    return Benchmark("truth", A)


def convergence_rows(
    model: Model,
    benchmark: Benchmark,
    process: int,
    checkpoints: Indices,
    fits: list[RowFit],
    unbiased: Mask,
) -> Iterator[dict[str, Any]]:
    """The rows of convergence.csv whose target is this process, given its `unbiased_blocks`."""
    for source, columns in enumerate(model.states):
        if source == process:
            continue
        right = benchmark.A[model.states[process], columns]
        for done, fit in zip(checkpoints, fits, strict=True):
            block, covariance = fit.A[:, columns], fit.covariances[source]
            row = {
                "source": model.processes[source],
                "target": model.processes[process],
                "round": done,
                "error": np.linalg.norm(block - right),
                "trace_cov": np.trace(covariance),
                "reference_norm": np.linalg.norm(right),
                "against": benchmark.name,
                "estimate_norm": np.linalg.norm(block),
                **dict.fromkeys(["band_low", "band_high", "p_value", "covered"], np.nan),
                "region": GIVEN if fit.resolved else _UNRESOLVED_IN_BENCHMARK,
            }
            if not unbiased[source]:
                row["region"] = _UNIDENTIFIED
            elif fit.resolved:
                row["band_low"], row["band_high"] = error_band(covariance)
                row["p_value"] = wald_p_value(block, covariance)
                row["covered"] = float(wald_p_value(block - right, covariance) > 1 - CONFIDENCE)
            yield row


def fedgc_error_rows(
    model: Model, benchmark: Benchmark, process: int, checkpoints: Indices, A_hats: Matrix
) -> Iterator[dict[str, Any]]:
    """The error of each block of FedGC's row of Â, which has no columns for its own process."""
    own = model.states[process]
    whole = np.insert(A_hats, [own.start] * model.state_dims[process], 0.0, axis=2)
    for source, columns in enumerate(model.states):
        errors = np.linalg.norm((whole - benchmark.A[own])[:, :, columns], axis=(1, 2))
        place = {"source": model.processes[source], "target": model.processes[process]}
        if source != process:
            for done, error in zip(checkpoints, errors, strict=True):
                yield {**place, "round": done, "error": error}


# A sensor that seems free of noise would otherwise get all the weight.
_SMALLEST_NOISE_SHARE = 0.1
# Along a weaker direction of the equations, sampling noise would swamp the solution.
_IDENTIFIED = 1e-3
# A model may say that a sensor has no noise at all.
_ROUNDING = 1e-12


@dataclass(frozen=True)
class SentStates:
    """All that the server has. Unlike a Kalman state's, the error of these states is white.

    Attributes
    ----------
    states : (rows, states)
    noise : (states, states), N, the block-diagonal covariance of that error
    noise_covariance : (Σ p², Σ p²), block-diagonal: how far off each process's vec N may be
    identified : for each process, whether its rows determine its N
    """

    states: Matrix
    noise: Matrix
    noise_covariance: Matrix
    identified: Mask

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any], model: Model) -> Self:
        """Noise that comes without a covariance is known exactly, as that of privacy is."""
        size, everyone = sum(p**2 for p in model.state_dims), np.ones(len(model.processes), bool)
        covariance = arrays.get("noise_covariance", np.zeros((size, size)))
        identified = arrays.get("identified", everyone)
        return cls(arrays["states"], arrays["noise"], covariance, identified)


@dataclass(frozen=True)
class InstantStates(SentStates):
    """``z[t] = readout y[t]``. The block-diagonal readout stays with the clients."""

    readout: Matrix

    def sent(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "readout"}


@dataclass(frozen=True)
class SensorNoise:
    variances: Vector
    covariance: Matrix  # of the sampling error in `variances`
    identified: bool


def instant_states(model: Model, values: Matrix) -> InstantStates:
    """Weighted least squares on each sample. A client needs only its own sensors and blocks."""
    noises, covariances, identified, readouts = [], [], [], []
    for process, sensors in enumerate(model.sensors):
        _, C, _, R = model.local(process)
        own = values[:, sensors]
        R = R + _ROUNDING * np.mean(own**2) * np.eye(len(R))
        # The identity, unless the model says that the sensors' noises are correlated.
        separate = np.sqrt(np.diag(R))[:, None] * np.linalg.inv(np.linalg.cholesky(R))
        C = separate @ C
        found = sensor_noise(C, own @ separate.T, np.diag(R))
        weighted = C.T / found.variances
        noises.append(np.linalg.inv(weighted @ C))
        readout = noises[-1] @ weighted
        into_noise = khatri_rao(readout, readout)
        covariances.append(into_noise @ found.covariance @ into_noise.T)
        identified.append(found.identified)
        readouts.append(readout @ separate)
    readout = block_diag(*readouts)
    return InstantStates(
        states=values @ readout.T,
        noise=block_diag(*noises),
        noise_covariance=block_diag(*covariances),
        identified=np.array(identified),
        readout=readout,
    )


def sensor_noise(C: Matrix, values: Matrix, first_guess: Vector) -> SensorNoise:
    """Each sensor's noise variance r, from ``(U ∘ U) r = diag(U Σ U)`` for ``U = I - C C⁺``.

    The residuals' own variances are too low, since they lack the noise that lies in C's span.
    With few sensors to a state the equations leave r open, and it stays nearest to `first_guess`.
    """
    outside = np.eye(len(C)) - C @ np.linalg.pinv(C)
    mixing, squares = outside**2, (values @ outside) ** 2
    # U ∘ U has eigenvalues from 0 to 1, and all are 0 if there are as many states as sensors.
    strengths, directions = np.linalg.eigh(mixing)
    seen = strengths > _IDENTIFIED
    solve = directions[:, seen] / strengths[seen] @ directions[:, seen].T
    mean, floor = squares.mean(axis=0), _SMALLEST_NOISE_SHARE * first_guess
    noise = first_guess + solve @ (mean - mixing @ first_guess)
    squares -= mean
    covariance = solve @ (squares.T @ squares) @ solve / len(values) ** 2
    return SensorNoise(np.maximum(noise, floor), covariance, bool(seen.all()))


def fit_row(
    targets: Matrix,
    sent: SentStates,
    blocks: Sequence[slice],
    rounds: Indices,
    checkpoints: Indices,
) -> list[RowFit]:
    """``A = mean(z[t] xᵀ) H⁻¹`` with ``H = mean(x xᵀ) - N``, after each number of rounds.

    Parameters
    ----------
    targets : (rows, p), z, the states of the row's own process
    sent : all states, of which x is row t - 1, and their noise N
    blocks : each process's columns of the states
    rounds : the row t of each round
    """
    x, z, noise = sent.states[rounds - 1], targets[rounds], sent.noise
    follows = np.diff(rounds, prepend=rounds[0]) == 1
    square, cross = np.zeros_like(noise), np.zeros((z.shape[1], len(noise)))
    fits, done = [], 0
    for stop in checkpoints:
        square += x[done:stop].T @ x[done:stop]
        cross += z[done:stop].T @ x[done:stop]
        inverse, resolved = _inverse_of_signal(square / stop, noise, stop)
        A = cross / stop @ inverse
        residuals, centre = z[:stop] - x[:stop] @ A.T, inverse @ (cross - A @ square).T / stop
        sandwiches = [
            _long_run_sum(x[:stop] @ inverse[:, own], residuals, centre[own].ravel(), follows)
            for own in blocks
        ]
        covariances = [
            _positive(total) / stop**2 + _from_noise(A, inverse[own], sent, blocks)
            for own, total in zip(blocks, sandwiches, strict=True)
        ]
        fits.append(RowFit(A, covariances, resolved))
        done = stop
    return fits


def unexplained_memory(targets: Matrix, states: Matrix, A: Matrix, rounds: Indices) -> float:
    """The residuals' largest canonical correlation with the states two rows back, less chance's.

    It is zero if the plant has the model's form. Coloured noise or a longer memory raises it.
    """
    rows = rounds[1:][np.diff(rounds) == 1]
    if len(rows) <= len(A.T):
        return 0.0
    residuals, older = targets[rows] - states[rows - 1] @ A.T, states[rows - 2]
    cross = (
        whitening(residuals.T @ residuals).T @ (residuals.T @ older) @ whitening(older.T @ older)
    )
    chance = (np.sqrt(A.shape).sum() + 2) / np.sqrt(len(rows))
    return float(np.max(np.linalg.svdvals(cross) - chance, initial=0))


def _inverse_of_signal(moments: Matrix, noise: Matrix, count: int) -> tuple[Matrix, bool]:
    """H⁻¹, with H held above what sampling alone would leave of pure noise, and if it was above."""
    ratios, directions = eigh(moments, noise)
    # Marchenko and Pastur's upper edge, with a margin for its own scatter.
    floor = (1 + (np.sqrt(len(noise)) + 1) / np.sqrt(count)) ** 2 - 1
    signal = np.maximum(ratios - 1, floor)
    return directions / signal @ directions.T, bool(ratios[0] - 1 > floor)


def _from_noise(A: Matrix, inverse: Matrix, sent: SentStates, blocks: Sequence[slice]) -> Matrix:
    """The covariance of ``A δN H⁻¹``, by which an error in N moves the block of these rows of H⁻¹.

    N comes from what the states leave of the sensors, so its error is apart from the sandwich's.
    """
    slopes = np.hstack([np.kron(inverse[:, own], A[:, own]) for own in blocks])
    return slopes @ sent.noise_covariance @ slopes.T


def _positive(matrix: Matrix) -> Matrix:
    """In a short sample the lag-1 terms can outweigh the variance; the size is what counts."""
    values, vectors = np.linalg.eigh((matrix + matrix.T) / 2)
    return vectors * np.abs(values) @ vectors.T


@compiled
def _long_run_sum(weights: Matrix, residuals: Matrix, centre: Vector, follows: Vector) -> Matrix:
    """``Σ g[t] (g[t] + 2 g[t-1])ᵀ``, for a round's influence ``g = weights ⊗ residuals - centre``.

    A sample's noise is in two rounds, as target and as regressor, so only neighbours correlate.
    """
    p, size = residuals.shape[1], len(centre)
    total, now, paired = np.zeros((size, size)), np.zeros(size), np.zeros(size)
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


_CHECKPOINTS = 60
# With fewer, the fit is all but exact, and its residuals say nothing of its error.
_ROUNDS_PER_STATE = 3
# No real plant is exactly of first order, so a little memory gets no warning.
_NOTABLE_MEMORY = 0.05
_UNRESOLVED = (
    "Some states do not stand above their noise, so the consistent step has no confidence region. "
    "It needs more rounds, fewer states (identification.order), or less privacy noise."
)
# It names no process, so that a run shows it once: on a real plant it holds for nearly all.
_MORE_MEMORY = (
    "The plant has more memory than the consistent step's model, so take that step's estimates "
    "and bands as rough, and read the links from edges.csv."
)


@dataclass(frozen=True)
class Course:
    """One process's row of A after each number of `rounds`. See `unbiased_blocks`."""

    rounds: Indices
    fits: list[RowFit]
    unbiased: Mask
    warnings: list[str]

    def to_arrays(self) -> dict[str, Any]:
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
        by_source = [arrays[f"covariance_{n}"] for n in range(len(arrays["unbiased"]))]
        fits = [
            RowFit(A, covariances, resolved)
            for A, resolved, *covariances in zip(
                arrays["A"], arrays["resolved"], *by_source, strict=True
            )
        ]
        return cls(arrays["rounds"], fits, arrays["unbiased"], arrays["warnings"].tolist())


def convergence(
    model: Model,
    values: Matrix,
    segment: Indices,
    max_rounds: int | None = None,
    inputs: Matrix | None = None,
    benchmark: Benchmark | None = None,
) -> tuple[pd.DataFrame, list[str]]:
    """The table and its warnings, with errors against the model's own A unless told otherwise.

    Parameters
    ----------
    values : (rows, sensors), in the model's units
    segment : the number of each row's unbroken stretch
    inputs : (rows, states), what the clients know to have been added to their states
    """
    sent, rounds = instant_states(model, values), rows_with_a_past(segment)[:max_rounds]
    courses = [fit_process(model, m, sent, rounds, inputs) for m in range(len(model.processes))]
    table = convergence_table(model, benchmark or Benchmark("reference", model.A), courses)
    return table, list(dict.fromkeys(line for course in courses for line in course.warnings))


def fit_process(
    model: Model, process: int, sent: SentStates, rounds: Indices, inputs: Matrix | None = None
) -> Course:
    """The server's work on one row of A. `rounds` has the row t of each round."""
    if not len(rounds):
        raise FedGCError("No two released rows follow each other. Raise training.max_rounds.")
    own = model.states[process]
    targets = sent.states[:, own] if inputs is None else sent.states[:, own] - inputs[:, own]
    checkpoints = log_spaced_rounds(len(rounds), _CHECKPOINTS)
    checkpoints = checkpoints[checkpoints >= min(_ROUNDS_PER_STATE * len(model.A), len(rounds))]
    fits = fit_row(targets, sent, model.states, rounds, checkpoints)
    warnings = []
    # Every row has the same regressors, so the first process speaks for all.
    if not sent.identified.all() and process == 0:
        warnings.append(_too_few_sensors(model, sent.identified))
    if not fits[-1].resolved and process == 0:
        warnings.append(_UNRESOLVED)
    if unexplained_memory(targets, sent.states, fits[-1].A, rounds) > _NOTABLE_MEMORY:
        warnings.append(_MORE_MEMORY)
    unbiased = unbiased_blocks(fits[-1], model.states, sent.identified, process)
    return Course(checkpoints, fits, unbiased, warnings)


def convergence_table(
    model: Model, benchmark: Benchmark, courses: Sequence[Course]
) -> pd.DataFrame:
    """From the course of every process, in the model's order."""
    rows = [
        row
        for m, course in enumerate(courses)
        for row in convergence_rows(
            model, benchmark, m, course.rounds, course.fits, course.unbiased
        )
    ]
    return pd.DataFrame(rows).astype({"covered": "boolean"})


def _too_few_sensors(model: Model, identified: Mask) -> str:
    named = ", ".join(
        f"{model.processes[m]} (sensors: {model.sensor_dims[m]}, states: {model.state_dims[m]})"
        for m in np.flatnonzero(~identified).tolist()
    )
    return (
        f"The sensors' noise cannot be told from the states in {named}. So the consistent step may "
        "be biased, and gives no band and no p-value, for links from or into such a process, and "
        "into any that it drives. One state needs 3 sensors that all follow it, and two need 5."
    )
