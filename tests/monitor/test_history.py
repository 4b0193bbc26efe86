"""Daily calls into a history, beside one call on the whole of a simulated record."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import fedgc
from fedgc.cli.main import main
from fedgc.monitor import history
from fedgc.monitor.history import STATE
from support.upsets import TAGS, chain, write
from support.workflow import snakemake

pytestmark = pytest.mark.xdist_group("history")
DAY, DAYS = 300, 5


def command(text):
    return main(text.split())


def record():
    """The standby pump runs across the end of day 0, and on day 3; damp steps on day 4."""
    normal, later = chain(later=DAY * DAYS)
    for rows in slice(280, 340), slice(1000, 1080):
        later["mixer"].iloc[rows, 2] = 1
    later["dryer"].iloc[1300:, 1] += 12
    return normal, later


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder, (normal, later) = tmp_path_factory.mktemp("days"), record()
    fedgc.fit(fedgc.read(write(folder / "normal.csv", normal), TAGS)).save(folder / "plant.npz")
    table = pd.concat(later.values(), axis=1)
    for name, rows in {"all": table, **{d: table[d * DAY :][:DAY] for d in range(DAYS)}}.items():
        rows.to_csv(folder / f"{name}.csv")
        rows.to_csv(folder / f"undated-{name}.csv", index=False)
    assert command(f"diagnose {folder}/plant.npz {folder}/all.csv -o {folder}/whole") == 0
    return folder


@pytest.fixture(autouse=True)
def _in_own_folder(source, tmp_path, monkeypatch):
    for path in source.iterdir():
        (tmp_path / path.name).symlink_to(path)
    monkeypatch.chdir(tmp_path)


def check(*days, flags=""):
    return [command(f"diagnose plant.npz {day}.csv --history log {flags}") for day in days]


def assert_like(folder, expected="whole", names=("events", "notices", "scores")):
    for name in names:
        found, wanted = (pd.read_csv(f"{x}/{name}.csv") for x in (folder, expected))
        assert len(wanted)
        pd.testing.assert_frame_equal(found, wanted, atol=0.011)


def firm(folder="log"):
    return pd.read_csv(f"{folder}/events.csv").query("grade == 'firm'")


def test_days_give_one_long_file_and_each_firm_event_one_alert(capsys):
    assert check(0, 1, 1, 2, 3, 4, "all", flags="--exit-code") == [3, 0, 0, 0, 3, 3, 0]
    assert_like("log")
    assert "Skipped 1,500 rows that had been checked before" in capsys.readouterr().err
    assert list(firm().status) == ["ended", "ended", "open"]
    page = Path("log/events.html").read_text(encoding="utf-8")
    places = [page.index(f"Event {number},") for number in firm().id]
    assert places == sorted(places, reverse=True)
    assert "the model is stale" in page


def test_a_day_that_comes_late_takes_its_place(capsys):
    check(0, 2, 3)
    assert "no rows from 2024-03-03 06:59:00 to 2024-03-03 12:00:00" in capsys.readouterr().err
    assert check(1, 4, flags="--exit-code") == [0, 3]
    assert_like("log")


def test_a_tag_that_comes_late_is_checked():
    pd.read_csv("3.csv").drop(columns="standby").to_csv("without.csv", index=False)
    assert check(0, 1, 2, "without", 3, 4, flags="--exit-code") == [3, 0, 0, 0, 3, 3]
    assert_like("log")


def test_files_without_dates_follow_each_other_and_are_known_again():
    command("diagnose plant.npz undated-all.csv -o undated")
    check(*(f"undated-{day}" for day in (0, 1, 1, 0, 2, "all", 1, "all")))
    assert_like("log", "undated")


def test_a_call_reads_no_more_of_a_longer_history(monkeypatch):
    monkeypatch.setattr(history, "_RECENT_CALLS", 2)
    check(0, 1, 2, 3)
    for path in Path("log", STATE).glob("00000[12].*"):
        path.unlink()
    assert check(4) == [0]
    assert_like("log")


def test_changed_scores_are_written_anew():
    check(0, 1)
    lines = Path("log/scores.csv").read_text().splitlines()
    Path("log/scores.csv").write_text("\r\n".join(lines[:400]))
    check(2, 3, 4)
    assert_like("log")


class Killed(BaseException):
    pass


def test_a_call_that_is_killed_at_any_write_loses_neither_rows_nor_its_alert(monkeypatch):
    check(0, 2)
    shutil.move("log", "before")
    pd.concat(pd.read_csv(f"{day}.csv") for day in (1, 3, 4)).to_csv("rest.csv", index=False)
    replace, writes = os.replace, 0
    while True:
        shutil.copytree("before", "log")
        left = iter(range(writes))

        def dying(*paths, left=left):
            if next(left, None) is None:
                raise Killed
            replace(*paths)

        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", dying)
            try:
                check("rest")
                break
            except Killed:
                writes += 1
        assert check("rest", flags="--exit-code") == [3]
        assert_like("log")
        shutil.rmtree("log")
    assert writes > 5


def test_calls_at_once_lose_nothing():
    check(0, 1)
    start = [sys.executable, "-m", "fedgc", "diagnose", "plant.npz", "--history", "log"]
    calls = [subprocess.Popen([*start, f"{day}.csv"]) for day in (4, 3, 2)]
    assert [call.wait() for call in calls] == [0, 0, 0]
    assert_like("log")


@pytest.mark.parametrize("by_id", [True, False])
def test_an_acceptance_quiets_the_like_is_recorded_and_can_be_undone(by_id):
    check(0, 1)
    (event,) = firm().itertuples()
    which = [str(event.id)] if by_id else ["--start", event.start, "--end", event.end]
    assert main(["accept", "log", *which]) == 0
    assert list(firm().status) == ["accepted"]
    assert check(2, 3, 4, flags="--exit-code") == [0, 0, 3]
    assert main(["accept", "log", *which, "--undo"]) == 0
    (accepted,) = pd.read_csv("log/accepted.csv").dropna(subset="undone").itertuples()
    assert (accepted.start, accepted.end) == (event.start, event.end)
    again = pd.read_csv("3.csv", parse_dates=["time"])
    again.assign(time=again.time + pd.Timedelta("10h")).to_csv("5.csv", index=False)
    check(5)
    assert list(firm().root).count("mixer") == 2


def test_another_model_keeps_the_events_and_not_the_acceptances(capsys):
    check(0, 1)
    command(f"accept log {firm().id.iloc[0]}")
    Path("plant.npz").unlink()
    fedgc.fit(chain(seed=1)[0]).save("plant.npz")
    assert check(2, 3, flags="--exit-code") == [0, 3]
    assert "it lacks 1 acceptance" in capsys.readouterr().err
    assert list(firm().root) == ["mixer", "mixer"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("accept whole 1", "is no history"),
        ("accept log", "either an event's id"),
        ("accept log 99", "has no event 99"),
        ("accept log --start 2020-01-01 --end 2020-01-02", "no readings in that period"),
        ("accept log --start soon --end later", "is no period"),
        ("accept log 1 --undo", "no such acceptance"),
        ("diagnose plant.npz undated-1.csv --history log", "Give --history another folder"),
    ],
)
def test_a_wrong_call_is_refused_with_a_cure(text, message, capsys):
    check(0)
    assert command(text) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("kind", ["", "undated-"])
def test_separate_sites_carry_on_and_a_late_owner_catches_up(kind):
    for name, tags in TAGS.items():
        command(f"site {name} normal.csv --columns {' '.join(tags)} --save-model {name}.model")
    command("combine -o server " + " ".join(f"{name}.npz {name}.normal.npz" for name in TAGS))

    def combine(day, names, where="--history log"):
        for name in names:
            own = f"--history {name}" * where.startswith("--history")
            assert command(f"site {name} {kind}{day}.csv --model {name}.model {own}") == 0
        sent = " ".join(f"{name}.later.npz" for name in names)
        return command(f"combine server/plant.npz {sent} {where} --exit-code")

    days = [(0, TAGS), (1, TAGS), (2, TAGS), (3, ["feed", "dryer"]), (3, TAGS), (4, TAGS)]
    assert [combine(*day) for day in days] == [3, 0, 0, 0, 3, 3]
    combine("all", TAGS, "-o once")
    assert_like("log", "once")
    assert pd.read_csv("log/notices.csv").level.isna().all()
    event = next(firm().itertuples())
    assert main(["accept", "mixer", "--start", str(event.start), "--end", str(event.end)]) == 0


def test_the_workflow_accepts_a_period_outside_the_one_that_it_checks(tmp_path):
    first = next(firm("whole").itertuples())
    diagnose = {
        "files": ["all.csv"],
        "start": "2024-03-03 12:00",
        "accept": [[first.start, first.end]],
    }
    entry = {"files": ["normal.csv"], "processes": TAGS, "diagnose": diagnose}
    run = snakemake(tmp_path, "results/a/events.csv", config={"datasets": {"a": entry}})
    assert list(firm("results/a").root) == ["dryer"]
    assert "damp of dryer has stayed at" in run.output
    assert "A lasting step would have been seen" in run.output
