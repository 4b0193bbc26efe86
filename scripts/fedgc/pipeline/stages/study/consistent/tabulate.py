"""Collect every block's error and covariance by round into convergence.csv."""

from fedgc.core.storage import read_arrays, write_table
from fedgc.pipeline.stages.job import Job
from fedgc.pipeline.stages.study.consistent.benchmark import load_benchmark
from fedgc.study.consistent.step import Course, convergence_table


def run(job: Job) -> None:
    courses = [Course.from_arrays(read_arrays(path)) for path in job.inputs["fits"]]
    write_table(job.output("table"), convergence_table(*load_benchmark(job), courses))
