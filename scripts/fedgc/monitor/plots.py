"""The figure of a diagnosis, drawn with pyplot so that it takes the user's own style.

It is apart from `fedgc.monitor.diagnosis` because the commands should not wait for matplotlib.
"""

import numpy as np
import pandas as pd
from matplotlib import dates, pyplot
from matplotlib.figure import Figure

from fedgc.core.plotting import COLOURS, escape_label
from fedgc.core.time_axis import stamps_to_index
from fedgc.monitor.diagnosis import Diagnosis, headline, present_events, present_stops

# The report shades stops in the same violet, which neither a score nor an event has.
_STOP_COLOUR = "#7e6bb5"


def draw_scores(diagnosis: Diagnosis) -> Figure:
    """Draw a panel for each process, with its score, its stops, and the events that began in it."""
    verdict = diagnosis.verdict
    scores = diagnosis.scores
    size = 9, 1.2 + 1.1 * len(verdict.processes)
    figure, panels = pyplot.subplots(
        len(verdict.processes), figsize=size, sharex=True, sharey=True, layout="constrained"
    )

    def positions(stamps: object) -> pd.Index:
        """Place rows by their labels, or by their steps if the labels are no numbers or times."""
        labels = diagnosis.labels(stamps)
        return labels if labels.dtype.kind in "iufM" else stamps_to_index(stamps, False)

    stops = present_stops(diagnosis)
    # No line is drawn across a gap.
    is_after_gap = np.isin(verdict.stamps, [end for _, end in diagnosis.gaps])
    for axes, process in zip(panels, verdict.processes, strict=True):
        axes.plot(
            positions(verdict.stamps),
            scores[process].mask(is_after_gap),
            color=COLOURS[0],
            linewidth=0.8,
        )
        axes.axhline(1, color="0.3", linestyle=":", linewidth=0.8)
        for stop in (x for x in stops if x.process == process):
            ends = positions([max(stop.start, verdict.stamps[0]), stop.end])
            axes.axvspan(*ends, color=_STOP_COLOUR, alpha=0.2, linewidth=0)
        for event in (x for x in present_events(diagnosis) if x.root == process):
            ends = positions([max(event.first, verdict.stamps[0]), event.last])
            axes.axvspan(*ends, color=COLOURS[2], alpha=0.5 if event.firm else 0.2)
        axes.set_ylabel(escape_label(process, 16))
    # The scale is linear up to the limit, and logarithmic above it.
    panels[0].set_yscale("symlog", linthresh=1, linscale=0.7)
    panels[0].set_ylim(0, 1.5 * np.max(verdict.scores, initial=2))
    panels[0].yaxis.set_major_formatter("{x:g}")
    if verdict.is_dated:
        zone = diagnosis.index.tz
        locator = dates.AutoDateLocator(tz=zone)
        panels[-1].xaxis.set(
            major_locator=locator, major_formatter=dates.ConciseDateFormatter(locator, zone)
        )
    else:
        panels[-1].set_xlabel("Row")
    title = "Each process's score, which alarms above 1. Events are shaded where they began."
    if stops:
        title += " Stops are violet."
    figure.suptitle(f"{headline(diagnosis)}\n{title}", fontsize="medium")
    return figure
