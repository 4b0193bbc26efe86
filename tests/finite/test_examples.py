"""The examples of `fedgc.finite`, in the manual and in the docstrings, print what they show."""

import doctest
import re

import pytest

from fedgc import finite
from support.shared_data import ROOT


def test_the_worked_example_prints_what_the_page_shows(capsys):
    page = (ROOT / "docs" / "generalization.md").read_text(encoding="utf-8")
    ((code, shown),) = re.findall(r"```python\n(.*?)```\s+```text\n(.*?)```", page, re.DOTALL)
    exec(code, {})
    assert capsys.readouterr().out == shown


@pytest.mark.parametrize("name", finite.__all__)
def test_every_public_name_has_an_example_that_runs(name):
    example = doctest.DocTestParser().get_doctest(getattr(finite, name).__doc__, {}, name, None, 0)
    result = doctest.DocTestRunner().run(example)
    assert result.attempted
    assert not result.failed
