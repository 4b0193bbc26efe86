import base64
import gzip
import hashlib
import json
import os
import shutil

import pandas as pd
import pytest

import fedgc
from fedgc.core.storage import table_text
from support.server import Reply, serving
from support.shared_data import HAI_EXTRACT, HAI_PROCESSES, shared_file
from support.swat import write_swat_workbook
from support.workflow import snakemake

pytestmark = pytest.mark.xdist_group("real input")
SMALL_PLOTS = {"dpi": 30}


def card_of(folder, name):
    return json.loads((folder / "results" / name / "data_card.json").read_text())


def test_hai_rows_give_the_same_plots_from_a_file_and_from_a_download(tmp_path):
    packed = gzip.compress(shared_file(HAI_EXTRACT).read_bytes())
    checksums = {"train1": f"sha256:{hashlib.sha256(packed).hexdigest()}"}
    with serving(Reply(packed)) as (url, asked):
        datasets = {
            "hai": {"download": {"release": "20.07", "base_url": url, "checksums": checksums}},
            "local": {"preset": "hai", "files": [str(shared_file(HAI_EXTRACT))]},
        }
        config = {"plots": SMALL_PLOTS, "datasets": datasets}
        targets = ["hai", "results/local/blocks.csv", "results/local/figures/error_data_noise.png"]
        snakemake(tmp_path, *targets, config=config)
        datasets["hai"]["download"]["base_url"] = f"{url}/another/mirror"
        assert "Nothing to be done" in snakemake(tmp_path, "hai", config=config).output
    assert asked == ["/hai-20.07/train1.csv.gz"]
    card = card_of(tmp_path, "hai")
    assert (card["rows_used"], card["segments"]) == (3096, 1)
    assert list(card["processes"]) == ["P1", "P2", "P3"]
    for name in ("blocks.csv", "figures/curves_data_noise.csv"):
        downloaded, local = (tmp_path / "results" / dataset / name for dataset in datasets)
        assert downloaded.read_bytes() == local.read_bytes()

    results = tmp_path / "results/hai"
    assert {name[:2] for name in card["inputs"]} == {"P4"}
    assert not pd.read_csv(results / "edges.csv")["detected"].any()
    record = fedgc.read(shared_file(HAI_EXTRACT), HAI_PROCESSES)
    training = fedgc.train(record, fedgc.identify(record))
    for name, table in {
        "blocks.csv": training.blocks,
        "convergence.csv": training.convergence,
        "figures/curves_server_prior.csv": training.curves.query("sweep == 'server_prior'"),
    }.items():
        assert table_text(table) == (results / name).read_text(), name


def test_an_invented_swat_workbook_gives_5_processes_and_20_blocks(tmp_path):
    (tmp_path / "resources/swat").mkdir(parents=True)
    write_swat_workbook(tmp_path / "resources/swat/SWaT_Dataset_Normal_v1.xlsx", 1500)
    targets = ["results/swat/blocks.csv", "results/swat/figures/error_data_noise.png"]
    snakemake(tmp_path, *targets, config={"plots": SMALL_PLOTS})
    assert len(card_of(tmp_path, "swat")["processes"]) == 5
    assert pd.read_csv(tmp_path / targets[0]).groupby(["source", "target"]).ngroups == 20


def test_without_swat_the_target_says_how_to_get_it(tmp_path):
    run = snakemake(tmp_path, "swat", check=False, env={"FEDGC_SWAT_URL": ""})
    assert run.status != 0
    assert "Request it from iTrust" in run.output
    assert "resources/swat/" in run.output


def test_a_private_address_is_written_nowhere(tmp_path):
    write_swat_workbook(tmp_path / "invented.xlsx", 300)
    content = (tmp_path / "invented.xlsx").read_bytes()
    config = {"download": {"swat_sha256": hashlib.sha256(content).hexdigest()}}
    target = "results/swat/data_card.json"
    with serving(Reply(b"", status=503), Reply(content)) as (url, asked):
        env = {"FEDGC_SWAT_URL": f"{url}/file?token=hunter2"}
        run = snakemake(tmp_path, target, "--printshellcmds", config=config, env=env)
    assert asked == ["/file?token=hunter2"] * 2
    assert len(card_of(tmp_path, "swat")["processes"]) == 5
    assert "hunter2" not in run.output
    assert not [f for f in tmp_path.rglob("*") if f.is_file() and b"hunter2" in f.read_bytes()]


def test_a_mirrors_password_is_sent_and_written_nowhere(tmp_path):
    content, work = b"any bytes", tmp_path / "work"
    digest = hashlib.sha256(content).hexdigest()
    login = "Basic " + base64.b64encode(b"ann:hunter2/@").decode()
    target = f"resources/downloads/hai/{digest[:12]}/hai-21.03/train1.csv.gz"
    with serving(Reply(content, needs_login=login)) as (url, _):
        mirror = url.replace("://", "://ann:hunter2/%40@")
        config = {"download": {"base_url": mirror, "checksums": {"train1": f"sha256:{digest}"}}}
        (tmp_path / "my.json").write_text(json.dumps(config))
        run = snakemake(work, target, "--verbose", "--configfile", tmp_path / "my.json")
    assert (work / target).read_bytes() == content
    assert "hunter2" not in run.output
    assert not [f for f in work.rglob("*") if f.is_file() and b"hunter2" in f.read_bytes()]


def test_a_file_replaced_by_an_older_one_is_read_again(tmp_path):
    data = shutil.copy(shared_file(HAI_EXTRACT), tmp_path / "plant.csv")
    data.chmod(0o644)
    config = {"datasets": {"my plant": {"preset": "hai", "files": "plant.csv"}}}
    target = "results/my plant/data_card.json"
    snakemake(tmp_path, target, config=config)
    data.write_text("".join(data.read_text().splitlines(keepends=True)[:2001]))
    os.utime(data, (1000, 1000))
    snakemake(tmp_path, target, config=config)
    assert card_of(tmp_path, "my plant")["rows_used"] == 2000
