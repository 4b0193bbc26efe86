import pandas as pd

from fedgc.studies.paper_figures import plant_errors
from support.synthetic import setting


def errors(process_noise=0.0, **overrides):
    rows = plant_errors(setting("recovery", **overrides), process_noise)
    return pd.DataFrame(rows).set_index(["method", "block"])["relative_error"]


def test_fedgc_finds_the_link_on_noiseless_states_and_loses_it_under_process_noise():
    quiet, noisy = errors(), errors(1.0)
    assert quiet["fedgc", "link"] < 0.05 < quiet["fedgc_defaults", "link"]
    assert quiet["fedgc", "absent"] < 0.01
    assert noisy["consistent"].max() < 0.05 < 0.8 < noisy["fedgc", "link"]


def test_the_absent_block_absorbs_an_input_that_its_client_does_not_know():
    assert errors(simulation={"known_input": False, "rows": 20_001})["fedgc", "absent"] > 0.2
