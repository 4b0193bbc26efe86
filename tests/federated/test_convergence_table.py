import numpy as np
import pandas as pd

from fedgc.core.storage import read_arrays
from fedgc.federated.estimates import convergence
from fedgc.federated.state_space import Model
from fedgc.reading.record import load_record
from support.workflow import snakemake


def test_a_simulated_plants_error_is_against_its_truth_in_the_identified_basis(tmp_path):
    plant = {
        "preset": "demo",
        # Reading scales the columns, and here also drops one and changes their order.
        "processes": {"a": ["a_7", "a_*"], "b": ["b_*"]},
        "reading": {"ignore_columns": ["b_2"]},
        "simulation": {"rows": 20_000, "sensor_noise": 1, "links": [["a", "b"]]},
    }
    snakemake(tmp_path, "results/x/convergence.csv", config={"datasets": {"x": plant}})
    table = pd.read_csv(tmp_path / "results/x/convergence.csv")
    assert ",".join(table.columns[:6]) == "source,target,round,error,trace_cov,reference_norm"
    assert set(table["against"]) == {"truth"}
    last = table[table["round"] == 19_999].set_index("source")
    assert last.loc["b", "reference_norm"] == 0
    assert last.loc["a", "error"] < 0.1 * last.loc["a", "reference_norm"]
    assert (last["error"] < 3 * np.sqrt(last["trace_cov"])).all()
    with np.load(tmp_path / "results/x/consistent/b.npz") as fit:
        assert np.isclose(np.trace(fit["covariance_0"][-1]), last.loc["a", "trace_cov"])

    record = load_record(tmp_path / "results/x/record.parquet")
    model = Model.from_arrays(read_arrays(tmp_path / "results/x/model.npz"))
    in_python, _ = convergence(model, record.values, record.segment)
    assert list(in_python) == list(table)
    same = ["round", "trace_cov", "estimate_norm", "band_low", "band_high", "p_value"]
    np.testing.assert_allclose(in_python[same], table[same], rtol=1e-5, atol=1e-100)
