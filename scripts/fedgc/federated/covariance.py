"""The three variances that FedGC's study sweeps. The Snakefile imports this, so it stays light.

The sources of FedGC's uncertainty, and the moments that they lead to.

The covariance recursion in its fast form, which gives every trace. See docs/method.md.

With orthonormal C and ``A = U Σ Zᵀ``, each row of ``Zᵀθ`` and the same row of ``UᵀÂ`` form a system
of their own, ``x = [φ; α]``, of d + q numbers. Its step is a diagonal matrix plus terms along
``[u; 0]`` and ``[0; h]``, so its covariance takes one pass a round and no matrix product.

How much of each block's variance comes from noise, and how much from the priors.

The covariance is affine in the priors. What is left when they are zero is aleatoric, and the rest,
which a known start would remove, is epistemic.

The three sweeps, from as few runs of the recursion as they need.

Averages over windows of rounds. A training's error jumps about too much to be read by round.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fedgc.core.arrays import Indices, Matrix, Vector
from fedgc.core.compiled import compiled
from fedgc.core.messages import progress
from fedgc.federated.train import ClientProblem, MessageNoise, Parameters, Rates, zero_parameters

SWEEPS = ("data_noise", "client_prior", "server_prior")
SWEEP_NAMES = {sweep: sweep.replace("_", " ") for sweep in SWEEPS}
SWEEP_SYMBOLS = dict(
    zip(SWEEPS, (r"$\Sigma_y$", r"$\Sigma_\theta^0$", r"$\Sigma_A^0$"), strict=True)
)


@dataclass(frozen=True)
class Variances:
    """Of the noise on each sample (Σ_y), and of each entry of the first θ (Σ_θ) and Â (Σ_A)."""

    data_noise: float
    client_prior: float
    server_prior: float


@dataclass(frozen=True)
class Moments:
    """The parameters' distribution at each checkpoint.

    The variances are summed down each column, so a block's trace is a sum over its columns.
    """

    mean: Parameters
    theta_variance: Matrix  # (checkpoints, d)
    A_hat_variance: Matrix  # (checkpoints, q)
    # (p, q, q): at the last checkpoint, the covariance of each row of UᵀÂ, for A = U Σ Zᵀ
    row_covariances: Matrix | None = None
    # (checkpoints, q): E (Â - reference)², averaged over the rounds since the checkpoint before
    interval_squares: Matrix | None = None


# Rows are padded with zeros to whole vector registers, since a loop's remainder runs slowly.
_LANES = 4


def propagate(
    problem: ClientProblem,
    rates: Rates,
    variances: Variances,
    checkpoints: Indices,
    start: Parameters | None = None,
    messages: MessageNoise | None = None,
    reference: Matrix | None = None,
) -> Moments:
    """The mean and variances after each number of rounds; the prior mean is zero or `start`.

    With a `reference` laid out like Â, the result has the squared error between checkpoints too.
    """
    d, p = problem.C.shape
    if not np.allclose(problem.C.T @ problem.C, np.eye(p), atol=1e-9):
        raise ValueError("The fast form needs a C with orthonormal columns.")
    start = start or zero_parameters(problem)
    U, gains, Z_transposed = np.linalg.svd(problem.A)
    first = np.hstack([Z_transposed @ start.theta, U.T @ start.A_hat])
    means, spread = np.empty((len(checkpoints), *first.shape)), np.zeros((len(checkpoints), 1))
    last = np.empty((p, *[problem.other_states.shape[1]] * 2))
    right = U.T @ (np.zeros_like(start.A_hat) if reference is None else reference)
    squares = np.zeros((len(checkpoints), right.shape[1]))
    for a, gain in enumerate(gains):
        means[:, a], variance, last[a], square = _propagate_state(
            problem.sensors,
            problem.other_states,
            problem.own_states @ (gain * Z_transposed[a]),
            problem.rounds,
            checkpoints,
            problem.C @ U[:, a],
            first[a],
            right[a],
            float(variances.data_noise),
            float(variances.client_prior),
            float(variances.server_prior),
            2 * rates.client * gain,
            *rates.decays,
            *_exchange(gain, rates, messages or MessageNoise()),
        )
        spread, squares = spread + variance, squares + square
    mean = Parameters(Z_transposed.T @ means[:, :, :d], U @ means[:, :, d:])
    return Moments(mean, spread[:, :d], spread[:, d:], last, None if reference is None else squares)


def _exchange(gain: float, rates: Rates, messages: MessageNoise) -> tuple[Matrix, Matrix]:
    """How a round pushes φ along u and α along h, for the state with this singular value of A.

    Returns G, the pushes' response to ``[φᵀu, αᵀh]``, and their covariance from noisy messages.
    """
    per_message_down = np.array([-2 * rates.coupling * gain, 0.0])
    per_residual = messages.down_gain * per_message_down + [0.0, 2 * rates.server]
    G = np.outer(per_residual, [gain * messages.up_gain, -1.0])
    G[0, 0] -= 2 * rates.client * gain**2
    from_up = messages.up_variance * gain**2 * np.outer(per_residual, per_residual)
    return G, from_up + messages.down_variance * np.outer(per_message_down, per_message_down)


@compiled
def _propagate_state(
    sensors: Matrix,
    other_states: Matrix,
    prediction: Vector,
    rounds: Indices,
    checkpoints: Indices,
    readout: Vector,
    first: Vector,
    right: Vector,
    s: float,
    client_prior: float,
    server_prior: float,
    client_step: float,
    client_decay: float,
    server_decay: float,
    G: Matrix,
    message_noise: Matrix,
) -> tuple[Matrix, Matrix, Matrix, Matrix]:
    """One state's recursion. The mean step is ``F̄ = D + X G Xᵀ``, for ``X = [[u, 0], [0, h]]``.

    The covariance of x is ``P = [[T, Vᵀ], [V, S]]``. Two parts of T keep their form over the
    rounds, so they stay out of the matrix: ``T = T_rest + isotropic I + b zᵀ + z bᵀ``.
    """
    d, q = sensors.shape[1], other_states.shape[1]
    wide = -(-d // _LANES) * _LANES
    means, variances = np.empty((len(checkpoints), d + q)), np.empty((len(checkpoints), d + q))
    squares = np.zeros((len(checkpoints), q))
    g00, g01, g10, g11 = G[0, 0], G[0, 1], G[1, 0], G[1, 1]
    decay = client_decay + s * g00
    phi, b, z, jitter = np.zeros(wide), np.zeros(wide), np.zeros(wide), np.zeros(wide)
    u_before, u, u_next = np.zeros(wide), np.zeros(wide), np.zeros(wide)
    Tu, Vh, phi_by_u, phi_by_h = np.zeros(wide), np.zeros(wide), np.zeros(wide), np.zeros(wide)
    Vu, Sh, alpha_by_u, alpha_by_h = np.zeros(q), np.zeros(q), np.zeros(q), np.zeros(q)
    alpha, h = np.zeros(q), np.zeros(q)
    T_rest, V, S = np.zeros((d, wide)), np.zeros((q, wide)), np.zeros((q, q))
    isotropic = client_prior
    for i in range(d):
        phi[i], b[i] = first[i], readout[i]
    for i in range(q):
        alpha[i], S[i, i] = first[d + i], server_prior
    done, last_row = 0, -1
    for checkpoint, stop in enumerate(checkpoints):
        for k in range(done, min(stop, len(rounds))):
            t, t_next = rounds[k], rounds[min(k + 1, len(rounds) - 1)]
            # Last round's target is this round's regressor, with the same noise, except at a break.
            carried = s * client_step if t == last_row + 1 else 0.0
            last_row = t
            target = trace = 0.0
            for i in range(d):
                u_before[i] = carried * u[i]
                u[i], u_next[i] = sensors[t - 1, i], sensors[t_next - 1, i]
                target += b[i] * sensors[t, i]
                trace += T_rest[i, i]
            for i in range(q):
                h[i] = other_states[t - 1, i]
            phi_u, phi_b, before_u = _dot(phi, u), _dot(phi, b), _dot(u_before, u)
            alpha_h, z_u, b_u = _dot(alpha, h), _dot(z, u), _dot(b, u)
            phi_square = _dot(phi, phi) + trace + d * isotropic + 2 * _dot(b, z)  # E ‖φ‖²
            v = client_step * (target - prediction[t - 1]) + g00 * phi_u + g01 * alpha_h
            server_push = g10 * phi_u + g11 * alpha_h

            # The last round's update left T_rest u here.
            for i in range(wide):
                Tu[i] += isotropic * u[i] + z_u * b[i] + b_u * z[i]
            _multiply(S, h, Sh)
            _multiply(V, u, Vu)
            _multiply_transposed(V, h, Vh)
            uPu, uPh, hPh = _dot(u, Tu), _dot(h, Vu), _dot(h, Sh)

            # All terms of the form X (2 × 2) Xᵀ; g = X G[:, 0] is how noise in u moves x.
            spread = g00 * g00 * uPu + 2 * g00 * g01 * uPh + g01 * g01 * hPh + message_noise[0, 0]
            g_weight = s * phi_square + 2 * before_u * phi_b
            m00 = spread + g_weight * g00 * g00 + s * client_step * client_step
            m01 = g00 * g10 * (uPu + g_weight) + (g00 * g11 + g01 * g10) * uPh + g01 * g11 * hPh
            m11 = g10 * g10 * (uPu + g_weight) + 2 * g10 * g11 * uPh + g11 * g11 * hPh
            m01, m11 = m01 + message_noise[0, 1], m11 + message_noise[1, 1]
            isotropic = decay * decay * isotropic + s * (v * v + spread)
            isotropic += s * s * (client_step * client_step + g00 * g00 * phi_square)

            # Now P' = D P D + X Yᵀ + Y Xᵀ + terms within T, for Y's columns by_u and by_h.
            for i in range(wide):
                with_g = decay * (Tu[i] + phi_b * u_before[i]) + v * (s * phi[i] + before_u * b[i])
                with_h = decay * Vh[i]
                phi_by_u[i] = g00 * with_g + g01 * with_h + 0.5 * m00 * u[i]
                phi_by_h[i] = g10 * with_g + g11 * with_h + 0.5 * m01 * u[i]
            for i in range(wide):
                z[i] = decay * (decay * z[i] + v * u_before[i])
                jitter[i] = s * g00 * phi[i]
                phi[i] = decay * phi[i] + v * u[i]
            for i in range(q):
                with_g, with_h = server_decay * Vu[i], server_decay * Sh[i]
                alpha_by_u[i] = g00 * with_g + g01 * with_h + 0.5 * m01 * h[i]
                alpha_by_h[i] = g10 * with_g + g11 * with_h + 0.5 * m11 * h[i]
                alpha[i] = server_decay * alpha[i] + server_push * h[i]
            _update_largest(T_rest, decay * decay, u, phi_by_u, jitter, u_next, Tu)
            _update(V, decay * server_decay, h, phi_by_h, alpha_by_u, u)
            _update(S, server_decay * server_decay, h, alpha_by_h, alpha_by_h, h)
            for i in range(q):
                squares[checkpoint, i] += ((alpha[i] - right[i]) ** 2 + S[i, i]) / (stop - done)
        done = stop
        for i in range(d):
            means[checkpoint, i] = phi[i]
            variances[checkpoint, i] = T_rest[i, i] + isotropic + 2 * b[i] * z[i]
        for i in range(q):
            means[checkpoint, d + i], variances[checkpoint, d + i] = alpha[i], S[i, i]
    return means, variances, S, squares


@compiled
def _dot(x: Vector, y: Vector) -> float:
    total = 0.0
    for i in range(len(x)):
        total += x[i] * y[i]
    return total


@compiled
def _multiply(M: Matrix, x: Vector, product: Vector) -> None:
    for i in range(len(M)):
        total = 0.0
        for j in range(len(x)):
            total += M[i, j] * x[j]
        product[i] = total


@compiled
def _multiply_transposed(M: Matrix, x: Vector, product: Vector) -> None:
    for j in range(len(product)):
        product[j] = 0.0
    for i in range(len(x)):
        weight = x[i]
        for j in range(len(product)):
            product[j] += weight * M[i, j]


@compiled
def _update(M: Matrix, decay: float, a: Vector, b: Vector, c: Vector, d: Vector) -> None:
    """``M ← decay M + a bᵀ + c dᵀ``."""
    for i in range(len(M)):
        a_i, c_i = a[i], c[i]
        for j in range(len(b)):
            M[i, j] = decay * M[i, j] + a_i * b[j] + c_i * d[j]


@compiled
def _update_largest(
    M: Matrix, decay: float, a: Vector, b: Vector, c: Vector, x: Vector, product: Vector
) -> None:
    """``M ← decay M + a bᵀ + b aᵀ + c cᵀ``, and in the same pass ``product ← M x``."""
    for i in range(len(M)):
        a_i, b_i, c_i, total = a[i], b[i], c[i], 0.0
        for j in range(len(x)):
            entry = decay * M[i, j] + a_i * b[j] + b_i * a[j] + c_i * c[j]
            M[i, j] = entry
            total += entry * x[j]
        product[i] = total


def from_known_start(
    problem: ClientProblem,
    rates: Rates,
    levels: Sequence[float],
    baseline: float,
    checkpoints: Indices,
    messages: MessageNoise | None = None,
) -> dict[str, list[Moments]]:
    """What `run_sweeps` would give if both priors had no variance."""
    runs = {
        noise: propagate(problem, rates, Variances(noise, 0.0, 0.0), checkpoints, messages=messages)
        for noise in progress(sorted({baseline, *levels}), "shares")
    }
    at_baseline = [runs[baseline]] * len(levels)
    return {
        "data_noise": [runs[level] for level in levels],
        "client_prior": at_baseline,
        "server_prior": at_baseline,
    }


def share_table(curves: pd.DataFrame, known_start_curves: pd.DataFrame) -> pd.DataFrame:
    """Split each trace in two, given the `curve_table` of the sweeps and of `from_known_start`."""
    total = curves["trace_cov"]
    # Once the start is forgotten the two runs differ only by rounding, in either direction.
    aleatoric = known_start_curves["trace_cov"].clip(upper=total)
    return curves[["source", "target", "sweep", "level", "round"]].assign(
        aleatoric=aleatoric, epistemic=total - aleatoric, aleatoric_share=aleatoric / total
    )


_PRIORS = ("client_prior", "server_prior")


def run_sweeps(
    problem: ClientProblem,
    rates: Rates,
    levels: Sequence[float],
    baseline: float,
    checkpoints: Indices,
    messages: MessageNoise | None = None,
    reference: Matrix | None = None,
) -> dict[str, list[Moments]]:
    """The moments at each level of each source, with the other two at `baseline`.

    The covariance is affine in the priors and the mean ignores them, so one more run for each
    prior gives all its levels.
    """
    base = Variances(baseline, baseline, baseline)
    noisy = [replace(base, data_noise=level) for level in levels]
    raised = {prior: replace(base, **{prior: baseline + 1}) for prior in _PRIORS}
    needed = list(dict.fromkeys([base, *noisy, *raised.values()]))
    runs = {
        variances: propagate(problem, rates, variances, checkpoints, None, messages, reference)
        for variances in progress(needed, "sweeps")
    }
    sweeps = {"data_noise": [runs[variances] for variances in noisy]}
    for prior, variances in raised.items():
        sweeps[prior] = [_between(runs[base], runs[variances], x - baseline) for x in levels]
    return sweeps


def _between(low: Moments, high: Moments, share: float) -> Moments:
    affine = {
        name: start + share * (getattr(high, name) - start)
        for name in ("theta_variance", "A_hat_variance", "interval_squares")
        if (start := getattr(low, name)) is not None
    }
    return Moments(low.mean, **affine)


# More would leave each window too few rounds to smooth the curve.
POINTS_PER_DECADE = 4


def window_means(table: pd.DataFrame, columns: Sequence[str]) -> pd.DataFrame:
    """Each curve at a few rounds, even on a log axis: its mean since the round before.

    A row of the table stands for all rounds since the row before it.
    """
    curve = [key for key in ("source", "target", "sweep", "level") if key in table]
    rounds = np.unique(table["round"])
    # Counted back from the end, so that the last window is a whole one.
    window = np.floor(POINTS_PER_DECADE * np.log10(rounds[-1] / rounds))
    ends = pd.Series(rounds).groupby(window).transform("max").to_numpy()
    place = np.searchsorted(rounds, table["round"])
    weights = np.diff(rounds, prepend=0)[place]
    weighted = table[list(columns)].mul(weights, axis=0).assign(weight=weights, round=ends[place])
    sums = weighted.assign(**table[curve]).groupby([*curve, "round"], sort=False).sum()
    return sums[list(columns)].div(sums["weight"], axis=0).reset_index()


def window_errors(curves: pd.DataFrame) -> pd.DataFrame:
    """Each block's `error` as a root mean square over trainings and over a window's rounds."""
    blocks = curves[curves["source"] != curves["target"]]
    squares = blocks.assign(error=blocks["interval_rms_error"] ** 2)
    means = window_means(squares, ["error", "reference_norm"])
    return means.assign(error=np.sqrt(means["error"]))
