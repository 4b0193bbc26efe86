"""Count the true and the false firm links of simulated plants with stops and spoiled tags.

Run ``python -m benchmarks.stops_links [--first-seed N] [TROUBLE...]`` from tests/. The plants come
from ../shared/yardsticks, beside the checkout.
"""

import argparse
import importlib
import sys
import warnings

import fedgc
from support.shared_data import ROOT

if __name__ == "__main__":
    sys.path.insert(0, str(ROOT.parent / "shared" / "yardsticks"))
    yardstick = importlib.import_module("stops")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("troubles", nargs="*", default=list(yardstick.TROUBLES))
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    seeds = range(options.first_seed, options.first_seed + 10)
    print(yardstick.links_table(fedgc.find_edges, options.troubles, ("pair", "loops"), seeds))
