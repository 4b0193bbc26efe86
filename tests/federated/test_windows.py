"""The error that the plots draw: a mean over every round between their points."""

import numpy as np
import pandas as pd
import pytest

from fedgc.federated.covariance import run_sweeps
from fedgc.federated.plots import covariance_sentence, error_sentence, sweep_figure
from fedgc.federated.result import curve_table
from fedgc.federated.train import log_spaced_rounds, reference_row
from support.synthetic import synthetic_study


def curves_at(study, checkpoints):
    tables = []
    for m, (problem, rates) in enumerate(zip(study.problems, study.rates, strict=True)):
        setting = problem, rates, study.levels, study.baseline, checkpoints
        sweeps = run_sweeps(*setting, reference=reference_row(study.model, m))
        tables.append(curve_table(study.model, m, sweeps, study.levels, checkpoints))
    return pd.concat(tables, ignore_index=True)


@pytest.mark.parametrize("sweep", ["data_noise", "server_prior"])
def test_a_drawn_point_is_the_mean_over_all_rounds_since_the_one_before(sweep):
    study = synthetic_study(rows=501, levels=(1e-4, 1.0))
    few, every = (
        curves_at(study, rounds).query(f"sweep == '{sweep}'")
        for rounds in (log_spaced_rounds(500, 40), np.arange(1, 501))
    )
    axes = sweep_figure("error", few, "plant", "truth").axes[1]
    *lines, guide = axes.lines
    link = every[every["reference_norm"] > 0]
    assert guide.get_ydata()[0] == pytest.approx(link["reference_norm"].iloc[0])
    for line, (_, curve) in zip(lines, link.groupby("level"), strict=True):
        ends = line.get_xdata()
        assert len(ends) < 15
        windows = np.split(curve["rms_error"].to_numpy(), ends[:-1])
        np.testing.assert_allclose(line.get_ydata(), [np.sqrt(np.mean(x**2)) for x in windows])


def test_a_large_plants_map_shows_its_absent_links_too():
    curves = curves_at(synthetic_study(rows=101, levels=(1.0,), clients=9), np.array([1, 100]))
    figure = sweep_figure("error", curves.query("sweep == 'data_noise'"), "plant", "truth")
    assert figure.axes[0].images[0].get_array().count() == 9 * 8


def test_the_sentences_say_what_the_curves_do():
    columns = ["source", "target", "level", "round", "trace_cov", "interval_rms_error"]
    rows = [
        (source, target, level, done, trace, error)
        for source, target, errors in (("a", "b", (2, 0.5)), ("b", "a", (0.1, 0.3)))
        for level, traces in ((0.01, (1, 0.002)), (1, (1, 4)))
        for done, trace, error in zip((10, 1000), traces, errors, strict=True)
    ]
    curves = pd.DataFrame(rows, columns=columns).assign(sweep="data_noise")
    curves["reference_norm"] = np.where(curves["source"] == "a", 2, 0.1)
    said = covariance_sentence(curves) + error_sentence(curves, "truth")
    assert "in 2 of the 2 blocks at a data noise of 0.01, and in 0 of the 2" in said
    assert "2.0e-03 and 4.0e+00" in said
    assert "Over rounds 11 to 1,000" in said
    assert "guessing zero in 1 of the 2 blocks. It misses the largest, a → b, by 25%" in said
    curves.loc[curves["source"] == "b", "reference_norm"] = 0
    assert "in 1 of the 1 non-zero blocks" in error_sentence(curves, "truth")
