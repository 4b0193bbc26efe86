"""All of a data set's clients together, for the studies that span them.

One client's sweeps as a table: each block's variance and error, round by round.

One process's whole share of the study: FedGC's training, and its uncertainty over the sweeps.

FedGC and the consistent step for all processes at once, and the public result.
"""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from html import escape
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from fedgc.core.arrays import Indices, Matrix, block_slices
from fedgc.core.messages import FedGCError, did_you_mean, progress
from fedgc.core.plotting import png_of
from fedgc.core.privacy import PrivacyBudget
from fedgc.federated.covariance import (
    SWEEPS,
    Moments,
    Variances,
    from_known_start,
    propagate,
    run_sweeps,
    share_table,
)
from fedgc.federated.estimates import Benchmark, convergence, fedgc_error_rows
from fedgc.federated.kalman import client_states
from fedgc.federated.plots import (
    QUANTITIES,
    convergence_figure,
    covariance_sentence,
    error_sentence,
    sweep_figure,
)
from fedgc.federated.state_space import Model, StateSpace
from fedgc.federated.train import (
    ClientProblem,
    MessageNoise,
    Parameters,
    Rates,
    check_bounded,
    chosen_rates,
    client_problem,
    fedgc_channels,
    log_spaced_rounds,
    reference_row,
    stable_rates,
    stalling_warnings,
    train,
    train_privately,
)


@dataclass(frozen=True)
class Study:
    """A data set's clients, in the order of the model's processes, and the levels of its sweeps."""

    model: Model
    problems: list[ClientProblem]
    rates: list[Rates]
    levels: list[float]
    baseline: float

    @property
    def rounds(self) -> int:
        return len(self.problems[0].rounds)

    def variances(self, sweep: str, level: float) -> Variances:
        return replace(Variances(self.baseline, self.baseline, self.baseline), **{sweep: level})


def study_of(
    model: Model,
    problems: list[ClientProblem],
    training: Mapping[str, Any],
    uncertainty: Mapping[str, Any],
) -> Study:
    """With the rates of the `training` options. Rates that diverge are an error."""
    levels, baseline = sorted(uncertainty["levels"]), uncertainty["baseline"]
    noisiest, rates = Variances(max(baseline, *levels), baseline, baseline), []
    for problem in problems:
        stable = stable_rates(problem, noisiest.data_noise)
        rates.append(chosen_rates(training, stable))
        if rates[-1] != stable:
            with np.errstate(invalid="ignore", over="ignore"):
                end = propagate(problem, rates[-1], noisiest, np.array([len(problem.rounds)]))
            check_bounded([end.theta_variance, end.A_hat_variance], rates[-1], stable)
    return Study(model, problems, rates, levels, baseline)


def curve_table(
    model: Model,
    process: int,
    sweeps: Mapping[str, Sequence[Moments]],
    levels: Sequence[float],
    checkpoints: Indices,
) -> pd.DataFrame:
    """A row for each source, sweep, level and round. Where source is target, it is θ's trace."""
    target, reference = model.processes[process], reference_row(model, process)
    others = [m for m in range(len(model.processes)) if m != process]
    columns = block_slices(model.state_dims[m] for m in others)
    parts = []
    for sweep, runs in sweeps.items():
        for level, run in zip(levels, runs, strict=True):
            place = {"target": target, "sweep": sweep, "level": level, "round": checkpoints}
            for source, block in zip(others, columns, strict=True):
                trace = run.A_hat_variance[:, block].sum(axis=1)
                error = np.linalg.norm((run.mean.A_hat - reference)[:, :, block], axis=(1, 2))
                measures = {
                    "trace_cov": trace,
                    "error": error,
                    "rms_error": np.sqrt(error**2 + trace),
                    "reference_norm": np.linalg.norm(reference[:, block]),
                }
                if (squares := run.interval_squares) is not None:
                    measures["interval_rms_error"] = np.sqrt(squares[:, block].sum(axis=1))
                parts.append({"source": model.processes[source], **place, **measures})
            parts.append({"source": target, **place, "trace_cov": run.theta_variance.sum(axis=1)})
    return pd.concat(map(pd.DataFrame, parts), ignore_index=True)


def last_blocks(curves: pd.DataFrame) -> pd.DataFrame:
    """The table of blocks.csv, from all clients' curves."""
    is_last = curves["round"] == curves["round"].max()
    blocks = curves[is_last & (curves["source"] != curves["target"])]
    return blocks.drop(columns=["round", "interval_rms_error"]).reset_index(drop=True)


# The tables grow with the square of the processes, so a large plant keeps fewer rounds.
_MOST_CHECKPOINTS, _FEWEST_CHECKPOINTS, _POINTS_PER_SETTING = 200, 30, 12_800


@dataclass(frozen=True)
class ClientTraining:
    """`history` is at the `checkpoints`. Only a private training has `cross_covariances`."""

    rates: Rates
    checkpoints: Indices
    history: Parameters
    cross_covariances: Mapping[str, Any]
    curves: pd.DataFrame
    shares: pd.DataFrame
    warnings: list[str]


def train_client(
    model: Model,
    process: int,
    problem: ClientProblem,
    columns: Sequence[str],
    training: Mapping[str, Any],
    uncertainty: Mapping[str, Any],
    budget: PrivacyBudget | None = None,
) -> ClientTraining:
    """With those two sections of the settings as keywords. `columns` name the client's sensors."""
    levels, baseline = uncertainty["levels"], uncertainty["baseline"]
    stable = stable_rates(problem, max(baseline, *levels))
    rates, is_automatic = chosen_rates(training, stable), training["client_rate"] is None
    warnings = stalling_warnings(problem, model.processes[process], columns) if is_automatic else []

    count = max(_POINTS_PER_SETTING // len(model.processes) ** 2, _FEWEST_CHECKPOINTS)
    checkpoints = log_spaced_rounds(len(problem.rounds), min(count, _MOST_CHECKPOINTS))
    if budget:
        sizes = model.sensor_dims[process], model.state_dims[process]
        channels = fedgc_channels(budget, *sizes, len(problem.rounds))
        private = train_privately(problem, rates, checkpoints, channels)
        trained, messages, shared = private.history, private.messages, private.cross_covariances
    else:
        trained, messages, shared = train(problem, rates, checkpoints), MessageNoise(), {}
    # Strong noise makes the parameters large without any divergence.
    size = 1 + messages.up_variance
    check_bounded([trained.theta / size, trained.A_hat / size], rates, stable)
    setting = problem, rates, levels, baseline, checkpoints, messages
    with np.errstate(invalid="ignore", over="ignore"):
        sweeps = run_sweeps(*setting, reference_row(model, process))
    spreads = [v for run in sweeps["data_noise"] for v in (run.theta_variance, run.A_hat_variance)]
    check_bounded([spread / size for spread in spreads], rates, stable)

    curves = curve_table(model, process, sweeps, levels, checkpoints)
    noise_alone = curve_table(model, process, from_known_start(*setting), levels, checkpoints)
    shares = share_table(curves, noise_alone)
    return ClientTraining(rates, checkpoints, trained, shared, curves, shares, warnings)


_FIGURES = (*QUANTITIES, "convergence")


@dataclass(frozen=True, eq=False, repr=False)
class Training:
    """What `fedgc.train` returns. In a notebook it shows its figures.

    Attributes
    ----------
    blocks : DataFrame
        The table of ``blocks.csv``: FedGC's last round, for each pair, sweep and level.
    curves : DataFrame
        The same by round, for all three sweeps, as in ``figures/curves_<sweep>.csv``.
    convergence : DataFrame
        The table of ``convergence.csv``: the consistent step by round.
    warnings : list of str
        Whatever was left out or is in doubt.
    """

    blocks: pd.DataFrame
    curves: pd.DataFrame
    convergence: pd.DataFrame
    warnings: list[str]
    _name: str = field(kw_only=True)
    _against: str = field(kw_only=True)
    _fedgc_errors: pd.DataFrame = field(kw_only=True)

    def plot(self, kind: str = "covariance", sweep: str = SWEEPS[0]) -> Figure:
        """Draw one of the workflow's figures.

        Parameters
        ----------
        kind : str
            FedGC's ``"covariance"`` or ``"error"``, or the consistent step's ``"convergence"``.
        sweep : str
            For the first two: ``"data_noise"``, ``"client_prior"`` or ``"server_prior"``.

        Returns
        -------
        figure : Figure
            A panel for each block of A, by round. It is not pyplot's, so keep it with ``savefig``.
        """
        for what, given, known in ("figure", kind, _FIGURES), ("sweep", sweep, SWEEPS):
            if given not in known:
                raise FedGCError(
                    f'There is no {what} "{given}".{did_you_mean(str(given), known)} '
                    f"Choose from {', '.join(known)}."
                )
        # The project's style must not stay on for the user's own figures.
        with mpl.rc_context():
            if kind == "convergence":
                return convergence_figure(self.convergence, self._fedgc_errors, self._name)
            return sweep_figure(kind, self._of_sweep(sweep), self._name, self._against)

    def _of_sweep(self, sweep: str) -> pd.DataFrame:
        return self.curves[self.curves["sweep"] == sweep]

    def _sentences(self) -> dict[str, str]:
        curves = self._of_sweep(SWEEPS[0])
        return {
            "covariance": covariance_sentence(curves),
            "error": error_sentence(curves, self._against),
        }

    def __repr__(self) -> str:
        lines = [*self._sentences().values(), *(f"Warning: {line}" for line in self.warnings)]
        return "\n  ".join(["<FedGC's training>", *lines])

    def _repr_html_(self) -> str:
        sentences, parts = self._sentences(), []
        for kind in _FIGURES:
            picture = base64.b64encode(png_of(self.plot(kind))).decode()
            parts.append(f"<p>{escape(sentences.get(kind, ''))}</p>")
            parts.append(f'<img alt="{kind}" src="data:image/png;base64,{picture}">')
        return "".join([*parts, *(f"<p>Warning: {escape(line)}</p>" for line in self.warnings)])


def train_all(
    system: StateSpace,
    values: Matrix,
    segment: Indices,
    settings: Mapping[str, Mapping[str, Any]],
    name: str,
    warnings: list[str],
) -> Training:
    """The workflow's jobs in turn, with its sections training and uncertainty as keywords.

    `values` are in the model's units. `name` is for the figures, and `warnings` are those so far.
    """
    model, max_rounds = system.in_orthonormal_basis(), settings["training"]["max_rounds"]
    benchmark = Benchmark("reference" if system.is_identified else "truth", model.A)
    states = client_states(model, values, segment)
    curves, errors, lines = [], list[dict[str, Any]](), list(warnings)
    for m, columns in enumerate(progress(system.columns.values(), "training", unit="process")):
        problem = client_problem(model, m, values[:, model.sensors[m]], states, segment, max_rounds)
        client = train_client(
            model, m, problem, columns, settings["training"], settings["uncertainty"]
        )
        curves.append(client.curves)
        errors += fedgc_error_rows(model, benchmark, m, client.checkpoints, client.history.A_hat)
        lines += client.warnings
    table = pd.concat(curves, ignore_index=True)
    consistent, doubts = convergence(model, values, segment, max_rounds, benchmark=benchmark)
    return Training(
        last_blocks(table),
        table,
        consistent,
        list(dict.fromkeys([*lines, *doubts])),
        _name=name,
        _against=benchmark.name,
        _fedgc_errors=pd.DataFrame(errors),
    )
