import json

import numpy as np
import pandas as pd

from support.workflow import snakemake


def test_when_training_fails_the_report_still_gives_the_links_and_says_why(tmp_path):
    config = {"training": {"client_rate": 50}, "plots": {"dpi": 30}, "simulation": {"rows": 2000}}
    stale = tmp_path / "results/demo/figures/shares.png"
    stale.parent.mkdir(parents=True)
    stale.write_bytes(b"stale!")
    assert snakemake(tmp_path, config=config, check=False).status != 0
    assert pd.read_csv(tmp_path / "results/demo/edges.csv")["detected"].sum() >= 2
    page = (tmp_path / "results/demo/report.html").read_text()
    assert "boiler drives turbine" in page
    assert "lacks FedGC&#39;s training" in page
    assert "training.client_rate" in page
    assert page.count("data:image/png;base64,iVBOR") == 2
    assert "c3RhbGUh" not in page
    assert "write_report" in snakemake(tmp_path, "--dry-run", config=config).rules


def test_1500_hourly_exports_are_read(tmp_path):
    folder = tmp_path / "exports from the historian of the north plant"
    folder.mkdir()
    times = pd.date_range("2024-01-01", periods=1500 * 4, freq="15min")
    values = np.random.default_rng(0).random((len(times), 2))
    lines = [f"{time},{a:.4f},{b:.4f}\n" for time, (a, b) in zip(times, values, strict=True)]
    for hour in range(1500):
        (folder / f"{hour:04}.csv").write_text("time,a,b\n" + "".join(lines[4 * hour :][:4]))
    plant = {"files": f"{folder.name}/*.csv", "processes": {"a": "a", "b": "b"}}
    snakemake(tmp_path, "results/plant/data_card.json", config={"datasets": {"plant": plant}})
    assert json.loads((tmp_path / "results/plant/data_card.json").read_text())["rows_used"] == 6000
