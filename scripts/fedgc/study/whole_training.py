"""FedGC and the consistent step for all processes at once, and the public result."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass, field
from html import escape
from typing import Any

import matplotlib as mpl
import pandas as pd
from matplotlib.figure import Figure

from fedgc.core.arrays import Indices, Matrix
from fedgc.core.messages import FedGCError, did_you_mean, progress
from fedgc.core.plotting import png_of
from fedgc.study.consistent.benchmark import Benchmark, fedgc_error_rows
from fedgc.study.consistent.figure import convergence_figure
from fedgc.study.consistent.step import convergence
from fedgc.study.identification.kalman import client_states
from fedgc.study.identification.state_space import StateSpace
from fedgc.study.sweep_names import SWEEPS
from fedgc.study.training.problem import client_problem
from fedgc.study.uncertainty.block_table import last_blocks
from fedgc.study.uncertainty.client_training import train_client
from fedgc.study.uncertainty.sweep_figures import QUANTITIES, sweep_figure
from fedgc.study.uncertainty.wording import covariance_sentence, error_sentence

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
