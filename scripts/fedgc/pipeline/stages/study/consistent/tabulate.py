"""Collect every block's error and covariance by round into convergence.csv."""

from fedgc.core.storage import read_arrays, write_table
from fedgc.federated.estimates import Course, convergence_table
from fedgc.pipeline.stages.job import Job
from fedgc.pipeline.stages.study.consistent.benchmark import load_benchmark


def run(job: Job) -> None:
    courses = [Course.from_arrays(read_arrays(path)) for path in job.inputs["fits"]]
    write_table(job.output("table"), convergence_table(*load_benchmark(job), courses))
