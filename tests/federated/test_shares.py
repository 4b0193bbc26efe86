import numpy as np
import pandas as pd
import pytest

from fedgc.federated.covariance import Variances, from_known_start, run_sweeps, share_table
from fedgc.federated.cross_covariance import ensemble_moments
from fedgc.federated.plots import share_figure
from fedgc.federated.result import curve_table
from support.synthetic import synthetic_study

CHECKPOINTS = np.array([3, 30, 100])


def shares_of(study, process):
    setting = study.problems[process], study.rates[process], study.levels, study.baseline
    curves = [
        curve_table(study.model, process, run(*setting, CHECKPOINTS), study.levels, CHECKPOINTS)
        for run in (run_sweeps, from_known_start)
    ]
    return share_table(*curves)


@pytest.mark.parametrize(
    ("sweep", "level"), [("data_noise", 1e-4), ("client_prior", 1e-6), ("server_prior", 1e-4)]
)
def test_the_parts_are_those_of_trainings_with_one_kind_of_randomness(sweep, level):
    study = synthetic_study(rows=101, levels=(1e-6, 1e-4))
    shares = shares_of(study, 1).query("sweep == @sweep and level == @level")
    both = study.variances(sweep, level)
    alone = {
        "aleatoric": Variances(both.data_noise, 0, 0),
        "epistemic": Variances(0, both.client_prior, both.server_prior),
    }
    for part, variances in alone.items():
        rng = np.random.default_rng(0)
        runs = ensemble_moments(
            study.problems[1], study.rates[1], variances, CHECKPOINTS, 3000, rng
        )
        for source, variance in (("c1", runs.A_hat_variance), ("c2", runs.theta_variance)):
            ours = shares.loc[shares["source"] == source, part]
            np.testing.assert_allclose(ours, variance.sum(axis=1), rtol=0.1)
    total = shares["aleatoric"] + shares["epistemic"]
    np.testing.assert_allclose(shares["aleatoric_share"] * total, shares["aleatoric"])


@pytest.mark.parametrize(("clients", "panels"), [(2, 4), (7, 2)])
def test_many_processes_are_drawn_summed(clients, panels):
    study = synthetic_study(rows=101, levels=(1e-2,), clients=clients)
    shares = pd.concat(shares_of(study, process) for process in range(clients))
    figure = share_figure(shares, "plant")
    assert len(figure.axes) == panels
    links = shares.query("source != target and sweep == 'data_noise' and round == 100")
    links = links if panels == 2 else links.query("source == 'c2'")
    drawn = figure.axes[0 if panels == 2 else 1].lines[0].get_ydata()[-1]
    assert drawn == pytest.approx(1 / (1 + links["epistemic"].sum() / links["aleatoric"].sum()))
