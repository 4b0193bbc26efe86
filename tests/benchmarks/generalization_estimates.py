"""Print the figures of docs/generalization.md: python -m benchmarks.generalization_estimates."""

import time

import numpy as np

from fedgc.federated.simulate import random_plant, simulate
from fedgc.generalization.holdout import CentredModel, held_out_risks
from support.holdout_study import (
    automatic_rates,
    curve_coverage,
    refitter,
    splits_of,
    summary_coverage,
    unbroken,
)
from support.plants import hai_record, identified


def growth(values, A, fit):
    """Each process's test risk over its train risk, less 1."""
    risks = held_out_risks(values, unbroken(values), splits_of(values, A), fit, automatic_rates)
    return ", ".join(f"{test / train - 1:+.1%}" for train, test, _ in risks.mean(axis=1))


if __name__ == "__main__":
    for pole in (0.9, 0.99):
        summary, curve = summary_coverage(200, pole), curve_coverage(20, 20, pole)
        print(f"Coverage with poles to {pole}: summary {summary:.1%}, curve {curve:.1%}")

    record = hai_record()
    values, dims = record.values, record.sensor_dims
    whole = CentredModel(np.zeros(sum(dims)), identified(values, dims).model)
    print("HAI extract, identified once:", growth(values, whole.model.A, lambda _: whole))
    print("HAI extract, in each split:", growth(values, whole.model.A, refitter(values, dims)))

    rng = np.random.default_rng(0)
    plant = random_plant(rng, [4, 4, 4], [30, 20, 10], [(0, 1), (1, 2)])
    values, started = simulate(plant, 216_000, rng), time.process_time()
    growth(values, plant.A, refitter(values, plant.sensor_dims))
    print(f"Summary of 216,000 × 60: {time.process_time() - started:.1f} CPU seconds")
