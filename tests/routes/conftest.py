"""The chain feed -> mixer -> dryer, with an upset in the feed, and the ways to ask about it."""

import warnings
from types import SimpleNamespace

import pytest

import fedgc
from fedgc.cli.main import main
from support.upsets import chain


@pytest.fixture(scope="session")
def upset():
    """The normal and later frames, which no test may change, and the plant fitted to the first."""
    normal, later = chain(push={"flow": 6})
    return SimpleNamespace(
        normal=normal, later=later, start=later["feed"].index[200], plant=fedgc.fit(normal)
    )


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs a line in the test's own folder, and returns all that it printed."""
    monkeypatch.chdir(tmp_path)

    def command(line, *more, status=0):
        found = main([*line.split(), *map(str, more)])
        printed = "".join(capsys.readouterr())
        assert found == status, printed
        return printed

    return command


@pytest.fixture(autouse=True)
def _losses_are_asserted_where_they_matter():
    warnings.simplefilter("ignore", fedgc.FedGCWarning)
