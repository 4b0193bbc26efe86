import pkgutil
import re

from support.shared_data import ROOT


def test_every_function_in_the_table_exists():
    page = (ROOT / "docs/equations.md").read_text(encoding="utf-8")
    names = set(re.findall(r"`([a-z]+(?:\.\w+){2,})`", page))
    assert len(names) > 20
    for name in names:
        assert callable(pkgutil.resolve_name(f"fedgc.{name}")), name
