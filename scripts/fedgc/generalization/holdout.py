"""Estimates with 95% intervals.

Whether each client's predictions hold on stretches of the record that nothing was fitted to.

Identification is repeated in every split, since it overfits far more than θ does.

Independent records of a simulated plant, as its clients would have read and filtered them.

Cutting one record into stretches that are nearly independent of each other.

A client's held-out error in words for the owner of the site.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtrit

from fedgc.core.arrays import Indices, Matrix, Vector, block_slices, spectral_radius
from fedgc.core.messages import FedGCError, progress
from fedgc.federated.identify import IdentificationSettings, identify
from fedgc.federated.kalman import client_states
from fedgc.federated.simulate import LinearPlant, simulate
from fedgc.federated.state_space import Model
from fedgc.federated.train import ClientProblem, Rates, client_problem
from fedgc.generalization.gaussian import alone, check_converged, empirical_risk, trained_mean


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float

    def over(self, unit: float) -> "Estimate":
        return Estimate(self.value / unit, self.low / unit, self.high / unit)

    def columns(self, name: str) -> dict[str, float]:
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}


def mean_estimate(values: Vector) -> Estimate:
    """The mean, with Student's interval."""
    return _student(values.mean(), values.std(ddof=1) / np.sqrt(len(values)), len(values))


def crossed_error(risks: Matrix) -> Estimate:
    """The generalisation error from ``risks[i, j]``, the risk on record j of training on record i.

    Every record is the fresh data of all the others, so its own difficulty cancels. The interval
    is a jackknife over records.
    """
    count, own = len(risks), np.diag(risks)
    fresh = risks.sum() - own.sum()
    fresh_without = fresh - (risks.sum(axis=0) + risks.sum(axis=1) - 2 * own)
    without = (fresh_without / (count - 2) - (own.sum() - own)) / (count - 1)
    error = fresh / (count * (count - 1)) - own.mean()
    return _student(error, np.sqrt((count - 1) * without.var()), count)


def _student(value: float, standard_error: float, count: int) -> Estimate:
    margin = stdtrit(count - 1, 0.975) * standard_error
    return Estimate(float(value), float(value - margin), float(value + margin))


# A risk this far below the sensors' variance is rounding, and a ratio to it means nothing.
_NEGLIGIBLE = 1e-10


@dataclass(frozen=True)
class Fit:
    """A model, and the centre that is taken off the sensors before it sees them."""

    centre: Vector
    model: Model

    def problems(self, values: Matrix, segment: Indices) -> Iterator[ClientProblem]:
        centred = values - self.centre
        states = client_states(self.model, centred, segment)
        for process, sensors in enumerate(self.model.sensors):
            yield client_problem(self.model, process, centred[:, sensors], states, segment)


@dataclass(frozen=True)
class Holdout:
    """Means over the blocks, in squared units of the normalised sensors."""

    train_risk: float
    test_risk: float
    alone_test_risk: float
    variance: float  # of the sensors, summed: the risk of guessing their means
    error: Estimate  # test less train
    block_errors: Vector  # the same for each block
    federation_cost: Estimate  # test risk, federated less alone


def refit(
    values: Matrix,
    rounds: Indices,
    sensor_dims: Mapping[str, int],
    settings: IdentificationSettings,
) -> Fit:
    """Centre and identify from these rounds alone. The scale stays, as the unit of every risk."""
    runs = np.split(rounds, np.flatnonzero(np.diff(rounds) != 1) + 1)
    stretches = [values[run[0] - 1 : run[-1] + 1] for run in runs]
    varies = np.any([(stretch != stretches[0][0]).any(axis=0) for stretch in stretches], axis=0)
    for name, sensors in zip(sensor_dims, block_slices(sensor_dims.values()), strict=True):
        if not varies[sensors].any():
            raise FedGCError(
                f"The sensors of {name} change in only one stretch of the record, and no model "
                "can be fitted without it. Give a longer record."
            )
    centre = np.sum([stretch.sum(axis=0) for stretch in stretches], axis=0) / sum(
        map(len, stretches)
    )
    centred = [stretch - centre for stretch in stretches]
    return Fit(centre, identify(centred, sensor_dims, settings).model)


def held_out_risks(
    values: Matrix,
    segment: Indices,
    splits: Sequence[tuple[Indices, Indices]],
    fit: Callable[[Indices], Fit],
    choose_rates: Callable[[ClientProblem], Rates],
) -> Matrix:
    """Of shape (processes, splits, 3): train risk, test risk, and test risk if trained alone."""
    risks = [
        [
            _risks(replace(problem, rounds=training), testing, choose_rates)
            for problem in fit(training).problems(values, segment)
        ]
        for training, testing in progress(splits, "held-out blocks")
    ]
    return np.swapaxes(risks, 0, 1)


def compare(risks: Matrix, variance: float) -> Holdout:
    """Sum up one process's `held_out_risks`."""
    check_converged(risks, variance)
    train_risk, test_risk, alone_risk = risks.T
    if min(train_risk.mean(), alone_risk.mean()) <= _NEGLIGIBLE * variance:
        raise FedGCError("Its sensors are predicted without error, so there is none to compare.")
    return Holdout(
        train_risk=float(train_risk.mean()),
        test_risk=float(test_risk.mean()),
        alone_test_risk=float(alone_risk.mean()),
        variance=variance,
        error=mean_estimate(test_risk - train_risk),
        block_errors=test_risk - train_risk,
        federation_cost=mean_estimate(test_risk - alone_risk),
    )


def _risks(
    problem: ClientProblem, testing: Indices, choose_rates: Callable[[ClientProblem], Rates]
) -> list[float]:
    rates = choose_rates(problem)
    seen, unseen = empirical_risk(problem, problem.rounds), empirical_risk(problem, testing)
    with np.errstate(invalid="ignore", over="ignore"):
        federated = trained_mean(problem, rates, problem.rounds)
        solitary = trained_mean(problem, alone(rates), problem.rounds)
        return [seen.at(federated), unseen.at(federated), unseen.at(solitary)]


def replica_problems(
    plant: LinearPlant,
    normalise: Callable[[Matrix], Matrix],
    model: Model,
    samples: int,
    records: int,
    rng: np.random.Generator,
) -> dict[str, list[ClientProblem]]:
    """Each process's problem on each new record. The scaling and the model stay as they are."""
    segment = np.zeros(samples + 1, dtype=np.int64)
    problems: dict[str, list[ClientProblem]] = {name: [] for name in model.processes}
    for _ in range(records):
        values = normalise(simulate(plant, samples + 1, rng))
        states = client_states(model, values, segment)
        for m, (name, sensors) in enumerate(zip(model.processes, model.sensors, strict=True)):
            problems[name].append(client_problem(model, m, values[:, sensors], states, segment))
    return problems


# A risk over fewer would be mostly noise. It is also the learning curves' first size.
FEWEST_SAMPLES = 16
# Three time constants, by convention. A longer gap would cost samples for little.
_FORGOTTEN = 0.05


@dataclass(frozen=True)
class Blocking:
    """`folds` equal blocks with `gap` samples between any that train and any that test."""

    folds: int
    gap: int
    gap_is_short: bool


def choose_blocking(A: Matrix, samples: int, folds: int, gap: int | None) -> Blocking:
    """Without a `gap`, wait until A's slowest mode has faded, but at most a quarter of a block."""
    radius = max(spectral_radius(A), _FORGOTTEN)
    memory = math.log(_FORGOTTEN) / math.log(radius) if radius < 1 else math.inf
    chosen = gap or math.ceil(min(memory, max(samples // folds // 4, 1)))
    if samples // folds - chosen < FEWEST_SAMPLES:
        raise FedGCError(
            f"{samples} samples are too few for {folds} blocks of {FEWEST_SAMPLES} with a gap of "
            f"{chosen}. Give a longer record, or lower generalization.folds or generalization.gap."
        )
    return Blocking(folds, chosen, gap_is_short=chosen < memory)


def held_out_splits(rounds: Indices, blocking: Blocking) -> list[tuple[Indices, Indices]]:
    """Each block as the test rows, after the rows that train for it.

    Training starts after the block and wraps round, so that it ends just before the block as it
    would in service. Gradient descent remembers its last samples best.
    """
    length, gap = len(rounds) // blocking.folds, blocking.gap
    return [
        (
            np.concatenate([rounds[start + length + gap :], rounds[: max(start - gap, 0)]]),
            rounds[start : start + length],
        )
        for start in range(0, blocking.folds * length, length)
    ]


def spaced_windows(rounds: Indices, samples: int, gap: int, most: int) -> list[Indices]:
    """As many windows of `samples` as fit `gap` apart, up to `most`, spread over the record."""
    count = min(len(rounds) // (samples + gap), most)
    stride = len(rounds) // count
    return [rounds[start : start + samples] for start in range(0, count * stride, stride)]


# The share by which the error may grow on unseen data while the model is still said to hold.
_TOLERATED = 0.1
_VERDICTS = {
    "holds": "the model holds on data that it was not trained on",
    "worse": "the model does worse on data that it was not trained on",
    "unclear": "this record cannot tell whether the model holds on new data",
}


def verdict(result: Holdout) -> str:
    growth = result.error.over(result.train_risk)
    if growth.high <= _TOLERATED:
        return "holds"
    # One very bad block widens the interval past zero, even when every block is bad.
    is_always_worse = result.block_errors.min() > _TOLERATED * result.train_risk
    return "worse" if growth.low > 0 or is_always_worse else "unclear"


def sentence(process: str, result: Holdout, simulated: bool) -> str:
    explained = 1 - result.test_risk / result.variance
    skill = f"{explained:.0%} of" if explained >= 0.005 else "none of"
    worst = result.block_errors.max() / result.train_risk
    record = "one simulated record" if simulated else "one record"
    return (
        f"{process}: {_VERDICTS[verdict(result)]}. As an estimate from {record}, its squared "
        f"prediction error changes by {_change(result.error.over(result.train_risk))} from "
        f"training to unseen stretches, and by {worst:+.1%} "
        f"on the worst. One step ahead, it predicts {skill} the variance of unseen data. Training "
        "with the others, rather than alone, changes the unseen error by "
        f"{_change(result.federation_cost.over(result.alone_test_risk))}."
    )


def cannot_estimate(process: str, reason: str) -> str:
    return f"{process}: fedgc cannot estimate whether the model holds on new data. {reason}"


def caveats(blocking: Blocking, private: bool) -> list[str]:
    """What the sentences leave out, said once for all processes."""
    scope = (
        f"Each of {blocking.folds} stretches of the record was held out in turn, while the rest "
        "was used to fit and train the model. Conditions that the record does not show are not "
        "covered."
    )
    short_gap = (
        f"The plant's memory is longer than the gap of {blocking.gap} samples around each held-out "
        "stretch, so the intervals may be too narrow. A longer record helps."
    )
    noiseless = (
        "These figures are for training without privacy's clipping and noise. The privately "
        "trained model can do worse, and the privacy budget does not cover these figures."
    )
    applies = {scope: True, short_gap: blocking.gap_is_short, noiseless: private}
    return [text for text, is_needed in applies.items() if is_needed]


def _change(share: Estimate) -> str:
    # An error cannot fall by more than all of itself.
    value, low, high = (f"{x:+.1%}" for x in (share.value, max(share.low, -1), share.high))
    return f"{value} (95% interval {low} to {high})"
