"""Collect every block's error and covariance by round into convergence.csv."""

import pandas as pd

from fedgc.core.storage import read_arrays, write_table
from fedgc.pipeline.stages.job import Job
from fedgc.pipeline.stages.study.consistent.benchmark import load_benchmark
from fedgc.study.consistent.benchmark import convergence_rows
from fedgc.study.consistent.regions import RowFit


def run(job: Job) -> None:
    model, benchmark = load_benchmark(job)
    rows: list[dict[str, object]] = []
    for process, stored in enumerate(map(read_arrays, job.inputs["fits"])):
        fits = [
            RowFit(A, [stored[f"covariance_{n}"][k] for n in range(len(model.states))], resolved)
            for k, (A, resolved) in enumerate(zip(stored["A"], stored["resolved"], strict=True))
        ]
        rows += convergence_rows(model, benchmark, process, stored["rounds"], fits)
    write_table(job.output("table"), pd.DataFrame(rows).astype({"covered": "boolean"}))
