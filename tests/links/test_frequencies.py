"""The spectral measure against Geweke's closed form."""

import numpy as np
import pytest

from fedgc import fit
from fedgc.core.compiled import linear_recursion

ROWS = 100_000


def closed_form(A, noise, frequencies):
    """From the first variable of a VAR(1) of two to the second (Geweke 1982)."""
    H = np.linalg.inv(np.eye(2) - A * np.exp(-2j * np.pi * frequencies)[:, None, None])
    spectrum = (H @ noise @ H.conj().mT)[:, 1, 1].real
    partial = noise[0, 0] - noise[0, 1] ** 2 / noise[1, 1]
    return -np.log1p(-partial * np.abs(H[:, 1, 0]) ** 2 / spectrum)


@pytest.mark.parametrize("has_third", [False, True])
@pytest.mark.parametrize(
    ("A", "correlation"),
    [([[0.8, 0], [0.3, 0.5]], 0), ([[-0.6, 0], [0.4, 0.3]], 0), ([[0.6, -0.3], [0.4, 0.5]], 0.3)],
    ids=["slow", "fast", "feedback"],
)
def test_the_measure_is_gewekes_and_its_mean_is_the_strength(A, correlation, has_third):
    rng, noise = np.random.default_rng(0), np.array([[1, correlation], [correlation, 1]])
    drive, third = rng.multivariate_normal([0, 0], noise, ROWS), rng.standard_normal(ROWS)
    # A common driver, once it is conditioned on, leaves the same measure.
    drive += has_third * np.column_stack([np.roll(third, 1), np.roll(third, 2)])
    x, y = linear_recursion(np.array(A, dtype=float), drive).T
    plant = fit({"x": x, "y": y, **({"z": third} if has_third else {})})
    bands = plant.strength_by_frequency.query("source == 'x' and target == 'y'")
    widths = bands["frequency_high"] - bands["frequency_low"]
    expected = np.array(
        [
            closed_form(np.array(A), noise, np.linspace(low, high)).mean()
            for low, high in zip(bands["frequency_low"], bands["frequency_high"], strict=True)
        ]
    )
    assert np.average(np.abs(bands["geweke"] - expected), weights=widths) < 0.1 * np.average(
        expected, weights=widths
    )
    in_time = -np.log1p(-plant.edges["strength"][0])
    assert np.average(bands["geweke"], weights=widths) == pytest.approx(in_time, rel=0.1)
