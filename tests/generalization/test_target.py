"""The generalization target, on a small simulated plant and on real HAI rows."""

import numpy as np
import pytest

from fedgc.core.storage import read_json, read_table
from fedgc.studies.coins import triangle_corner
from support.shared_data import HAI_EXTRACT, shared_file
from support.workflow import snakemake

pytestmark = pytest.mark.xdist_group("generalization")
ODD_NAME = r"=$\boiler$"


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("generalization")
    real = {
        "files": [str(shared_file(HAI_EXTRACT))],
        "processes": {ODD_NAME: ["P1_*"], "P3": ["P3_*"]},
    }
    config = {
        "run": ["demo", "real"],
        "datasets": {"real": real},
        "simulation": {"rows": 600},
        "generalization": {"records": 20},
        "plots": {"dpi": 40},
    }
    snakemake(folder, "generalization", config=config, cores=1)
    return folder / "results"


def errors(results, dataset):
    return read_table(results / dataset / "generalization" / "errors.csv", text=("process",))


def test_every_figure_is_drawn(results):
    for folder, names in {
        "demo/generalization": ["errors", "terms"],
        "real/generalization": ["errors", "terms"],
        "generalization": ["errors", "terms", "triangle"],
    }.items():
        for name in names:
            assert (results / folder / f"{name}.png").read_bytes().startswith(b"\x89PNG")
            assert (results / folder / f"{name}.pdf").read_bytes().startswith(b"%PDF")


def test_the_demo_averages_over_new_records_and_overfits_with_more_rounds(results):
    table = errors(results, "demo")
    assert set(table["method"]) == {"independent records"}
    assert set(table["records"]) == {20}
    for _, curves in table.groupby(["process", "training"]):
        by_samples, by_rounds = (curves[curves["sweep"] == s] for s in ("samples", "rounds"))
        assert by_samples["error"].iloc[-1] < by_samples["error"].iloc[0]
        assert by_rounds["error_low"].iloc[-1] > by_rounds["error_high"].iloc[0]


def test_new_records_are_scaled_like_the_one_that_was_read(results):
    table = errors(results, "demo").query("training == 'federated' and samples == 512")
    clients = read_json(results / "demo/generalization/summary.json")["clients"]
    np.testing.assert_allclose(table["test_risk"], [c["test_risk"] for c in clients], rtol=0.2)


def test_a_real_record_gets_estimates_with_intervals(results):
    table = errors(results, "real")
    assert set(table["method"]) == {"blocks of one record"}
    assert list(table["process"].unique()) == [ODD_NAME, "P3"]
    assert ((table["error_low"] < table["error"]) & (table["error"] < table["error_high"])).all()
    first, _ = read_json(results / "real/generalization/summary.json")["sentences"]
    assert first.startswith(ODD_NAME)
    assert "estimate from one record" in first


def test_the_coins_have_the_error_of_gradient_descent_on_a_mean(results):
    table = read_table(results / "generalization" / "errors.csv").query("rounds >= 2")
    pooled = table["samples"] * np.where(table["training"] == "federated", 2, 1)
    unrounded = (
        0.95 * (1 - 0.6 ** table["rounds"]) * 2 * table["bias"] * (1 - table["bias"]) / pooled
    )
    # Each step is rounded to the grid of models.
    np.testing.assert_allclose(table["error"], unrounded, rtol=0.05)
    for form in ("first_form", "second_form"):
        np.testing.assert_allclose(table[form], table["error"], rtol=0, atol=1e-10)


def test_an_apex_is_on_the_circle_only_if_the_identity_holds():
    assert np.hypot(*triangle_corner(25, 9, 16)) == pytest.approx(2.5)
    assert np.hypot(*triangle_corner(25, 9, 20)) > 2.8
