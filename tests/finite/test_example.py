import re

from support.shared_data import ROOT


def test_the_worked_example_prints_what_the_page_shows(capsys):
    page = (ROOT / "docs" / "generalization.md").read_text(encoding="utf-8")
    ((code, shown),) = re.findall(r"```python\n(.*?)```\s+```text\n(.*?)```", page, re.DOTALL)
    exec(code, {})
    assert capsys.readouterr().out == shown
