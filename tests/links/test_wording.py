from dataclasses import replace
from math import nan

from fedgc.links.display.wording import duration, headline
from fedgc.links.findings import Link

FOUND = Link("a", "b", 0.2, 0.1, 0.3, 1e-9, 1e-8, True, "ok", 1, ["a1"], ["b1"], [])
UNTESTABLE = Link("b", "a", nan, nan, nan, nan, nan, False, "untestable", None, [], [], ["Short."])


def test_the_headline_never_passes_off_an_untested_pair_as_no_link():
    assert headline([UNTESTABLE]).startswith("No pair of processes could be tested")
    text = headline([replace(FOUND, status="doubtful"), replace(FOUND, detected=False), UNTESTABLE])
    assert "1 of the 2 tested" in text
    assert "For 1 of them the model fits poorly" in text
    assert "1 more could not be tested" in text


def test_a_delay_is_told_in_time_where_there_is_a_clock():
    assert duration(1, None) == "1 sample"
    assert duration(5, 100) == "5 samples (8.33 min)"
    assert duration(168, 3600) == "168 samples (7 days)"
