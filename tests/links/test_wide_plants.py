"""Processes of more tags than one fit takes, and threads."""

import numpy as np
import pandas as pd
import pytest

from fedgc import FedGCError, FedGCWarning, find_edges, fit
from fedgc.core.regression import rows_since_break, window_moments
from fedgc.core.time_axis import SegmentClock
from fedgc.links.message import InnovationMessage, load_message, save_message
from fedgc.links.server import conclude_links
from fedgc.links.site import make_site_message
from fedgc.reading.frames import record_from_frames
from fedgc.settings import EdgeSettings
from support.networks import chain, links, wide_chain


def test_a_link_through_one_tag_of_150_is_found_and_a_cap_says_that_it_binds(tmp_path):
    plant, truth = wide_chain(np.random.default_rng(0), 2, 150, rows=1500)
    record = record_from_frames(plant).record
    for name in plant:
        save_message(tmp_path / name, make_site_message(record.only(name), EdgeSettings()))
    forward, back = conclude_links([load_message(tmp_path / x) for x in plant], EdgeSettings())[
        0
    ].links
    assert {(forward.source, forward.target)} == truth
    assert (forward.grade, forward.lag, back.detected, back.status) == ("firm", 2, False, "ok")
    with pytest.warns(FedGCWarning, match="only 70 of 150 sensors"):
        capped = find_edges(plant, max_states=70)
    assert capped["status"][1] == "doubtful"
    assert "Raise max_states" in capped["warnings"][1]


def test_the_p_values_allow_for_the_screening():
    """Without that, the best of 400 by 400 series would pass nearly every time."""
    rng = np.random.default_rng(1)
    p_values = []
    for _ in range(10):
        messages = [
            InnovationMessage(
                process=name,
                sensors=list(map(str, range(400))),
                series=rng.standard_normal((400, 300)).astype(np.float16),
                clock=SegmentClock.unbroken(300),
                sensor_of=np.arange(400),
                swings=0,
                warm_up=0,
            )
            for name in "ab"
        ]
        p_values += [link.p_value for link in conclude_links(messages, EdgeSettings())[0].links]
    assert np.mean(np.array(p_values) < 0.05) <= 0.1


@pytest.mark.parametrize("kind", ["states", "innovations"])
def test_the_answer_does_not_depend_on_the_threads(kind):
    plant = chain() if kind == "states" else wide_chain(np.random.default_rng(2), 4, 5)[0]
    one, three = (fit(plant, n_jobs=n_jobs) for n_jobs in (1, 3))
    assert set(one.edges["method"]) == {kind}
    assert links(one.edges)
    for table in ("edges", "tags", "changes", "sensitivity"):
        pd.testing.assert_frame_equal(getattr(one, table), getattr(three, table), check_exact=True)


def test_no_threads_are_refused():
    with pytest.raises(FedGCError, match="n_jobs is 0"):
        find_edges(chain(rows=100), n_jobs=0)


@pytest.mark.parametrize("length", [9, 170, 500])
def test_the_moments_of_windows_are_those_of_their_design(length):
    values = np.random.default_rng(3).standard_normal((500, 3))
    depth = rows_since_break(np.arange(500) // length)
    windows = [(0, 1, 1), (1, 2, 5), (2, 0, 0), (0, 3, 7), (1, 1, 1)]
    rows = np.flatnonzero(depth >= 7)
    design = np.array([sum(values[rows - k, i] for k in range(a, b + 1)) for i, a, b in windows])
    expected = design @ design.T / len(rows)
    np.testing.assert_allclose(window_moments(values, depth, windows), expected, atol=1e-12)
