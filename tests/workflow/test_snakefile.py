"""What the Snakefile may import, and which of Snakemake's interfaces it may use."""

import re

from support.shared_data import ROOT
from support.workflow import snakemake

HEAVY = ("numpy", "pandas", "scipy", "matplotlib", "numba", "sklearn", "pyarrow")
# This runs at the start of Python. It reports each import of those that a fedgc module asks for.
WATCHER = f"""
import builtins
plain_import = builtins.__import__
def watched_import(name, globals=None, *arguments, **options):
    importer = (globals or {{}}).get("__name__") or ""
    if importer.startswith("fedgc") and name.partition(".")[0] in {HEAVY!r}:
        print("HEAVY:", importer, "imports", name)
    return plain_import(name, globals, *arguments, **options)
builtins.__import__ = watched_import
print("WATCHING")
"""


def test_planning_the_demo_loads_no_numerical_library(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(WATCHER)
    run = snakemake(tmp_path, "--dry-run", env={"PYTHONPATH": str(tmp_path)})
    assert "WATCHING" in run.output
    assert "write_report" in run.rules
    assert re.findall("HEAVY: (.*)", run.output) == []


def test_only_the_adapter_reads_snakemakes_workflow_object():
    files = [ROOT / "Snakefile", ROOT / "workflow/Snakefile", *ROOT.glob("workflow/rules/*.smk")]
    used = {name for file in files for name in re.findall(r"\bworkflow\.(\w+)", file.read_text())}
    # The library's folder must be found before the adapter can be imported from it.
    assert used == {"current_basedir"}
