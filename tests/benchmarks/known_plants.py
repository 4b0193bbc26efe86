"""Score the links that are found on public records whose true links are known.

Run ``python -m benchmarks.known_plants [NAME...]`` from tests/.
"""

import sys
import warnings

import pandas as pd

import fedgc
from support.shared_data import known_plant

RIGS = ["gas_furnace", "glass_furnace", "heaters_closed_loop", "heaters_open_loop"]
RIGS += ["ponds_with_valves", "ponds_rain_only"]
PLANTS = [
    *(f"rigs/{x}" for x in RIGS),
    *(f"known_links/{x}" for x in ("batadal", "ctown", "lathe")),
]


def scored_edges(name):
    """Find the links of a plant, and add the truth as the column `link` where it is known."""
    records, truth = known_plant(name)
    edges = pd.concat(fedgc.find_edges(units, inputs=inputs) for units, inputs in records)
    edges["link"] = [truth.get(pair) for pair in zip(edges["source"], edges["target"], strict=True)]
    return edges.dropna(subset="link")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name in sys.argv[1:] or PLANTS:
        edges = scored_edges(name)
        firm = edges["grade"] == "firm"
        link = edges["link"] == 1
        doubt = edges["status"] != "ok"
        print(
            f"{name}: {sum(firm & link)} of {sum(link)} true links firm; "
            f"{sum(firm & ~link)} false, {sum(firm & ~link & doubt)} of them doubtful; "
            f"{sum(link & ~edges['detected'])} not detected, "
            f"{sum(link & ~edges['detected'] & doubt)} of them doubtful"
        )
