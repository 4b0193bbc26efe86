"""The calibration's pairs as rates, and as a section of Markdown."""

import numpy as np
import pandas as pd

_LEVEL = 0.05
_HEADINGS = {
    "tested": "Tested",
    "false_links": "False links",
    "power": "Power",
    "median_error": "Median error",
    "coverage_links": "Coverage, links",
    "coverage_absent": "Coverage, absent",
    "states_right": "States right",
}


def summary_table(pairs: pd.DataFrame) -> pd.DataFrame:
    """A row for each method and family, from the rows of `measure_plant`."""

    def rates(case: pd.DataFrame) -> dict[str, float]:
        links, absent = case[case["link"]], case[~case["link"]]
        return {
            "plants": case["plant"].nunique(),
            "links": len(links),
            "absent": len(absent),
            "false_links": (absent["p_value"].dropna() < _LEVEL).mean(),
            "power": (links["p_value"].dropna() < _LEVEL).mean(),
            "median_error": links["relative_error"].median(),
            "coverage_links": links["covered"].mean(),
            "coverage_absent": absent["covered"].mean(),
            "states_right": case.groupby("plant")["states_right"].first().mean(),
            "tested": case["p_value"].notna().mean(),
        }

    keys = ["method", "rows", "sensor_noise", "sensors"]
    return pd.DataFrame(
        {**dict(zip(keys, place, strict=True)), **rates(case)}
        for place, case in pairs.groupby(keys)
    )


def summary_markdown(table: pd.DataFrame) -> str:
    headings = ["Method", "Rows", "Sensor noise", "Sensors", *_HEADINGS.values()]
    lines = [headings, ["---"] * len(headings)]
    for row in table.to_dict("records"):
        shares = ["" if np.isnan(row[key]) else f"{row[key]:.1%}" for key in _HEADINGS]
        family = [f"{row['rows']:,}", f"{row['sensor_noise']:g}", row["sensors"]]
        lines.append([row["method"], *family, *shares])
    return (
        "## FedGC and the consistent step\n\n"
        f"On {table['plants'].max()} simulated plants with process noise, identified from their "
        "rows. Tested are the pairs that got a p-value. Of those, false links and power are the "
        f"absent and the true links with p < {_LEVEL}, and coverage is that of the 95% region. The "
        "error is relative to the true block, over all links.\n\n"
    ) + "".join(f"| {' | '.join(cells)} |\n" for cells in lines)
