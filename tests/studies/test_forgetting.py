import numpy as np
import pytest
from statsmodels.regression.linear_model import WLS

from fedgc.studies.extensions import discounted_fit, forgetting_study


@pytest.mark.parametrize("forgetting", [1, 0.95])
def test_each_row_is_a_weighted_least_squares_fit(forgetting):
    rng = np.random.default_rng(0)
    targets, regressors = rng.standard_normal((80, 2)), rng.standard_normal((80, 3))
    result = discounted_fit(targets, regressors, forgetting)
    for rows in (10, 80):
        weights = forgetting ** np.arange(rows)[::-1]
        expected = [WLS(y, regressors[:rows], weights).fit().params for y in targets[:rows].T]
        np.testing.assert_allclose(result.coefficients[rows - 1], expected, atol=1e-5)


def test_the_variances_match_the_spread_over_many_records():
    rng = np.random.default_rng(0)
    regressors = rng.standard_normal((500, 2)) @ [[1, 0.6], [0, 1]]
    # Each target is another record, with noise that grows with the first regressor.
    targets = rng.standard_normal((500, 2000)) * (1 + np.abs(regressors[:, :1]))
    result = discounted_fit(targets, regressors, 0.99)
    spread = result.coefficients[-1].var(axis=0)
    np.testing.assert_allclose(result.variances[-1].mean(axis=0), spread, rtol=0.15)


@pytest.mark.parametrize("forgetting", [0, 1.1, np.nan])
def test_a_factor_that_is_no_discount_is_refused(forgetting):
    with pytest.raises(ValueError, match="forgetting factor"):
        discounted_fit(np.ones((3, 1)), np.ones((3, 1)), forgetting)


def test_only_forgetting_finds_the_new_link():
    table = forgetting_study(20_000, np.random.default_rng(0))
    late = table[table["round"] > 18_000].groupby(["method", "forgetting"])["estimate"].mean()
    assert late["states", 1] == pytest.approx(0, abs=0.05)
    assert late["states"].iloc[0] == pytest.approx(-0.4, abs=0.05)
    # FedGC's loss shrinks the link, but forgetting still gets its sign.
    assert late["server"].iloc[0] < -5 * abs(late["server", 1])
