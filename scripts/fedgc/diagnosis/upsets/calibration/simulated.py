"""The methods on simulated upsets, and the table of how they did."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from fedgc.core.messages import progress
from fedgc.diagnosis.upsets.calibration.methods import METHODS
from fedgc.reading.frames import record_of_frames
from fedgc.simulation.upsets import FAULTS, Upset, upset


def simulated_upsets(count: int, seed: int) -> Iterator[tuple[str, Upset]]:
    for number in progress(range(count), "upsets"):
        fault = FAULTS[number % len(FAULTS)]
        yield fault, upset(fault, np.random.default_rng([seed, number]))


def outcomes(cases: Iterable[tuple[str, Upset]]) -> pd.DataFrame:
    """A row for each case and method."""
    rows = []
    for fault, case in cases:
        normal, later = ({str(m): y for m, y in enumerate(x)} for x in (case.normal, case.later))
        record, faulty = record_of_frames(normal).record, slice(case.start, len(case.later[0]))
        for method, learn in METHODS.items():
            found = learn(record)(later)
            blame = found.blame(faulty)
            firm = [event for event in found.events if event.firm]
            steps = [(int(s), int(t)) for s, t in blame.path] if blame else []
            rows.append(
                {
                    "method": method,
                    "fault": fault,
                    "found": blame is not None,
                    "root": (root := bool(blame and blame.root == str(case.unit))),
                    "tag": bool(root and blame and blame.sensor == str(case.sensor)),
                    "false_alarms": found.alarm[: case.start].mean(),
                    "firm_events": len(firm),
                    "firm_right": sum(
                        x.root == str(case.unit) and x.last >= case.start for x in firm
                    ),
                    "path_steps": len(steps),
                    "path_right": len(set(steps) & case.links),
                }
            )
    return pd.DataFrame(rows)


def summary(table: pd.DataFrame) -> str:
    """As Markdown."""
    lines = [
        "| Method | Fault | Plants | Found | Root first | Tag first | Normal rows in alarm "
        "| Firm events right | Steps of paths that are links |",
        "|---" * 9 + "|",
    ]
    everything = pd.concat([table.assign(fault="all"), table])
    for (fault, method), rows in everything.groupby(["fault", "method"], sort=False):
        cells: list[Any] = [method, fault, len(rows)]
        cells += [f"{rows[key].mean():.1%}" for key in ("found", "root", "tag")]
        cells.append(f"{rows.false_alarms.mean():.2%}")
        for right, total in ("firm_right", "firm_events"), ("path_right", "path_steps"):
            cells.append(f"{rows[right].sum()} of {rows[total].sum()}" * bool(rows[total].any()))
        lines.append(f"| {' | '.join(map(str, cells))} |")
    return "\n".join(lines) + "\n"
