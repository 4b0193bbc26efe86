"""The three sweeps, from as few runs of the recursion as they need."""

from collections.abc import Sequence
from dataclasses import replace

from fedgc.core.arrays import Indices, Matrix
from fedgc.core.messages import progress
from fedgc.study.training.problem import ClientProblem, MessageNoise, Rates
from fedgc.study.uncertainty.propagation import propagate
from fedgc.study.uncertainty.sources import Moments, Variances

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
