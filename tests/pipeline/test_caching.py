"""The digests that make Snakemake run a job again."""

import os
from importlib import metadata
from pathlib import Path

from fedgc.pipeline import caching
from fedgc.pipeline.caching import SOURCE_SUFFIXES, code_fingerprint, content_digest
from fedgc.settings import PACKAGE


def test_the_digest_covers_every_kind_of_file_in_the_package():
    files = [path for path in PACKAGE.rglob("[!.]*.*") if "__pycache__" not in path.parts]
    assert {path.suffix for path in files} - {".typed"} <= SOURCE_SUFFIXES


def test_code_templates_and_defaults_change_the_digest_and_compiled_files_do_not(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(caching, "PACKAGE", tmp_path)
    fingerprint = code_fingerprint.__wrapped__
    (tmp_path / "report").mkdir()
    digests = []
    for name, text in [("a.py", "1"), ("a.py", "2"), ("report/page.html", "1"), ("a.pyc", "1")]:
        (tmp_path / name).write_text(text)
        digests.append(fingerprint()["fedgc"])
    assert len(set(digests)) == 3
    assert digests[2] == digests[3]
    monkeypatch.setattr(caching, "config_schema", lambda: {"properties": {"x": {"default": 1}}})
    assert fingerprint()["fedgc"] not in digests


def test_the_fingerprint_names_the_libraries_versions():
    for library in ("numpy", "scikit-learn", "pyyaml", "numba"):
        assert code_fingerprint()[library] == metadata.version(library)
    assert "tigramite" in code_fingerprint()


def test_a_file_replaced_by_an_older_one_has_a_new_digest(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    digests = []
    for content in ("1,2", "3,4"):
        Path("new.csv").write_text(content)
        os.utime("new.csv", (1000, 1000))
        digests.append(content_digest(Path("new.csv").replace("a.csv")))
    assert digests[0] != digests[1] == content_digest(Path("a.csv"))
