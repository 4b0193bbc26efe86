"""Print the table of docs/method.md: python -m benchmarks.identification_accuracy, from tests/."""

import numpy as np

from support.recovery import recovery

if __name__ == "__main__":
    print("| Method | Every state count right | Error, present block | Error, absent block |")
    print("|---|---|---|---|")
    for method in ("joint", "local"):
        share, errors = recovery(method)
        cells = [f"{np.median(e):.3f} ({np.quantile(e, 0.9):.3f})" for e in errors.values()]
        print(f"| `{method}` | {share:.0%} | {' | '.join(cells)} |")
