"""The q-values, and the rules that join time scales and couplings, on invented evidence."""

import numpy as np
from scipy.stats import false_discovery_control

from fedgc.links.evidence import LinkEvidence, TimeScale
from fedgc.links.findings import Coupling
from fedgc.links.grades import grade_links, q_values

PAIRS = ["ab", "ac", "ba", "bc", "ca", "cb"]


def scale(rows, **links):
    """Invent the evidence at one time scale. Each link is its p-value, strength and lag."""
    fields = {"tags": [], "source_sensors": [], "target_sensors": [], "leads": True, "together": 0}
    evidence = {
        tuple(pair): LinkEvidence(
            p_value=p,
            strength=None,
            plain_strength=strength,
            lag=lag,
            method="innovations",
            scale=rows,
            **fields,
        )
        for pair, (p, strength, lag) in (dict.fromkeys(PAIRS, (1, 0, 1)) | links).items()
    }
    return TimeScale(rows, 48 * rows, evidence)


def verdicts(*scales, coupled=()):
    """Map each detected pair to why it is weak, or to its scale and lag if it is firm."""
    found = grade_links(scales, [Coupling(*pair, "", "", 0.8, 0) for pair in coupled], 0.05)
    return {
        "".join(pair): why or (found.evidence[pair].scale, found.evidence[pair].lag)
        for pair, why in found.why_weak.items()
    }


def test_q_values_agree_with_scipy():
    p_values = np.random.default_rng(0).random(30) ** 3
    np.testing.assert_allclose(q_values(p_values), false_discovery_control(p_values))


def test_a_sure_but_faint_link_is_firm_where_downsampled_data_show_it_strong():
    fine = scale(1, ab=(1e-9, 0.004, 3), bc=(1e-9, 0.004, 3))
    coarse = scale(4, ab=(1e-4, 0.02, 4), bc=(1e-9, 0.008, 4))
    assert verdicts(fine, coarse) == {"ab": (4, 3), "bc": "negligible"}


def test_a_link_against_a_delay_too_long_for_single_rows_is_its_mirror():
    fine = scale(1, ba=(1e-9, 0.05, 1))
    assert verdicts(fine, scale(4, ab=(1e-9, 0.3, 84))) == {"ab": (4, 84), "ba": "mirror of a → b"}
    assert verdicts(fine, scale(4, ab=(1e-9, 0.3, 40))) == {"ba": (1, 1)}


def test_downsampled_data_add_no_short_cut_and_nothing_unsure():
    fine = scale(1, ab=(1e-9, 0.2, 1))
    assert verdicts(fine, scale(4, bc=(5e-5, 0.2, 4))) == {"ab": (1, 1)}
    coarse = scale(4, ab=(1e-9, 0.2, 4), bc=(1e-9, 0.2, 60), ac=(1e-9, 0.2, 64))
    assert verdicts(fine, coarse) == {"ab": (1, 1), "bc": (4, 60)}


def test_one_trace_directs_a_coupling_and_two_do_not():
    trace = (1e-3, 0.005, 1)
    assert verdicts(scale(1, ab=trace), coupled=["ab"]) == {"ab": (1, 1)}
    both = verdicts(scale(1, ab=trace, ba=trace), coupled=["ab"])
    assert both == {"ab": "negligible", "ba": "negligible"}


def test_a_link_that_skips_along_couplings_is_a_by_product_unless_it_is_slower():
    quick, slow = (verdicts(scale(1, ac=(1e-9, 0.1, k)), coupled=["ab", "bc"]) for k in (1, 9))
    assert quick == {"ac": "by-product of the couplings a ~ b ~ c"}
    assert slow == {"ac": (1, 9)}


def test_the_shortest_chain_of_couplings_is_named_and_a_tie_goes_to_the_first_name():
    coupled = ["az", "zc", "ab", "bd", "dc", "ay", "yc"]
    for order in (coupled, coupled[::-1]):
        found = verdicts(scale(1, ac=(1e-9, 0.1, 2)), coupled=order)
        assert found == {"ac": "by-product of the couplings a ~ y ~ c"}
    assert verdicts(scale(1, ac=(1e-9, 0.1, 3)), coupled=coupled) == {"ac": (1, 3)}
