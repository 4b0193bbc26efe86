"""What a user would write without fedgc: pandas, a pooled VAR(1), and a test for each pair."""

import sys
from itertools import permutations

import pandas as pd
from statsmodels.tsa.api import VAR


def var_links(table):
    fit, columns = VAR(table).fit(1), {}
    for name in table:
        columns.setdefault(name.partition("_")[0], []).append(name)
    return {
        (source, target)
        for source, target in permutations(columns, 2)
        if fit.test_causality(columns[target], columns[source], kind="wald").pvalue < 0.05
    }


if __name__ == "__main__":
    for link in var_links(pd.read_csv(sys.argv[1]).drop(columns="time")):
        print(*link)
