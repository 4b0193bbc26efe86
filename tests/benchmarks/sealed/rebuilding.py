"""How much of the innovations can be rebuilt from the sums. Each attempt gives a lower bound."""

from dataclasses import replace

import numpy as np
from scipy import fft
from scipy.optimize import minimize

from benchmarks.plant_like import batadal, generators, named, tennessee
from benchmarks.sealed.verdicts import monitored
from fedgc.core.regression import lagged_products
from fedgc.exchange.sealing import integer_layers
from fedgc.studies.plants import FAMILIES
from support.sealed import offered
from support.shared_data import known_plant

ROWS = 5000
STEPS = 1000


def sealed_series(processes, keeps_rule=True):
    """Return each site's series with a variance of 1, innovations first, and the plan."""
    messages, _, plan = offered(processes, max_states=8 if keeps_rule else 64)
    if not keeps_rule:
        series = {offer.process: offer.series for offer in plan.offers}
        plan = replace(plan, lags=plan.wanted_lags, series=series)
    layers = {name: integer_layers(message, plan)[0][0] for name, message in messages.items()}
    return {name: x / x.std(axis=1, keepdims=True) for name, x in layers.items()}, plan


def by_the_analyst(series, lags, rng):
    """Search for rows with the same sums, by descent from noise, and correlate them with the truth.

    The sums fix neither the rows' sign nor their shift in time, so the best of those is taken.
    """
    size = fft.next_fast_len(series.shape[1] + lags, real=True)
    wanted = lagged_products(series, lags)

    def misfit(flat):
        guess = flat.reshape(series.shape)
        error = lagged_products(guess, lags) - wanted
        taps, spectra = fft.rfft(error, size, axis=0), fft.rfft(guess, size)
        slope = np.einsum("fij,jf->if", taps + taps.conj().mT, spectra)
        return np.sum(error**2) / 2, fft.irfft(slope, size)[:, : series.shape[1]].ravel()

    start = rng.standard_normal(series.size)
    guess = minimize(misfit, start, jac=True, method="L-BFGS-B", options={"maxiter": STEPS}).x
    guess = guess.reshape(series.shape)
    shifted = fft.irfft(fft.rfft(guess, size) * fft.rfft(series, size).conj(), size)
    return np.abs(shifted).max(axis=1) / np.prod(np.linalg.norm([guess, series], axis=2), axis=0)


def beside_a_spike(sites, lags):
    """Correlate the other sites' rows around the largest spike with their sums with its series.

    If a series were nothing but one spike, those sums would equal the rows.
    """
    owner = max(sites, key=lambda name: np.abs(sites[name]).max())
    which, row = np.unravel_index(np.abs(sites[owner]).argmax(), sites[owner].shape)
    spike, found = np.pad(sites[owner][which], lags), []
    for series in (x for name, own in sites.items() if name != owner for x in own):
        around = np.pad(series, lags)[row : row + 2 * lags + 1]
        sums = np.correlate(np.pad(series, 2 * lags), spike, "valid")
        found.append(abs(np.corrcoef(around, sums)[0, 1]) if np.ptp(around) else 0)
    return found


def by_a_site(sites, plan):
    """Yield each innovation's correlation with its projection on another site's lagged series.

    A site that got hold of the sums could compute that projection from its own rows.
    """
    for name, own in sites.items():
        padded = np.pad(own, [(0, 0), (plan.lags, plan.lags)])
        lagged = np.vstack([padded[:, k:][:, : own.shape[1]] for k in range(2 * plan.lags + 1)])
        others = np.vstack([x[: plan.innovations(n)] for n, x in sites.items() if n != name])
        basis = np.linalg.qr(lagged.T).Q
        yield from np.linalg.norm(others @ basis, axis=1) / np.linalg.norm(others, axis=1)


def rebuilding():
    """Print how well each of the three attempts does on each record."""
    lathe = known_plant("known_links/lathe")[0][0][0]
    records = {
        "Simulated loops": named(FAMILIES["loops"](ROWS, next(generators(1)))[0]),
        "BATADAL (simulated)": batadal(),
        "Tennessee Eastman (simulated)": tennessee(),
        "Tennessee Eastman (simulated), without the rule": tennessee(),
        "Lathe": lathe,
        "HAI": monitored("hai_1"),
        "Gas turbine": monitored("turbine_1"),
    }
    for name, processes in records.items():
        cut = {process: rows[:ROWS] for process, rows in processes.items()}
        sites, plan = sealed_series(cut, keeps_rule="without" not in name)
        attempts = {
            "analyst": by_the_analyst(np.vstack([*sites.values()]), plan.lags, next(generators(1))),
            "beside the largest spike": beside_a_spike(sites, plan.lags),
            "a site with the sums": list(by_a_site(sites, plan)),
        }
        each = (f"{key} {np.median(x):.2f} / {np.max(x):.2f}" for key, x in attempts.items())
        print(f"{name}, median / largest correlation: {'; '.join(each)}", flush=True)
