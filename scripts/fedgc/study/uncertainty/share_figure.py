"""The share of each block's variance that the sensors' noise causes, by round."""

import math
from collections.abc import Sequence

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from fedgc.core.plotting import (
    block_name,
    label_panel,
    line_style,
    mark_shifts,
    panel_page,
    shift_legend,
    use_quick_fonts,
)
from fedgc.study.sweep_names import SWEEP_NAMES
from fedgc.study.uncertainty.block_grids import level_label

# Beyond this many processes the blocks are summed, and only the table has each of them.
_LARGEST_GRID = 6


def share_figure(shares: pd.DataFrame, title: str, shifts: Sequence[int] = ()) -> Figure:
    """A row for each target, with each sweep's highest level and the noise's lowest."""
    low, high = shares["level"].min(), shares["level"].max()
    cases = list(dict.fromkeys([("data_noise", low), *((sweep, high) for sweep in SWEEP_NAMES)]))
    legend = [
        Line2D([], [], label=f"{SWEEP_NAMES[case[0]]} {level_label(*case)}", **line_style(number))
        for number, case in enumerate(cases)
    ] + shift_legend(shifts)
    blocks = _titled_blocks(shares)
    figure, panels = panel_page(range(len(blocks)), math.ceil(len(blocks) ** 0.5), legend, title)
    for axes, (name, block) in zip(panels, blocks, strict=True):
        parts = block.groupby(["sweep", "level", "round"])[["aleatoric", "epistemic"]].sum()
        share = parts["aleatoric"] / parts.sum(axis=1)
        for number, case in enumerate(cases):
            axes.plot(share.loc[case], **line_style(number))
        axes.set_ylim(-0.03, 1.03)
        axes.set_yticks([0, 0.5, 1], ["0%", "50%", "100%"])
        mark_shifts(axes, shifts)
        label_panel(axes, name, "aleatoric share")
    use_quick_fonts()
    return figure


def _titled_blocks(shares: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    processes = shares["target"].unique()
    if len(processes) > _LARGEST_GRID:
        is_own = shares["source"] == shares["target"]
        return [("all blocks of Â", shares[~is_own]), ("all clients' θ", shares[is_own])]
    blocks = shares.groupby(["source", "target"])
    return [
        (
            ("θ of " if source == target else "") + block_name(source, target),
            blocks.get_group((source, target)),
        )
        for target in processes
        for source in processes
    ]
