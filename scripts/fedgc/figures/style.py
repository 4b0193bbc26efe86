"""The look that all figures share, and saving them so that reruns give the same bytes."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from fedgc.storage import replacing

# Okabe and Ito's colours survive colour blindness; the dashes survive grey print.
COLOURS = ("#0072B2", "#009E73", "#E69F00", "#D55E00", "#CC79A7", "#56B4E9", "#000000")
_DASHES = ("-", "--", "-.", (0, (1, 1)), (0, (5, 1, 1, 1, 1, 1)))

_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": cycler(color=COLOURS),
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "pdf.fonttype": 42,
    "svg.hashsalt": "fedgc",
}
_UNDATED: dict[str, dict[str, Any]] = {".pdf": {"CreationDate": None}, ".svg": {"Date": None}}


def new_figure(width: float, height: float, layout: Any = "constrained") -> Figure:
    """A figure of this size in inches, in the project's style whatever the user's matplotlibrc."""
    mpl.rcdefaults()
    mpl.rcParams.update(_STYLE)
    return Figure(figsize=(width, height), layout=layout)


def line_style(index: int) -> dict[str, Any]:
    return {"color": COLOURS[index % len(COLOURS)], "linestyle": _DASHES[index % len(_DASHES)]}


def literal(name: str, longest: int = 40) -> str:
    """A user's name as plain text: matplotlib reads what is between dollar signs as a formula."""
    shortened = name if len(name) <= longest else f"{name[: longest - 1]}…"
    return shortened.replace("$", r"\$")


def dataset_title(name: str, simulated: bool) -> str:
    return f"{literal(name)} (simulated)" if simulated else literal(name)


def save_figure(figure: Figure, paths: Iterable[Path], dpi: int) -> None:
    """Save in the format of each path's suffix."""
    for path in paths:
        with replacing(path) as partial:
            figure.savefig(partial, dpi=dpi, metadata=_UNDATED.get(path.suffix))
        # Laying out costs as much as drawing, and once is enough.
        figure.set_layout_engine("none")
