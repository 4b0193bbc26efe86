"""Choosing what a data set's estimates are held against."""

import logging

import numpy as np
import pandas as pd

from fedgc.core.storage import read_arrays, read_json
from fedgc.federated.estimates import Benchmark, aligned_truth
from fedgc.federated.state_space import Model
from fedgc.pipeline.stages.job import Job

log = logging.getLogger("fedgc")


def load_benchmark(job: Job) -> tuple[Model, Benchmark]:
    """The true A if the inputs have one that can be aligned, and otherwise the reference."""
    arrays = read_arrays(job.input("model"))
    model = Model.from_arrays(arrays)
    if not job.inputs.get("truth"):
        return model, Benchmark("reference", model.A)
    truth = read_arrays(job.input("truth"))
    if job.settings["resample"] or tuple(truth["state_dims"]) != model.state_dims:
        log.info("The model's step or states are not the plant's, so the reference stands in.")
        return model, Benchmark("reference", model.A)
    sensors = pd.read_csv(job.input("raw"), nrows=0).columns[-len(truth["C"]) :]
    scales = read_json(job.input("card"))["mean_and_deviation"]
    deviations = np.array([scales[column][1] for column in arrays["columns"]])
    true_C = truth["C"][sensors.get_indexer(arrays["columns"])]
    return model, aligned_truth(truth["A"], arrays["readout"] / deviations @ true_C, model)
