"""A sweep's figure in the form that suits the plant's size."""

import pandas as pd
from matplotlib.figure import Figure

from fedgc.core.plotting import use_quick_fonts
from fedgc.study.uncertainty.block_grids import covariance_figure, error_figure
from fedgc.study.uncertainty.block_maps import covariance_map, error_map

QUANTITIES = ("covariance", "error")
# Beyond this many processes, a panel for each block is too small to read.
_LARGEST_GRID = 8


def sweep_figure(quantity: str, curves: pd.DataFrame, name: str, against: str) -> Figure:
    """From one sweep's `curves`, whose errors are `against` the truth or the reference."""
    processes = list(curves["target"].unique())
    is_grid = len(processes) <= _LARGEST_GRID
    if quantity == "covariance":
        figure = (covariance_figure if is_grid else covariance_map)(curves, processes, name)
    else:
        figure = (error_figure if is_grid else error_map)(curves, processes, name, against)
    use_quick_fonts()
    return figure
