"""The share of each block's variance that the sensors' noise causes, by round."""

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from fedgc.figures.blocks import SWEEP_NAMES
from fedgc.figures.panels import block_name, panel_page
from fedgc.figures.style import line_style


def share_figure(shares: pd.DataFrame, title: str) -> Figure:
    """A row for each target, with each sweep's highest level and the noise's lowest."""
    low, high = shares["level"].min(), shares["level"].max()
    cases = list(dict.fromkeys([("data_noise", low), *((sweep, high) for sweep in SWEEP_NAMES)]))
    legend = [
        Line2D([], [], label=f"{SWEEP_NAMES[sweep]} = {level:g}", **line_style(number))
        for number, (sweep, level) in enumerate(cases)
    ]
    processes = list(shares["target"].unique())
    heading = f"{title}: the aleatoric share of FedGC's variance; the rest is epistemic"
    figure, panels = panel_page(len(processes) ** 2, len(processes), heading, legend)
    for (source, target), block in shares.groupby(["source", "target"]):
        axes = panels[processes.index(target) * len(processes) + processes.index(source)]
        for number, (sweep, level) in enumerate(cases):
            curve = block[(block["sweep"] == sweep) & (block["level"] == level)]
            axes.plot(curve["round"], curve["aleatoric_share"], **line_style(number))
        name = block_name(source, target)
        axes.set(title=f"θ of {name}" if source == target else name, ylim=(-0.03, 1.03))
        axes.set(yticks=[0, 0.5, 1], ylabel="aleatoric share")
        axes.yaxis.set_major_formatter("{x:.0%}")
    return figure
