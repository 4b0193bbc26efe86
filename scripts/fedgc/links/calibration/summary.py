"""The calibration's table boiled down to a Markdown page."""

from collections.abc import Sequence

import pandas as pd

from fedgc.links.calibration.methods import PCMCI

_SIMULATED = {
    "false_positives": "Absent links at p < 0.05",
    "indirect_false_positives": "Indirect ones",
    "power": "True links detected",
    "coverage": "Coverage",
}
_REAL = {
    "false_positives": "Pairs at p < 0.05",
    "false_discoveries": "Draws with a link at q < 0.05",
    "untestable": "Untestable",
}


def summary_page(table: pd.DataFrame, notes: Sequence[str]) -> str:
    """`table` has one row for each case, method and measure."""
    study = table["study"]
    is_real = study.isin(["stretches", "as recorded"])
    sections = [
        "# Calibration of the edge test",
        *notes,
        "## Simulated plants",
        "Each figure is pooled over the cases of its row; their range is in brackets.",
        _pivot(table[~is_real & (study != "long record")], ["study", "noise"], _SIMULATED),
        "## Simulated long records",
        _pivot(
            table[study == "long record"], ["noise"], {"block_error": "Median error of a block"}
        ),
    ]
    if is_real.any():
        recorded = {"detected_as_recorded": "Pairs linked at q < 0.05"}
        sections += [
            "## Real records, each process from another time",
            _pivot(table[study == "stretches"], ["record", "rows", "multiple_of"], _REAL),
            "## Real records as recorded",
            _pivot(table[study == "as recorded"], ["record"], recorded),
        ]
    return "\n\n".join(sections) + "\n"


def _pivot(table: pd.DataFrame, keys: list[str], measures: dict[str, str]) -> str:
    keys = ["method", *keys]
    lines = [[*(key.replace("_", " ").capitalize() for key in keys), "Runs", *measures.values()]]
    lines.append(["---"] * len(lines[0]))
    table = table.sort_values("method", key=lambda names: names.str.lower(), kind="stable")
    for labels, group in table.groupby(keys, sort=False):
        runs = group.groupby("measure")["draws"].sum().max()
        # PCMCI has too few runs in one case for a range to mean anything.
        ranged = labels[0] != PCMCI
        cells = [_cell(group[group["measure"] == measure], ranged) for measure in measures]
        lines.append([*(str(label).replace("|", r"\|") for label in labels), str(runs), *cells])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cell(cases: pd.DataFrame, ranged: bool) -> str:
    if cases.empty:
        return ""
    percent = 100 * cases["value"]
    pooled = f"{(percent * cases['of']).sum() / cases['of'].sum():.1f}%"
    varies = ranged and percent.max() > percent.min()
    return f"{pooled} ({percent.min():.1f}-{percent.max():.1f})" if varies else pooled
