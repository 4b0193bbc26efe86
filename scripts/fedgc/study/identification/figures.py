"""The singular values behind the order, and C before and after it is made block-diagonal."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fedgc.core.arrays import Matrix, block_slices
from fedgc.core.plotting import label_log_axis, line_style, literal, new_figure, use_quick_fonts
from fedgc.study.identification.model import Model

_SPECTRA = {
    "singular_values": "singular value of the Hankel projection",
    "correlations": "lag-1 canonical correlation",
}


def singular_value_table(fits: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    rows = [
        (fit["name"], kind, index, value, index <= fit["order"])
        for fit in fits
        for kind in _SPECTRA
        for index, value in enumerate(fit[kind], start=1)
    ]
    return pd.DataFrame(rows, columns=["fit", "kind", "index", "value", "kept"])


def singular_value_figure(fits: Sequence[Mapping[str, Any]], title: str) -> Figure:
    figure = new_figure(9, 3.8 + 0.2 * (len(fits) // 3))
    shown = max(20, 3 * max(fit["order"] for fit in fits))
    for axes, (kind, label) in zip(figure.subplots(1, 2), _SPECTRA.items(), strict=True):
        lines = []
        for number, fit in enumerate(fits):
            values, style = np.array(fit[kind][:shown]), line_style(number)
            index, kept = np.arange(1, len(values) + 1), slice(fit["order"])
            lines += axes.plot(index, values, marker="o", ms=4, mfc="white", lw=0.8, **style)
            axes.plot(index[kept], values[kept], "o", ms=4, color=style["color"])
        axes.set(yscale="log", xlabel="index", ylabel=label)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        label_log_axis(axes.yaxis)
    labels = [f"{literal(fit['name'])}: order {fit['order']}" for fit in fits]
    figure.legend(lines, labels, loc="outside lower center", ncols=3)
    figure.suptitle(
        f"{title}: the order of the state-space model; filled points are kept as states"
    )
    use_quick_fonts()
    return figure


def observation_table(matrices: Mapping[str, Matrix], columns: Sequence[str]) -> pd.DataFrame:
    rows = [
        (step, columns[sensor], state + 1, value)
        for step, matrix in matrices.items()
        for (sensor, state), value in np.ndenumerate(matrix)
    ]
    return pd.DataFrame(rows, columns=["step", "sensor", "state", "value"])


def observation_figure(matrices: Mapping[str, Matrix], model: Model, title: str) -> Figure:
    figure = new_figure(10, max(4.5, 0.25 * len(model.processes)))
    panels = figure.subplots(1, len(matrices), sharey=True)
    for axes, (step, matrix) in zip(panels, matrices.items(), strict=True):
        # Columns of unit length make the three panels comparable.
        unit = matrix / np.maximum(np.linalg.norm(matrix, axis=0), np.finfo(float).tiny)
        extent = (0.5, matrix.shape[1] + 0.5, len(matrix), 0)
        image = axes.imshow(
            unit, cmap="RdBu_r", vmin=-1, vmax=1, aspect="auto", extent=extent, interpolation="none"
        )
        for rows in model.sensors[1:]:
            axes.axhline(rows.start, color="black", lw=0.6)
        axes.set(title=step, xlabel="state")
        axes.spines[:].set_visible(True)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    middles = [(rows.start + rows.stop) / 2 for rows in block_slices(model.sensor_dims)]
    panels[0].set_yticks(middles, [literal(name, 20) for name in model.processes])
    panels[0].set_ylabel("sensors of")
    figure.colorbar(image, ax=panels, label="entry of C, each column scaled to length 1")
    figure.suptitle(title)
    use_quick_fonts()
    return figure
