"""The covariance recursion in its fast form, which gives every trace. See docs/method.md.

With orthonormal C and ``A = U Σ Zᵀ``, each row of ``Zᵀθ`` and the same row of ``UᵀÂ`` form a system
of their own, ``x = [φ; α]``, of d + q numbers. Its step is a diagonal matrix plus terms along
``[u; 0]`` and ``[0; h]``, so its covariance takes one pass a round and no matrix product.
"""

import numpy as np

from fedgc.arrays import Indices, Matrix, Vector
from fedgc.compiled import compiled
from fedgc.federation.problem import ClientProblem, Parameters, Rates, zero_parameters
from fedgc.uncertainty.sources import Moments, Variances


def propagate(
    problem: ClientProblem,
    rates: Rates,
    variances: Variances,
    checkpoints: Indices,
    start: Parameters | None = None,
) -> Moments:
    """The mean and variances after each number of rounds; the prior mean is zero or `start`."""
    d, p = problem.C.shape
    if not np.allclose(problem.C.T @ problem.C, np.eye(p), atol=1e-9):
        raise ValueError("The fast form needs a C with orthonormal columns.")
    start = start or zero_parameters(problem)
    U, gains, Z_transposed = np.linalg.svd(problem.A)
    first = np.hstack([Z_transposed @ start.theta, U.T @ start.A_hat])
    prior = np.full(first.shape[1], float(variances.server_prior))
    prior[:d] = variances.client_prior
    means, spread = np.empty((len(checkpoints), *first.shape)), np.zeros((len(checkpoints), 1))
    for a, gain in enumerate(gains):
        readout = problem.C @ U[:, a]
        means[:, a], variance = _propagate_state(
            problem.sensors,
            problem.other_states,
            problem.own_states @ (gain * Z_transposed[a]),
            problem.rounds,
            checkpoints,
            readout,
            first[a].copy(),
            np.diag(prior),
            float(variances.data_noise),
            2 * rates.client * gain,
            2 * rates.coupling * gain,
            2.0 * rates.server,
            gain,
            1.0 - 2 * rates.client * rates.client_ridge,
            1.0 - 2 * rates.server * rates.server_ridge,
        )
        spread = spread + variance
    mean = Parameters(Z_transposed.T @ means[:, :, :d], U @ means[:, :, d:])
    return Moments(mean, spread[:, :d], spread[:, d:])


@compiled
def _propagate_state(
    sensors: Matrix,
    other_states: Matrix,
    prediction: Vector,
    rounds: Indices,
    checkpoints: Indices,
    readout: Vector,
    mean: Vector,
    P: Matrix,
    s: float,
    client_step: float,
    coupling_step: float,
    server_step: float,
    gain: float,
    client_decay: float,
    server_decay: float,
) -> tuple[Matrix, Matrix]:
    """One state's recursion. The mean step is ``F̄ = D + X G Xᵀ``, for ``X = [[u, 0], [0, h]]``."""
    n, d = len(mean), sensors.shape[1]
    means, variances = np.empty((len(checkpoints), n)), np.empty((len(checkpoints), n))
    k = (client_step + coupling_step) * gain
    g00, g01, g10, g11 = -k, coupling_step, server_step * gain, -server_step
    decay = np.full(n, server_decay)
    decay[:d] = client_decay - s * k
    u, h, phi, b, u_before = np.zeros(n), np.zeros(n), np.zeros(n), np.zeros(n), np.zeros(n)
    Pu, Ph, along_u, along_h = np.zeros(n), np.zeros(n), np.zeros(n), np.zeros(n)
    for i in range(d):
        b[i] = readout[i]
    done, last_row = 0, -1
    for checkpoint, stop in enumerate(checkpoints):
        for t in rounds[done:stop]:
            # Last round's target is this round's regressor, with the same noise, except at a break.
            carried = s * client_step if t == last_row + 1 else 0.0
            last_row = t
            target = phi_u = phi_phi = phi_b = before_u = theta_trace = alpha_h = 0.0
            for i in range(d):
                u_before[i] = carried * u[i]
                u[i], phi[i] = sensors[t - 1, i], mean[i]
                target += b[i] * sensors[t, i]
                phi_u += phi[i] * u[i]
                phi_phi += phi[i] * phi[i]
                phi_b += phi[i] * b[i]
                before_u += u_before[i] * u[i]
                theta_trace += P[i, i]
            for i in range(d, n):
                h[i] = other_states[t - 1, i - d]
                alpha_h += mean[i] * h[i]
            v = client_step * (target - prediction[t - 1]) + g00 * phi_u + g01 * alpha_h
            server_push = g10 * phi_u + g11 * alpha_h

            uPu = uPh = hPh = 0.0
            for i in range(n):
                with_u = with_h = 0.0
                for j in range(n):
                    with_u += P[i, j] * u[j]
                    with_h += P[i, j] * h[j]
                Pu[i], Ph[i] = with_u, with_h
                uPu += u[i] * with_u
                uPh += u[i] * with_h
                hPh += h[i] * with_h

            # All terms of the form X (2 × 2) Xᵀ; g = X G[:, 0] is how noise in u moves x.
            spread = g00 * g00 * uPu + 2 * g00 * g01 * uPh + g01 * g01 * hPh
            g_weight = s * (phi_phi + theta_trace) + 2 * before_u * phi_b
            m00 = spread + g_weight * g00 * g00 + s * client_step * client_step
            m01 = g00 * g10 * (uPu + g_weight) + (g00 * g11 + g01 * g10) * uPh + g01 * g11 * hPh
            m11 = g10 * g10 * (uPu + g_weight) + 2 * g10 * g11 * uPh + g11 * g11 * hPh
            diagonal = s * (v * v + spread) + s * s * (
                client_step * client_step + k * k * (phi_phi + theta_trace)
            )
            # Now P' = D P D + X Yᵀ + Y Xᵀ + terms within θ, for Y = [along_u, along_h].
            for i in range(n):
                u_before[i] *= decay[i]
                with_g = decay[i] * Pu[i] + v * (s * phi[i] + before_u * b[i]) + phi_b * u_before[i]
                with_h = decay[i] * Ph[i]
                along_u[i] = g00 * with_g + g01 * with_h + 0.5 * (m00 * u[i] + m01 * h[i])
                along_h[i] = g10 * with_g + g11 * with_h + 0.5 * (m01 * u[i] + m11 * h[i])
                mean[i] = decay[i] * mean[i] + v * u[i] + server_push * h[i]
            for i in range(d):
                own_decay, own, of_u, of_h = decay[i], u[i], along_u[i], along_h[i]
                of_b, of_before, of_phi = v * u_before[i], v * b[i], s * s * k * k * phi[i]
                for j in range(n):
                    P[i, j] = (
                        own_decay * decay[j] * P[i, j]
                        + own * along_u[j]
                        + of_u * u[j]
                        + of_h * h[j]
                        + of_b * b[j]
                        + of_before * u_before[j]
                        + of_phi * phi[j]
                    )
                P[i, i] += diagonal
            for i in range(d, n):
                own_decay, own, of_u, of_h = decay[i], h[i], along_u[i], along_h[i]
                for j in range(n):
                    P[i, j] = (
                        own_decay * decay[j] * P[i, j]
                        + own * along_h[j]
                        + of_u * u[j]
                        + of_h * h[j]
                    )
        done = stop
        for i in range(n):
            means[checkpoint, i], variances[checkpoint, i] = mean[i], P[i, i]
    return means, variances
